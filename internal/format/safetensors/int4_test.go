package safetensors

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

func TestPackedIntegersBecomeQ4_0WithTheSameValues(t *testing.T) {
	const rows, cols = 3, 192
	packed := between(0, 256, rows*cols/2)
	for _, group := range []int{32, 64, cols} {
		var scales []byte
		want := make([]float32, rows*cols)
		for i := range want {
			scale := float32(1+i/group) / 1024
			if i%group == 0 {
				scales = binary.LittleEndian.AppendUint16(scales, quant.F32ToBF16(scale))
			}
			want[i] = scale * (float32(packed[i/2]>>(i%2*4)&15) - 8)
		}
		f := openWith(t, stored{"w.weight_packed", "I32", []int64{rows, cols / 8}, packed},
			stored{"w.weight_scale", "BF16", []int64{rows, int64(cols / group)}, scales}, stored{"w.weight_shape", "I32", []int64{2}, make([]byte, 8)})
		checkOnly(t, f, Tensor{Name: "w.weight", Type: graph.Q4_0, Shape: []int64{cols, rows}}, want)
	}
}

func TestGroupsOfIntegersThatAreNotWholeBlocksAreRefused(t *testing.T) {
	for _, scales := range [][]int64{{1, 2}, {1, 5}, {1, 12}, {2, 6}, {6}} {
		f := openWith(t, stored{"w.weight_packed", "I32", []int64{1, 24}, make([]byte, 96)}, stored{"w.weight_scale", "F16", scales, make([]byte, 2*size(scales))})
		if _, err := f.Tensor("w.weight"); err == nil || !strings.Contains(err.Error(), "groups of 32") {
			t.Errorf("scales of %v gave the error %v", scales, err)
		}
	}
}
