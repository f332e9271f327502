package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The pause may be this long, plus this share of the prefill.
const (
	pauseSlack  = 3 * time.Second
	pauseFactor = 0.1
)

const (
	answerTokens = 8
	// noticeTime is more than a coordinator takes to learn of a new worker.
	noticeTime = 2 * time.Second
)

var faults = []struct {
	name   string
	signal os.Signal
}{{"SIGKILL", os.Kill}, {"SIGSTOP", freeze}}

// recovery times the pause in an answer when one of its two workers fails. A
// spare joins before each fault, so that the survivors are like the two that
// prefilled the prompt at first, and that prefill can serve as theirs.
func recovery(ctx context.Context, r rig, tokens, rounds int) ([]comparison, error) {
	if err := r.warmAll(ctx, 2+len(faults)); err != nil {
		return nil, err
	}
	results := make([]comparison, len(faults))
	for i, fault := range faults {
		results[i] = comparison{Figure: "pause after " + fault.name + ", s", Against: fmt.Sprintf("%s + %g × prefill of %d", pauseSlack, pauseFactor, tokens), Target: 1}
	}
	for range rounds {
		prefill, pauses, err := r.suffer(ctx, tokens)
		if err != nil {
			return nil, err
		}
		for i, pause := range pauses {
			results[i].Samples = append(results[i].Samples, pause.Seconds())
			results[i].References = append(results[i].References, pauseSlack.Seconds()+pauseFactor*prefill)
		}
	}
	return results, nil
}

// warmAll loads the whole model into the first worker's cache, and has the others share it.
func (r rig) warmAll(ctx context.Context, workers int) error {
	if _, err := r.loadRate(ctx); err != nil {
		return err
	}
	for i := 1; i < workers; i++ {
		if err := os.Symlink(workerName(0), filepath.Join(r.scratch, workerName(i))); err != nil {
			return err
		}
	}
	return nil
}

// suffer has one session answer one prompt again and again: in peace, and then through each fault.
func (r rig) suffer(ctx context.Context, tokens int) (prefillSeconds float64, pauses []time.Duration, err error) {
	var running servers
	defer running.stop(&err)
	seed, err := r.startWorkers(ctx, &running, 2)
	if err != nil {
		return 0, nil, err
	}
	s, err := startSession(ctx, r, seed, tokens)
	if err != nil {
		return 0, nil, err
	}
	defer s.end(&err)
	if prefillSeconds, err = s.prefill(); err != nil {
		return 0, nil, err
	}
	for i, fault := range faults {
		// The oldest worker fails, so the next is the one to join through.
		if _, err := r.startWorker(ctx, &running, workerName(i+2), listenAddress(running.cmds[i+1]), host{cores: r.cores}); err != nil {
			return 0, nil, err
		}
		time.Sleep(noticeTime)
		pause, err := s.disturb(running.cmds[i].Process, fault.signal)
		if err != nil {
			return 0, nil, fmt.Errorf("%s: %w", fault.name, err)
		}
		log.Printf("%s: paused %.2f s; the prefill took %.2f s", fault.name, pause.Seconds(), prefillSeconds)
		pauses = append(pauses, pause)
	}
	return prefillSeconds, pauses, nil
}

func listenAddress(worker *exec.Cmd) string {
	return worker.Args[slices.Index(worker.Args, "--listen")+1]
}

// A session is a coordinator that answers each line of its input. It keeps the
// state of a prompt, so asking again computes only the answer.
type session struct {
	prompt         string
	tokens         int
	answers        int
	stdin          io.WriteCloser
	stdout, stderr transcript
	cancel         context.CancelFunc
	ended          chan struct{}
	failure        error // set before ended is closed
}

func startSession(ctx context.Context, r rig, seed string, tokens int) (s *session, err error) {
	s = &session{prompt: strings.Repeat(" a", tokens-1), tokens: tokens, ended: make(chan struct{})}
	ctx, s.cancel = context.WithTimeout(ctx, time.Minute+time.Duration(tokens)*time.Second/2)
	cmd := pinned(ctx, r.cores, r.coordinator(), r.runArgs(seed, tokens+2*answerTokens, answerTokens)...)
	cmd.Stdout, cmd.Stderr = &s.stdout, &s.stderr
	if s.stdin, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		s.cancel()
		return nil, err
	}
	go func() {
		defer close(s.ended)
		s.failure = cmd.Wait()
	}()
	return s, nil
}

// end stops the coordinator, and fails unless all of its answers were the same.
func (s *session) end(failure *error) {
	defer s.cancel()
	if _ = s.stdin.Close(); *failure != nil { // it may have ended already
		s.cancel()
	}
	<-s.ended
	if text := s.stdout.String(); *failure == nil && text != strings.Repeat(text[:len(text)/s.answers], s.answers) {
		*failure = fmt.Errorf("a fault changed the answer:\n%s", text)
	}
	if *failure != nil {
		*failure = fmt.Errorf("%w\ncoordinator:\n%s", *failure, tail([]byte(s.stderr.String())))
	}
}

func (s *session) await(done func() bool) error {
	for !done() {
		select {
		case <-s.ended:
			return errors.Join(errors.New("the coordinator ended early"), s.failure)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

var answerSummary = regexp.MustCompile(`\[prompt: (\d+) tokens at ([\d.]+)/s`)

func (s *session) ask() error {
	s.answers++
	_, err := fmt.Fprintln(s.stdin, s.prompt)
	return err
}

func (s *session) answered() bool {
	return len(answerSummary.FindAllString(s.stderr.String(), -1)) == s.answers
}

// prefill has the first answer given, and returns the seconds that its prompt took.
func (s *session) prefill() (float64, error) {
	if err := errors.Join(s.ask(), s.await(s.answered)); err != nil {
		return 0, err
	}
	summary := answerSummary.FindStringSubmatch(s.stderr.String())
	// A tokenizer may add a token at the start, or not.
	count, _ := strconv.Atoi(summary[1])
	rate, _ := strconv.ParseFloat(summary[2], 64)
	if count < s.tokens-1 || count > s.tokens+1 || rate == 0 {
		return 0, fmt.Errorf("expected a prefill of %d tokens, and got %s", s.tokens, summary[0])
	}
	return float64(count) / rate, nil
}

// disturb signals a worker after an answer's first token, and returns the pause.
func (s *session) disturb(worker *os.Process, signal os.Signal) (time.Duration, error) {
	plans := func() int { return strings.Count(s.stderr.String(), "planning again") }
	asked, plansBefore := time.Now(), plans()
	if err := errors.Join(s.ask(), s.await(func() bool { return len(s.stdout.since(asked)) > 0 })); err != nil {
		return 0, err
	}
	struck := time.Now()
	if err := worker.Signal(signal); err != nil {
		return 0, err
	}
	if err := s.await(s.answered); err != nil {
		return 0, err
	}
	if plans() == plansBefore {
		return 0, errors.New("the answer ended without a recovery")
	}
	return pauseAfter(struck, s.stdout.since(struck)), nil
}

// pauseAfter is the time from a fault to the end of the longest silence. A token
// that was already past the worker does not end the pause.
func pauseAfter(fault time.Time, tokens []time.Time) (pause time.Duration) {
	var longest time.Duration
	previous := fault
	for _, at := range tokens {
		if gap := at.Sub(previous); gap > longest {
			longest, pause = gap, at.Sub(fault)
		}
		previous = at
	}
	return pause
}
