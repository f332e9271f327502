//go:build amd64 || arm64

package vector

// withTail completes a conversion that takes only whole vectors.
func withTail[To, From any](vectors, tail func([]To, []From)) func([]To, []From) {
	return func(dst []To, x []From) {
		whole := len(dst) &^ 15
		vectors(dst[:whole], x)
		tail(dst[whole:], x[whole:])
	}
}

// byWords completes an Allow that takes only whole words of the mask.
func byWords(words func(dst, x []float32, mask []int32)) func(dst, x []float32, mask []int32) {
	return func(dst, x []float32, mask []int32) {
		whole := len(dst) &^ 31
		words(dst[:whole], x, mask)
		allow(dst[whole:], x[whole:], mask[whole/32:])
	}
}
