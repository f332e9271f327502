package layout

// The layouts of prepared activations: narrowBlock and wideBlock in package matmul.
const (
	NarrowScaleAt    = 32
	NarrowSumAt      = 36
	NarrowCentre8At  = 40
	NarrowCentre16At = 44
	NarrowBytes      = 48

	WideCentre32At = 32
	WideSpanBytes  = 40
	// These count from the end of the spans.
	WideSumsAt       = 0
	WideScaleAt      = 16
	WideHalfSumsAt   = 20
	WideTrailerBytes = 52
)
