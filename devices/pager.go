package devices

import (
	"fmt"
	"io"

	"github.com/weft/weft/graph"
)

// Pager is a further interface of a [Device] that has graph.FeaturePagedExperts.
type Pager interface {
	// Page returns a sealed buffer for a paged weight, which reads as source does.
	// source must stay readable until the buffer is freed, by several goroutines at once.
	Page(source io.ReaderAt, p Paging) (Buffer, error)
}

// Paging describes a stack of experts that is only partly in memory.
type Paging struct {
	ExpertBytes int64 `msgpack:"expert_bytes"`
	Experts     int64 `msgpack:"experts"`
	Kept        int64 `msgpack:"kept"` // in memory
}

// PagingOf describes a weight for which Paged is true.
func PagingOf(n *graph.Node) Paging {
	experts := n.Shape()[2].Max()
	return Paging{ExpertBytes: n.MaxBytes() / experts, Experts: experts, Kept: n.Attrs().Count}
}

// Check reports whether p could describe a weight.
func (p Paging) Check() error {
	if p.Kept < 1 || p.Kept > p.Experts || p.Experts > maxPagedExperts || p.ExpertBytes < 1 || p.ExpertBytes > graph.MaxTensorBytes/p.Experts {
		return fmt.Errorf("cannot keep %d of %d experts of %d bytes: a paged weight has up to %d", p.Kept, p.Experts, p.ExpertBytes, maxPagedExperts)
	}
	return nil
}

const maxPagedExperts = 1 << 16
