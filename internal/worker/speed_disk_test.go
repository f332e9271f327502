package worker

import (
	"log/slog"
	"os"
	"testing"

	"github.com/weft/weft/internal/worker/store"
)

func TestTheDisksRateIsRecalledAndNotMeasuredAgain(t *testing.T) {
	const settled = 123
	dir := t.TempDir()
	for range 10 {
		must(store.NewFigures(dir).Best("disk", func() (float64, error) { return settled, nil }))
	}
	w := &Worker{cfg: Config{CacheDir: dir}, log: slog.New(slog.DiscardHandler)}
	if rate := w.diskRate(); rate != settled {
		t.Errorf("with a figure from earlier starts, the rate is %v", rate)
	}
	check(os.RemoveAll(dir))
	if rate := w.diskRate(); rate != settled {
		t.Errorf("when it is asked again, the rate is %v", rate)
	}
}
