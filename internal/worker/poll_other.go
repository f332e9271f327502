//go:build !unix

package worker

// poller does not poll on this system, whose pipes Go's scheduler cannot wait for.
type poller struct{}

func newPoller() *poller { return nil }

func (*poller) turn() bool { return false }
func (*poller) close()     {}
