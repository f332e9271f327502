package modelfile

import (
	"fmt"
	"io"
	"slices"

	"github.com/weft/weft/graph"
)

// alternating is a source made of every second unit of another. Unlike a joined one it
// lists no ranges, of which a stack of experts would need one for each row.
type alternating struct {
	from             graph.FileSource
	first            int64 // 0 or 1
	units, unitBytes int64
}

// Deinterleave parts the even from the odd indices along an axis of t.
func Deinterleave(t Tensor, axis int) (halves [2]Tensor, err error) {
	if axis >= len(t.Shape) || t.Len() == 0 || t.Shape[axis]%2 != 0 || axis == 0 && t.Type.Quantized() {
		return halves, fmt.Errorf("tensor %q is %s %v, which does not hold two interleaved ones: %s", t.Name, t.Type, t.Shape, getAgain)
	}
	unitBytes := t.Type.RowBytes(Tensor{Shape: t.Shape[:axis]}.Len())
	for i := range halves {
		halves[i] = t
		halves[i].Shape, halves[i].Source = slices.Clone(t.Shape), &alternating{t.Source, int64(i), t.Bytes() / unitBytes / 2, unitBytes}
		halves[i].Shape[axis] /= 2
	}
	return halves, nil
}

func (a *alternating) Origin() graph.Origin {
	origin := a.from.Origin()
	if origin.Transform != "" {
		origin.Transform += ", "
	}
	origin.Transform += fmt.Sprintf("every second of %d pieces of %d bytes, from %d", 2*a.units, a.unitBytes, a.first)
	return origin
}

func (a *alternating) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("%s: negative offset %d", a.from.Origin().Path, off)
	}
	const chunkBytes = 256 << 10
	var pairs []byte
	done := 0
	for done < len(p) {
		unit, skip := off/a.unitBytes, off%a.unitBytes
		if unit >= a.units {
			return done, io.EOF
		}
		count := min((skip+int64(len(p)-done)-1)/a.unitBytes+1, a.units-unit, max(chunkBytes/a.unitBytes, 1))
		resize(&pairs, 2*count*a.unitBytes)
		if err := readFull(a.from, pairs, 2*unit*a.unitBytes); err != nil {
			return done, err
		}
		for pair := range slices.Chunk(pairs, int(2*a.unitBytes)) {
			n := copy(p[done:], pair[a.first*a.unitBytes:][skip:a.unitBytes])
			done, off, skip = done+n, off+int64(n), 0
		}
	}
	return done, nil
}
