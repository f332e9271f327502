package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// loan is bytes of a lease that another worker may read once.
type loan struct {
	ctx      context.Context // ends with the request that made it
	sections []*io.SectionReader
}

// loans are those that nobody has taken yet.
type loans struct {
	mu      sync.Mutex
	byToken map[protocol.Token]*loan
}

func (ls *loans) add(token protocol.Token, lent *loan) error {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byToken[token] != nil {
		return errors.New("the loan's token is in use")
	}
	if ls.byToken == nil {
		ls.byToken = map[protocol.Token]*loan{}
	}
	ls.byToken[token] = lent
	return nil
}

func (ls *loans) take(token protocol.Token) *loan {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	lent := ls.byToken[token]
	delete(ls.byToken, token)
	return lent
}

// buffersOf checks every range before any is used.
func buffersOf(ranges []protocol.Range, check func(*protocol.Range) (*buffer, error)) (buffers []*buffer, err error) {
	if len(ranges) > protocol.MaxLentRanges {
		return nil, fmt.Errorf("%w: a copy may have %d ranges", protocol.ErrCapacity, protocol.MaxLentRanges)
	}
	buffers = make([]*buffer, len(ranges))
	for i := 0; i < len(ranges) && err == nil; i++ {
		buffers[i], err = check(&ranges[i])
	}
	return buffers, err
}

func (l *lease) serveLend(ctx context.Context, s *rpc.Stream, r *protocol.Lend) error {
	buffers, err := buffersOf(r.Ranges, l.bufferRange)
	if err != nil {
		return err
	}
	lent := &loan{ctx: ctx}
	for i, b := range buffers {
		lent.sections = append(lent.sections, io.NewSectionReader(b, r.Ranges[i].Offset, r.Ranges[i].Size))
	}
	if err := l.worker.loans.add(r.Token, lent); err != nil {
		return err
	}
	defer l.worker.loans.take(r.Token)
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	awaitEnd(s)
	return nil
}

func (w *Worker) serveBorrow(s *rpc.Stream, r *protocol.Borrow) error {
	lent := w.loans.take(r.Token)
	if lent == nil {
		return errors.New("nothing is lent under that token, or not any more")
	}
	defer s.AbortWith(lent.ctx)()
	if err := respond(s, protocol.Response{}); err != nil {
		return err
	}
	out := &protocol.PacedWriter{Stream: s}
	for _, section := range lent.sections {
		if protocol.Copy(out, section, section.Size()) != nil {
			s.Abort() // a response now would be taken for the buffer's bytes
			break
		}
	}
	return nil
}

func (l *lease) servePull(ctx context.Context, s *rpc.Stream, r *protocol.Pull) error {
	buffers, err := buffersOf(r.Ranges, l.writableRange)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var watcher sync.WaitGroup
	watcher.Go(func() { awaitEnd(s); cancel() })
	err = l.worker.borrow(ctx, r, buffers)
	_ = s.SetReadDeadline(time.Now())
	if watcher.Wait(); err != nil {
		return fmt.Errorf("copying from %.100s: %w", r.Address, err)
	}
	return respond(s, protocol.Response{})
}

func (w *Worker) borrow(ctx context.Context, r *protocol.Pull, buffers []*buffer) error {
	dialing, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	conn, err := w.dial(dialing, r.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	s, release, err := protocol.Open(ctx, conn, protocol.Request{Borrow: &protocol.Borrow{Token: r.Token}})
	if err != nil {
		return err
	}
	defer release()
	lender := patientStream{s, r.Patience}
	_, err = protocol.Await(lender)
	in := &protocol.PacedReader{Stream: lender, Pacer: protocol.NewPacer(conn.RoundTrip())}
	for i := 0; i < len(buffers) && err == nil; i++ {
		err = protocol.Copy(io.NewOffsetWriter(buffers[i], r.Ranges[i].Offset), in, r.Ranges[i].Size)
	}
	return err
}

// patientStream fails a read once the other end has been silent for too long.
type patientStream struct {
	*rpc.Stream
	patience time.Duration
}

func (s patientStream) Read(p []byte) (int, error) {
	_ = s.SetReadDeadline(time.Now().Add(s.patience)) // if the stream is over, Read says so
	return s.Stream.Read(p)
}
