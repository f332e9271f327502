package model

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
)

// joined is a source made of equally long ranges of other sources.
type joined struct {
	pieces []piece
	size   int64 // of each piece
	origin graph.Origin
}

type piece struct {
	source graph.FileSource
	offset int64
}

func join(pieces []piece, size int64) *joined {
	origin := pieces[0].source.Origin()
	if len(pieces) == 1 && origin.Transform == "" {
		origin.Offset += pieces[0].offset // still the file's own bytes, which a worker may have
	} else {
		origin.Transform = fmt.Sprintf("%d pieces of %d bytes, %x", len(pieces), size, fingerprint(pieces))
	}
	return &joined{pieces, size, origin}
}

// fingerprint names the pieces. An origin has one path, so a change to any other
// shard has to show here.
func fingerprint(pieces []piece) []byte {
	var text []byte
	lastPath := ""
	for _, p := range pieces {
		origin := p.source.Origin()
		text = fmt.Appendln(text, origin, p.offset)
		if origin.Path == lastPath {
			continue
		}
		if info, err := os.Stat(origin.Path); err == nil {
			text = fmt.Appendln(text, info.Size(), info.ModTime().UnixNano())
		}
		lastPath = origin.Path
	}
	sum := sha256.Sum256(text)
	return sum[:16]
}

func (j *joined) Origin() graph.Origin { return j.origin }

func (j *joined) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("%s: negative offset %d", j.origin.Path, off)
	}
	done := 0
	for done < len(p) {
		i, within := off/j.size, off%j.size
		if i >= int64(len(j.pieces)) {
			return done, io.EOF
		}
		n := min(int64(len(p)-done), j.size-within)
		if err := readFull(j.pieces[i].source, p[done:][:n], j.pieces[i].offset+within); err != nil {
			return done, err
		}
		done, off = done+int(n), off+n
	}
	return done, nil
}

// cutRows takes count rows, from the first, of each matrix in t. Of a vector it takes elements.
func cutRows(t Tensor, name string, first, count int64) Tensor {
	axis := rowAxis(t)
	rowBytes := t.Type.RowBytes(Tensor{Shape: t.Shape[:axis]}.Len())
	pieces := make([]piece, Tensor{Shape: t.Shape[axis+1:]}.Len())
	for i := range pieces {
		pieces[i] = piece{t.Source, (int64(i)*t.Shape[axis] + first) * rowBytes}
	}
	t.Name, t.Shape, t.Source = name, slices.Clone(t.Shape), join(pieces, count*rowBytes)
	t.Shape[axis] = count
	return t
}

func rowAxis(t Tensor) int { return min(len(t.Shape)-1, 1) }

// part is a run of rows in a fused tensor.
type part struct {
	module string
	rows   int64
}

// regroup gives the tensors the one form that the graphs take, whichever a file
// has: a weight for each projection, and a layer's experts in one stack. Weights
// that are apart can be shared out between devices by their rows.
func (m *Model) regroup() error {
	c := m.Config
	if t, ok := m.Tensors[tokenTypes]; ok && len(t.Shape) == 2 {
		t = cutRows(t, t.Name, 0, 1) // a lone text is all of the first type
		t.Shape = t.Shape[:1]
		m.Tensors[t.Name] = t
	}
	queries, keys, inner := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim, c.FeedForward
	fused := map[string][]part{"ffn_gate_up_exps": {{"ffn_gate_exps", inner}, {"ffn_up_exps", inner}}}
	if c.Arch != "gpt2" {
		fused["attn_qkv"] = []part{{"attn_q", queries}, {"attn_k", keys}, {"attn_v", keys}}
	}
	if c.Arch == "phi3" {
		fused["ffn_up"] = []part{{"ffn_gate", inner}, {"ffn_up", inner}}
	}
	for layer := range c.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		for module, parts := range fused {
			for _, suffix := range []string{".weight", ".bias"} {
				if err := m.unfuse(block+module+suffix, module, parts); err != nil {
					return err
				}
			}
		}
		for _, module := range []string{"ffn_gate", "ffn_up", "ffn_down"} {
			if err := m.stackExperts(block + module); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Model) unfuse(name, module string, parts []part) error {
	t, ok := m.Tensors[name]
	if !ok {
		return nil
	}
	var rows int64
	for _, p := range parts {
		rows += p.rows
	}
	axis := rowAxis(t)
	if t.Shape[axis] != rows || (Tensor{Shape: t.Shape[axis+1:]}).Len() > maxExperts || axis == 0 && t.Type.Quantized() {
		return fmt.Errorf("tensor %q is %s %v, and the configuration gives it %d rows: download or convert the model again", name, t.Type, t.Shape, rows)
	}
	delete(m.Tensors, name)
	var first int64
	for _, p := range parts {
		cut := cutRows(t, strings.Replace(name, module, p.module, 1), first, p.rows)
		m.Tensors[cut.Name], first = cut, first+p.rows
	}
	return nil
}

// stackExperts joins the matrices MODULE.0, MODULE.1 and so on into MODULE_exps.
func (m *Model) stackExperts(module string) error {
	stack, ok := m.Tensors[module+".0.weight"]
	if !ok || m.Config.Experts == 0 {
		return nil
	}
	pieces := make([]piece, m.Config.Experts)
	for i := range pieces {
		name := fmt.Sprintf("%s.%d.weight", module, i)
		t := m.Tensors[name]
		if len(t.Shape) != 2 || t.Type != stack.Type || !slices.Equal(t.Shape, stack.Shape) {
			return fmt.Errorf("expert %q is missing, or unlike the first: download or convert the model again", name)
		}
		pieces[i].source = t.Source
		delete(m.Tensors, name)
	}
	stack.Name, stack.Source = module+"_exps.weight", join(pieces, stack.Bytes())
	stack.Shape = []int64{stack.Shape[0], stack.Shape[1], m.Config.Experts}
	m.Tensors[stack.Name] = stack
	return nil
}
