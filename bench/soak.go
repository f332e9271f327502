package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	soakClients = 64
	soakTime    = 10 * time.Minute
	// soakTopics is few enough for each to be asked many times, and many enough to overflow the cache.
	soakTopics = 200
)

// A crowd is clients that ask, wait, hang up and ask again.
type crowd struct {
	endpoint

	mu                       sync.Mutex
	answers                  map[int]string // by topic
	answered, hungUp, queued int
}

// soak has a crowd use three workers, of which one is killed. Any request that
// is lost, or answered in other words than before, fails it.
func soak(ctx context.Context, r rig) (_ []comparison, err error) {
	var running servers
	defer running.stop(&err)
	e, err := r.serveWeft(ctx, &running, arrangement{
		name: "weft", hosts: r.sharing(3), parallel: "layers", slots: 16, context: shortContext,
		flags: []string{"--queue", "40", "--kv-tokens", "2048", "--draft", "7"},
	})
	if err != nil {
		return nil, err
	}
	c, end := &crowd{endpoint: e.endpoint, answers: map[int]string{}}, time.Now().Add(soakTime)
	group, ctx := errgroup.WithContext(ctx)
	for i := range soakClients {
		group.Go(func() error { return c.visit(ctx, rand.New(rand.NewPCG(5, uint64(i))), end) })
	}
	var memory []float64
	group.Go(func() (err error) {
		memory, err = killAndWatch(ctx, running.cmds)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	log.Printf("%d answers, %d hang-ups and %d refusals for a full queue; none lost", c.answered, c.hungUp, c.queued)
	return []comparison{{
		Figure: "memory of all processes at the end, MB", Against: "two minutes after the loss", Target: 1.1,
		Samples: memory[len(memory)-1:], References: memory[:1],
	}}, nil
}

// killAndWatch kills the second process after two minutes. From two minutes
// later, it returns the others' resident memory at each minute.
func killAndWatch(ctx context.Context, cmds []*exec.Cmd) (memory []float64, err error) {
	const killAt, watchFrom = 2, 4
	for minute := 1; minute <= int(soakTime.Minutes()); minute++ {
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if minute == killAt {
			if err := cmds[1].Process.Kill(); err != nil {
				return nil, err
			}
			cmds = slices.Concat(cmds[:1], cmds[2:])
		}
		resident, err := memoryOf("VmRSS", cmds...)
		if err != nil {
			return nil, err
		}
		if log.Printf("minute %d: %d MB", minute, resident/1e6); minute >= watchFrom {
			memory = append(memory, float64(resident)/1e6)
		}
	}
	return memory, nil
}

func (c *crowd) visit(ctx context.Context, rng *rand.Rand, end time.Time) error {
	for time.Now().Before(end) && ctx.Err() == nil {
		// A request that waits for this long counts as lost.
		patience := soakTime / 2
		hangsUp := rng.IntN(4) == 0
		if hangsUp {
			patience = time.Duration(rng.Float64() * float64(20*time.Second))
		}
		if err := c.askAbout(ctx, rng.IntN(soakTopics), patience, hangsUp); err != nil {
			return err
		}
	}
	return nil
}

func (c *crowd) askAbout(ctx context.Context, topic int, patience time.Duration, hangsUp bool) error {
	waiting, leave := context.WithTimeout(ctx, patience)
	defer leave()
	own := rand.New(rand.NewPCG(6, uint64(topic)))
	opening := randomPrompt(rand.New(rand.NewPCG(7, uint64(topic%4))), 70)
	r, err := c.ask(waiting, question{Prompt: append(opening, randomPrompt(own, 1+own.IntN(60))...), MaxTokens: 1 + own.IntN(100)})
	if errors.Is(err, errQueueFull) {
		defer time.Sleep(time.Second)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch before, known := c.answers[topic]; {
	case errors.Is(err, errQueueFull):
		c.queued++
	case err != nil && hangsUp && waiting.Err() != nil:
		c.hungUp++
	case err != nil:
		return fmt.Errorf("a request was lost: %w", err)
	case known && r.text != before:
		return fmt.Errorf("one prompt was answered with %q, and then with %q", before, r.text)
	default:
		c.answered++
		c.answers[topic] = r.text
	}
	return nil
}
