package backend

import (
	"slices"

	"github.com/weft/weft/graph"
)

// Support is what a back end computes rightly. Its server aborts at anything else.
type Support struct {
	Ops map[graph.Op][]graph.Type `json:"ops"`
	// Attention and Recurrences are the shapes that have kernels of their own. Others take many plain nodes.
	Attention   []flashKernel `json:"attention"`
	Recurrences []recurrence  `json:"recurrences"`
	// AnyLayout says that a quantised tensor may be unaligned, and have gaps.
	AnyLayout bool `json:"any_layout"`
	// Doubtful says that a kernel was left out for being slow, which it may be only on a busy machine.
	Doubtful bool `json:"-"`
}

// head is all that decides whether flash attention has a kernel, but for the number of heads.
type head struct {
	KeySize   int64      `json:"key_size"`
	ValueSize int64      `json:"value_size"`
	Cache     graph.Type `json:"cache"`
	Latent    bool       `json:"latent,omitempty"`
	SoftCap   bool       `json:"soft_cap,omitempty"`
	Sinks     bool       `json:"sinks,omitempty"`
}

type flashKernel struct {
	head
	Group int64 `json:"group"` // must divide the heads for each kv head
}

type recurrence struct {
	Delta     bool  `json:"delta"`
	KeySize   int64 `json:"key_size"`
	ValueSize int64 `json:"value_size"`
}

// leastGroup is 0 if flash attention has no kernel for the head.
func (s *Support) leastGroup(h head) int64 {
	if i := slices.IndexFunc(s.Attention, func(k flashKernel) bool { return k.head == h }); i >= 0 {
		return s.Attention[i].Group
	}
	return 0
}

func equalHeads(sizes ...int64) (heads []head) {
	for _, size := range sizes {
		heads = append(heads, head{KeySize: size, ValueSize: size})
	}
	return heads
}

func forEachCache(heads []head) (all []head) {
	for _, h := range heads {
		for _, h.Cache = range cacheTypes {
			if h.KeySize%h.Cache.BlockLen() == 0 {
				all = append(all, h)
			}
		}
	}
	return all
}

// The shapes of real models. All of ggml's GPU back ends have kernels for the common ones.
var (
	commonHeads = equalHeads(64, 80, 96, 128, 256)
	otherHeads  = append(equalHeads(32, 72, 112, 512),
		head{KeySize: 192, ValueSize: 128},
		head{KeySize: 320, ValueSize: 256, Latent: true}, head{KeySize: 576, ValueSize: 512, Latent: true},
		head{KeySize: 64, ValueSize: 64, Sinks: true},
		head{KeySize: 128, ValueSize: 128, SoftCap: true}, head{KeySize: 256, ValueSize: 256, SoftCap: true})
	recurrences = []recurrence{
		{Delta: true, KeySize: 128, ValueSize: 128}, {Delta: true, KeySize: 64, ValueSize: 64},
		{KeySize: 128, ValueSize: 64}, {KeySize: 128, ValueSize: 80}, {KeySize: 128, ValueSize: 128},
	}
	// commonTypes are the weight types that those back ends have long had.
	commonTypes = []graph.Type{
		graph.F32, graph.F16, graph.BF16, graph.I32, graph.Q4_0, graph.Q4_1, graph.Q5_0, graph.Q5_1, graph.Q8_0,
		graph.Q2_K, graph.Q3_K, graph.Q4_K, graph.Q5_K, graph.Q6_K, graph.IQ4_NL, graph.IQ4_XS, graph.MXFP4,
	}
)

// lowerable lists each operation's types that have a rule and pass keep.
func lowerable(keep func(graph.Type) bool) map[graph.Op][]graph.Type {
	ops := make(map[graph.Op][]graph.Type, len(rules))
	for op, rule := range rules {
		if ops[op] = slices.DeleteFunc(slices.Clone(rule.types), func(t graph.Type) bool { return !keep(t) }); rule.types == nil {
			ops[op] = []graph.Type{graph.F32}
		}
	}
	return ops
}

// assumedSupport is for a server that cannot be probed, since nobody would start it again.
func assumedSupport() *Support {
	s := &Support{Ops: lowerable(func(t graph.Type) bool { return slices.Contains(commonTypes, t) })}
	for _, h := range forEachCache(commonHeads) {
		s.Attention = append(s.Attention, flashKernel{h, 1})
	}
	return s
}

// features are all but paging from a disk.
func features() []graph.Feature {
	return slices.DeleteFunc(graph.Features(), func(f graph.Feature) bool { return f == graph.FeaturePagedExperts })
}
