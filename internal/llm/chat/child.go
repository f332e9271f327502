package chat

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Limits on what goes into a template.
const (
	maxSourceBytes  = 1 << 20
	maxMessages     = 1 << 16
	maxContentBytes = 8 << 20
)

// limits bound one rendering.
type limits struct {
	Time           time.Duration
	Memory, Output int
}

var defaultLimits = limits{Time: 10 * time.Second, Memory: 512 << 20, Output: 64 << 20}

// childVariable marks the process that renders. It takes a process because
// the engine has no limits, and Go can neither stop a goroutine nor survive
// one that runs out of stack or memory.
const childVariable = "_WEFT_RENDER_CHAT"

type reply struct{ Text, Failure string }

func init() {
	if os.Getenv(childVariable) == "" {
		return
	}
	var j job
	if gob.NewDecoder(os.Stdin).Decode(&j) != nil || gob.NewEncoder(os.Stdout).Encode(j.runWithinLimits()) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// runWithinLimits may leave the rendering running, so the process must exit next.
func (j job) runWithinLimits() reply {
	debug.SetMaxStack(j.Limits.Memory / 16)
	done := make(chan reply, 1)
	go func() {
		text, err := j.run()
		switch {
		case err != nil:
			done <- reply{Failure: fmt.Sprintf("%.500q", err)}
		case len(text) > j.Limits.Output:
			done <- reply{Failure: fmt.Sprintf("it wrote more than %d MiB", j.Limits.Output>>20)}
		default:
			done <- reply{Text: text}
		}
	}()
	memory := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	deadline, check := time.After(j.Limits.Time), time.Tick(2*time.Millisecond)
	for {
		select {
		case r := <-done:
			return r
		case <-deadline:
			return reply{Failure: fmt.Sprintf("it did not finish in %v", j.Limits.Time)}
		case <-check:
			if metrics.Read(memory); memory[0].Value.Uint64() > uint64(j.Limits.Memory) {
				return reply{Failure: fmt.Sprintf("it needs more than %d MiB of memory", j.Limits.Memory>>20)}
			}
		}
	}
}

func (j job) runInChild() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	var request bytes.Buffer
	if err := gob.NewEncoder(&request).Encode(j); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), j.Limits.Time+10*time.Second)
	defer cancel()
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=2") // one to render, one to watch
	child.Stdin = &request
	output, err := child.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := child.Start(); err != nil {
		return "", err
	}
	var r reply
	err = gob.NewDecoder(output).Decode(&r)
	cancel()
	_ = child.Wait() // the reply, or the lack of one, tells how it went
	switch {
	case err != nil:
		return "", errors.New("it crashed the renderer, as endless recursion or a huge value does")
	case r.Failure != "":
		return "", errors.New(r.Failure)
	}
	return r.Text, nil
}
