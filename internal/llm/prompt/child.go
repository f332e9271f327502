package prompt

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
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

// rendering is what the child process answers.
type rendering struct {
	Text    string
	Guarded []int      // offsets of users' characters that must not be part of a control token
	images  imageMarks // that Text has

	Failure string
	Field   string // which part of the request failed, if it was not the messages
}

func failure(format string, args ...any) rendering {
	return rendering{Failure: "the model's chat template: " + fmt.Sprintf(format, args...)}
}

func init() {
	if os.Getenv(childVariable) == "" {
		return
	}
	// The input ends when the parent does, however it goes.
	jobs, results := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var j job
		if jobs.Decode(&j) != nil {
			os.Exit(0)
		}
		if r := j.runWithinLimits(); results.Encode(r) != nil || r.Failure != "" {
			os.Exit(1)
		}
	}
}

// runWithinLimits may leave the rendering running if it fails, so the process must exit then.
func (j job) runWithinLimits() rendering {
	debug.SetMaxStack(j.Limits.Memory / 16)
	done := make(chan rendering, 1)
	go func() {
		out, err := j.run()
		bad, isBad := errors.AsType[*RequestError](err)
		switch {
		case isBad:
			done <- rendering{Failure: bad.Err.Error(), Field: bad.Field}
		case err != nil:
			done <- failure("%.500q", err)
		default:
			done <- out
		}
	}()
	memory := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	deadline, check := time.After(j.Limits.Time), time.Tick(2*time.Millisecond)
	for {
		select {
		case r := <-done:
			return r
		case <-deadline:
			return failure("it did not finish in %v", j.Limits.Time)
		case <-check:
			if metrics.Read(memory); memory[0].Value.Uint64() > uint64(j.Limits.Memory) {
				return failure("it needs more than %d MiB of memory", j.Limits.Memory>>20)
			}
		}
	}
}
