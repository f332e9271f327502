package prompt

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"
)

const echo = "{{ messages[0].content }}"

func checkEcho(t *testing.T, template *Template, text string) {
	t.Helper()
	if got, err := template.RenderRequest(t.Context(), Request{Messages: []Message{{Role: User, Content: text}}}); got != text || err != nil {
		t.Errorf("got %q, %v, want %q", got, err, text)
	}
}

func TestTheRendererIsKeptAndReplacedIfItDies(t *testing.T) {
	template := newTemplate(t, echo)
	keptAfter := func(text string) *renderer {
		checkEcho(t, template, text)
		r := <-idleRenderer
		idleRenderer <- r
		return r
	}
	first := keptAfter("a")
	if keptAfter("b") != first {
		t.Error("a second process was started")
	}
	first.kill()
	if keptAfter("c") == first {
		t.Error("the dead process was kept")
	}
}

func TestConcurrentChatsGetTheirOwnText(t *testing.T) {
	template := newTemplate(t, echo)
	var group sync.WaitGroup
	for i := range 4 * maxRenderers {
		group.Go(func() { checkEcho(t, template, strconv.Itoa(i)) })
	}
	group.Wait()
}

func TestCancellingStopsARendering(t *testing.T) {
	template := newTemplate(t, "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}")
	template.limits.Time = time.Hour
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := template.RenderRequest(ctx, Request{Messages: question}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	checkEcho(t, newTemplate(t, echo), "after")
}
