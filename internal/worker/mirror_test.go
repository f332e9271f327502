package worker

import (
	"bytes"
	"testing"

	"github.com/weft/weft/internal/net/protocol"
)

func (c *client) lend(ranges ...protocol.Range) protocol.Token {
	token := protocol.NewToken()
	check(await(c.open(protocol.Request{Lend: &protocol.Lend{Token: token, Ranges: ranges}})))
	return token
}

func (c *client) pull(from testWorker, token protocol.Token, ranges ...protocol.Range) error {
	return await(c.open(protocol.Request{Pull: &protocol.Pull{Address: from.Address().String(), Token: token, Ranges: ranges, Patience: patience}}))
}

func TestAWorkerPullsWhatAnotherHasLentOnceAndNoMore(t *testing.T) {
	source, target := startWorker(t, Config{}), startWorker(t, Config{})
	from, to := source.client(t), target.client(t)
	check(from.alloc(1, 8))
	check(to.alloc(7, 8))
	check(from.call(protocol.Request{Write: &protocol.Range{Handle: 1, Size: 8}}, []byte("abcdefgh")...))

	token := from.lend(protocol.Range{Handle: 1, Offset: 6, Size: 2}, protocol.Range{Handle: 1, Size: 1})
	check(to.pull(source, token, protocol.Range{Handle: 7, Offset: 1, Size: 3}))
	if got := must(to.read(7, 0, 5)); !bytes.Equal(got, []byte("\x00gha\x00")) {
		t.Errorf("got %q", got)
	}
	wantError(t, to.pull(source, token, protocol.Range{Handle: 7, Size: 3}), "nothing is lent")

	token = from.lend(protocol.Range{Handle: 1, Size: 2})
	wantError(t, to.pull(source, token, protocol.Range{Handle: 7, Size: 3}), "unexpected EOF")
}

func TestALoanEndsWithItsLease(t *testing.T) {
	source, target := startWorker(t, Config{}), startWorker(t, Config{})
	from, to := source.client(t), target.client(t)
	check(from.alloc(1, 8))
	check(to.alloc(1, 8))
	token := from.lend(protocol.Range{Handle: 1, Size: 8})
	from.close()
	eventually(t, source.holdsNothing)
	wantError(t, to.pull(source, token, protocol.Range{Handle: 1, Size: 8}), "nothing is lent")
}

func TestLendAndPullTakeOnlyTheClientsOwnRanges(t *testing.T) {
	w := startWorker(t, Config{})
	owner, other := w.client(t), w.client(t)
	check(owner.alloc(1, 8))
	for _, c := range []struct {
		client *client
		ranges []protocol.Range
		want   string
	}{
		{other, []protocol.Range{{Handle: 1, Size: 8}}, "no buffer"},
		{owner, []protocol.Range{{Handle: 1, Size: 8}, {Handle: 1, Offset: 4, Size: 5}}, "leave a buffer"},
		{owner, make([]protocol.Range, protocol.MaxLentRanges+1), "4096 ranges"},
	} {
		wantError(t, c.client.call(protocol.Request{Lend: &protocol.Lend{Ranges: c.ranges}}), c.want)
		wantError(t, c.client.pull(w, protocol.Token{}, c.ranges...), c.want)
	}
}
