package cluster

import (
	"fmt"
	"path/filepath"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/shard"
)

// fileShard is a share of a weight in a file. Its origin lets its hash be remembered.
type fileShard struct {
	shard.Source
	whole graph.Origin
}

func (s fileShard) Origin() graph.Origin {
	origin := s.whole
	origin.Transform += fmt.Sprintf(", %d runs of %d bytes every %d from %d", s.Count, s.Run, s.Stride, s.Start)
	return origin
}

// sourceOf returns a weight's source, as a graph.FileSource if it is in a file.
func sourceOf(weight *graph.Node) graph.Source {
	if share, ok := weight.Source().(shard.Source); ok {
		if file, ok := share.Whole.(graph.FileSource); ok {
			return fileShard{share, file.Origin()}
		}
	}
	return weight.Source()
}

// locate says where in a copy of the source's file a worker finds its bytes, if
// they are the file's own.
func locate(source graph.Source) (w protocol.Weight) {
	var origin graph.Origin
	switch s := source.(type) {
	case fileShard:
		origin, w.Offset, w.Run, w.Stride = s.whole, s.Start, s.Run, s.Stride
	case graph.FileSource:
		origin = s.Origin()
	}
	if origin.Path == "" || origin.Transform != "" {
		return protocol.Weight{}
	}
	w.Path, w.Offset = filepath.ToSlash(origin.Path), w.Offset+origin.Offset
	return w
}
