package daemon

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/weft/weft/internal/worker"
)

const (
	// restartsVariable hands the times of restarts to the next process.
	restartsVariable = "_WEFT_RESTARTS"
	// closePatience bounds the wait for a driver that hangs.
	closePatience = 10 * time.Second
	// resetPause is for a GPU that is still being reset when a new process opens it.
	resetPause = 5 * time.Second
)

func earlierRestarts() (restarts worker.Restarts) {
	_ = json.Unmarshal([]byte(os.Getenv(restartsVariable)), &restarts) // the first process has none
	return restarts
}

// restart replaces this process with the same command. It keeps its process id, so a
// service manager notices nothing.
func restart(restarts worker.Restarts) error {
	self, err := os.Executable()
	if err == nil {
		text, _ := json.Marshal(restarts) // the times are of today
		err = os.Setenv(restartsVariable, string(text))
	}
	if err == nil {
		err = syscall.Exec(self, os.Args, os.Environ())
	}
	return fmt.Errorf("starting the worker again: %w", err)
}

// closeSoon tells clients and the cluster that the worker has gone, unless that hangs.
func closeSoon(w *worker.Worker) {
	closed := make(chan error, 1)
	go func() { closed <- w.Close() }() // it ends with the process
	select {
	case <-closed:
	case <-time.After(closePatience):
	}
}
