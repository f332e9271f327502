package devices

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// Check does the checks that every Prepare starts with: the device supports each
// node, and each weight and state is placed wholly inside a buffer.
func Check(info Info, g *graph.Graph, placed map[string]Placement) error {
	for _, n := range g.Nodes() {
		if lacking := info.Lacks(n); lacking != "" {
			return fmt.Errorf("%s on %s data is %w %s, which lacks %s", n, OperandType(n), ErrUnsupported, info.Name, lacking)
		}
		if !n.Resident() {
			continue
		}
		p := placed[n.Name()]
		switch {
		case p.Buffer == nil:
			return fmt.Errorf("%s is not placed in a buffer", n)
		case p.Offset < 0 || p.Offset > p.Buffer.Size()-n.MaxBytes():
			return fmt.Errorf("%s of %d bytes at offset %d leaves its buffer of %d", n, n.MaxBytes(), p.Offset, p.Buffer.Size())
		case p.Offset%Alignment != 0:
			return fmt.Errorf("%s is at offset %d, which is not a multiple of %d", n, p.Offset, Alignment)
		}
	}
	return nil
}
