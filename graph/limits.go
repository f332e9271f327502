package graph

// Limits on a graph. Building or decoding one that exceeds them is an error.
const (
	MaxNodes       = 1 << 17 // counting views, and the copies that the builder adds
	MaxParams      = 16
	MaxTensorBytes = 1 << 38
	MaxNameLen     = 256     // bytes in a name or a place
	MaxTopK        = 1024    // the count of [Tensor.TopK]
	MaxHeadSize    = 1024    // of [Builder.Attention] and [Builder.LinearAttention]
	MaxConvKernel  = 16      // of [Builder.CausalConv]
	MaxRatio       = 1024    // positions for each entry of a cache: see [Paging]
	MaxSelected    = 1 << 16 // the count of [Builder.Indexer]
	MaxSinkhorn    = 256     // the size and the count of [Tensor.Sinkhorn]
)
