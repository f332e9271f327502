package graph

// Feature names an option of an operation that a device may lack although it has
// the operation. A device lists those that it has, so one that was written before
// an option is never given a node that uses it.
type Feature string

// The features.
const (
	FeatureLargeHeads          Feature = "attention.large_heads"          // a key or value size above 512
	FeatureValueSize           Feature = "attention.value_size"           // Values of another size than the keys
	FeatureLatent              Feature = "attention.latent"               // Latent
	FeatureSharedCache         Feature = "attention.shared_cache"         // no Keys and Values
	FeatureSinks               Feature = "attention.sinks"                // Sinks
	FeatureSoftCap             Feature = "attention.soft_cap"             // SoftCap
	FeatureLast                Feature = "attention.last"                 // Last
	FeatureBidirectionalWindow Feature = "attention.bidirectional_window" // Bidirectional with a Window
	FeatureIndexMatrix         Feature = "get_rows.index_matrix"          // indices that are not a vector
	FeaturePagedExperts        Feature = "matmul_experts.paged"           // a PagedWeight; the device is a devices.Pager
)

// plainHeadSize is the greatest head size that every device with attention takes.
const plainHeadSize = 512

var featureTable = []struct {
	name Feature
	op   Op
	used func(n *Node) bool
}{
	{FeatureLargeHeads, OpAttention, func(n *Node) bool { return max(n.shape[0], n.operands[0].shape[0]) > plainHeadSize }},
	{FeatureValueSize, OpAttention, func(n *Node) bool { return n.attrs.Latent == 0 && n.shape[0] != n.operands[0].shape[0] }},
	{FeatureLatent, OpAttention, func(n *Node) bool { return n.attrs.Latent != 0 }},
	{FeatureSharedCache, OpAttention, func(n *Node) bool { return n.attrs.Shared }},
	{FeatureSinks, OpAttention, func(n *Node) bool { return n.attrs.Sinks }},
	{FeatureSoftCap, OpAttention, func(n *Node) bool { return n.attrs.SoftCap != 0 }},
	{FeatureLast, OpAttention, func(n *Node) bool { return n.attrs.Last }},
	{FeatureBidirectionalWindow, OpAttention, func(n *Node) bool { return n.attrs.Bidirectional && n.attrs.Window != 0 }},
	{FeatureIndexMatrix, OpGetRows, func(n *Node) bool { return n.operands[1].shape.Rank() > 1 }},
	{FeaturePagedExperts, OpMatMulExperts, func(n *Node) bool { return n.operands[0].Paged() }},
}

// Features lists every feature.
func Features() []Feature {
	all := make([]Feature, len(featureTable))
	for i, f := range featureTable {
		all[i] = f.name
	}
	return all
}

// Features lists those that a device needs to compute n.
func (n *Node) Features() (used []Feature) {
	for _, f := range featureTable {
		if f.op == n.op && f.used(n) {
			used = append(used, f.name)
		}
	}
	return used
}
