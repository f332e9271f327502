package prompt

import (
	"context"
	"encoding/gob"
	"os"
	"os/exec"
	"time"
)

const (
	maxRenderers = 4
	// A renderer that has handled more is ended, to give its memory back.
	maxWarmBytes = 1 << 20
)

// Starting a process takes far longer than rendering, so one is kept between jobs.
var (
	idleRenderer  = make(chan *renderer, 1)
	busyRenderers = make(chan struct{}, maxRenderers)
)

// renderer is a child process that runs jobs, one at a time.
type renderer struct {
	process *exec.Cmd
	jobs    *gob.Encoder
	results *gob.Decoder
}

func startRenderer() (*renderer, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	process := exec.Command(self)
	process.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=2") // one to render, one to watch
	input, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &renderer{process, gob.NewEncoder(input), gob.NewDecoder(output)}, process.Start()
}

func (r *renderer) kill() { _ = r.process.Process.Kill() } // it may be dead already

// run reports whether the process answered. It then keeps the process or ends it.
func (r *renderer) run(ctx context.Context, j job, keep bool) (out rendering, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, j.Limits.Time+10*time.Second)
	defer cancel()
	spare := context.AfterFunc(ctx, r.kill)
	answered = r.jobs.Encode(j) == nil && r.results.Decode(&out) == nil
	if spare() && keep && answered && out.Failure == "" && len(out.Text) < maxWarmBytes {
		select {
		case idleRenderer <- r:
			return out, true
		default:
		}
	}
	r.kill()
	_ = r.process.Wait() // the answer, or the lack of one, tells how it went
	return out, answered
}

func (j job) runInChild(ctx context.Context, keep bool) (rendering, error) {
	select {
	case busyRenderers <- struct{}{}:
		defer func() { <-busyRenderers }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return rendering{}, ctx.Err()
	}
	select {
	case warm := <-idleRenderer:
		// It may have died while idle, as by Ctrl-C, so a new one gets the last word.
		if out, answered := warm.run(ctx, j, keep); answered || ctx.Err() != nil {
			return out, ctx.Err()
		}
	default:
	}
	fresh, err := startRenderer()
	if err != nil {
		return rendering{}, err
	}
	if out, answered := fresh.run(ctx, j, keep); answered {
		return out, nil
	}
	return failure("it crashed the renderer, as endless recursion or a huge value does"), ctx.Err()
}
