package worker

import (
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// serveEach reads or writes several ranges on one stream, until one fails.
func serveEach(s *rpc.Stream, ranges []protocol.Range, serve func(*rpc.Stream, *protocol.Range) error) error {
	for i := range ranges {
		if err := serve(s, &ranges[i]); err != nil {
			return err
		}
	}
	return nil
}
