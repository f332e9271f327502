package matmul

import "github.com/weft/weft/devices/cpu/internal/tier"

// The loops here do nothing useful as fast as the machine can, as yardsticks.

// ReadLimit reads data, but for up to 255 bytes at its end.
func ReadLimit(data []byte) {
	if size := len(data) &^ 255; size > 0 && !readFast(data[:size]) {
		readWords(view[uint64](data, size/8))
	}
}

//go:noinline
func readWords(words []uint64) (sum uint64) {
	// One word brings in its cache line.
	quarter := len(words) / 4
	for i := 0; i < quarter; i += lineBytes / 8 {
		sum += words[i] + words[i+quarter] + words[i+2*quarter] + words[i+3*quarter]
	}
	return sum
}

const productsPerRound = 768

// MultiplyLimit multiplies and adds about that many pairs of bytes, as a tier does.
func MultiplyLimit(level tier.Tier, products int) {
	rounds := max(1, products/productsPerRound)
	if loop := multiplyLimits[level]; loop != nil {
		loop(rounds)
		return
	}
	var values [16]int8
	for range rounds * productsPerRound / len(values) {
		dot16(values[:], values[:])
	}
}
