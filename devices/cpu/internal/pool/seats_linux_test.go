package pool

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func affinity(t *testing.T) (cores unix.CPUSet) {
	t.Helper()
	if err := unix.SchedGetaffinity(0, &cores); err != nil {
		t.Fatal(err)
	}
	return cores
}

func TestAThreadLeavesAnEarlierOnesCoreAndIsNotPinned(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := affinity(t)
	if before.Count() < 2 {
		t.Skip("this process may use only one core")
	}
	for range 10 {
		s := newSeats(2)
		s.take(0)
		s.take(1)
		if first, second := s[0].Load(), s[1].Load(); first == second || !before.IsSet(int(first)) || !before.IsSet(int(second)) {
			t.Fatalf("the threads sit on cores %d and %d", first, second)
		}
		if affinity(t) != before {
			t.Fatal("the thread's affinity has changed")
		}
	}
}
