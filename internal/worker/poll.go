package worker

import (
	"time"

	"github.com/weft/weft/internal/host"
)

// pollTime is how long a part that is in a generation stays awake for its next run or input. A
// core that has idled can take longer to wake than the message takes to come.
const pollTime = 2 * time.Millisecond

// pollUntil keeps the thread awake and the network watched until done reports true, or for
// pollTime. Meanwhile the device fetches the weights that it will read next.
func (p *ports) pollUntil(done func() bool) {
	for began := time.Now(); !done() && time.Since(began) < pollTime && p.poller.turn() && !done(); {
		if host.YieldCore(); p.warmer != nil {
			p.warmer.Warm()
		}
	}
}
