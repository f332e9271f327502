package pool

import (
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/user"
)

func (w *world) useFor(name string, keep time.Duration) {
	w.Helper()
	l, err := w.Acquire(WithKeepAlive(user.With(w.Context(), user.ID{Name: name}), keep), a)
	if err != nil {
		w.Fatal(err)
	}
	l.Release()
}

func TestAKeepAliveReplacesTheIdleTime(t *testing.T) {
	inWorld(t, time.Minute, func(w *world) {
		w.useFor("alice", time.Hour)
		time.Sleep(time.Hour - time.Second)
		w.want("a ready")
		time.Sleep(time.Second)
		w.want("")
		w.useFor("alice", Forever)
		w.useFor("alice", 0)
		w.want("")
	})
}

func TestOneUserCannotUnloadWhatAnotherWants(t *testing.T) {
	inWorld(t, time.Minute, func(w *world) {
		w.use(a)
		w.useFor("bob", 0)
		w.Dismiss(user.With(w.Context(), user.ID{Name: "bob"}), a)
		w.want("a ready")
		w.Dismiss(w.Context(), a)
		w.want("")
	})
}
