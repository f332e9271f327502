package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
)

// A client never states its version, and ggml adds ops in the middle of its list.
// So the only sign of a client that numbers them otherwise is a tensor that ggml
// would not have made for the op that its number names.

// ErrNumbering is matched by the error for such a tensor.
var ErrNumbering = errors.New("the client may number its ops otherwise")

// form is what ggml's constructors give every tensor of one op.
type form struct {
	fewest, most int // operands
	params       int // how many may be set; the rest are 0
	// check, if set, says what else is amiss. It is given the first operand, if the graph describes that.
	check func(t, first *Tensor) string
}

// forms has the ops that the gateway runs, and those that their
// numbers turn into when a few ops are added before them.
var forms = map[Op]form{
	"VIEW": {1, 1, 2, isView}, "RESHAPE": {1, 1, 0, isView}, "PERMUTE": {1, 1, 4, isView}, "TRANSPOSE": {1, 1, 0, isView},

	"DUP": {1, 1, 0, keepsShape}, "CONT": {1, 1, 0, nil}, "CPY": {1, 2, 0, nil}, "REPEAT": {1, 1, 0, nil},
	"CONCAT": {2, 2, 1, nil}, "GET_ROWS": {2, 2, 0, nil}, "SET_ROWS": {2, 3, 0, isView},
	"FILL": {1, 1, 1, keepsShape}, "PAD": {1, 1, 9, nil}, "ARANGE": {0, 0, 3, hasStep},

	"ADD": {2, 2, 0, keepsShape}, "SUB": {2, 2, 0, keepsShape}, "MUL": {2, 2, 0, keepsShape}, "DIV": {2, 2, 0, keepsShape},
	"SQR": {1, 1, 0, keepsShape}, "SQRT": {1, 1, 0, keepsShape}, "SCALE": {1, 1, 2, keepsShape}, "CLAMP": {1, 1, 2, keepsShape},
	"LOG": {1, 1, 0, keepsShape}, "ADD_ID": {3, 3, 0, keepsShape}, "UNARY": {1, 1, 5, checkUnary}, "GLU": {1, 2, 4, checkGLU},

	"SUM_ROWS": {1, 1, 0, reducesRows}, "MEAN": {1, 1, 0, reducesRows}, "SUM": {1, 1, 0, givesVector}, "L2_NORM": {1, 1, 1, keepsShape},
	"CUMSUM": {1, 1, 0, keepsShape}, "NORM": {1, 1, 1, keepsShape}, "RMS_NORM": {1, 1, 1, keepsShape}, "SOFT_MAX": {1, 3, 2, keepsShape},
	"ARGSORT": {1, 1, 1, checkArgsort}, "TOP_K": {1, 1, 0, givesIndices}, "ARGMAX": {1, 1, 0, givesIndices},

	// The products' parameters, and attention's last two, are hints on precision and speed.
	"MUL_MAT": {2, 2, 4, nil}, "MUL_MAT_ID": {3, 3, 4, nil}, "FLASH_ATTN_EXT": {3, 5, 5, nil},
	"ROPE": {2, 3, 16, keepsShape}, "ROPE_BACK": {2, 3, 16, keepsShape},

	"SSM_CONV": {2, 2, 0, nil}, "SSM_SCAN": {7, 7, 1, givesVector}, "GATED_DELTA_NET": {6, 6, 1, nil},
	"LIGHTNING_INDEXER": {4, 4, 0, nil}, "DSV4_HC_COMB": {3, 3, 2, nil}, "DSV4_HC_PRE": {2, 2, 2, nil}, "DSV4_HC_POST": {3, 4, 0, nil},
	"IM2COL": {2, 2, 7, nil}, "POOL_2D": {1, 1, 7, nil}, "UPSCALE": {1, 1, 1, nil},

	"LEAKY_RELU": {1, 1, 1, keepsShape}, "FLASH_ATTN_BACK": {4, 4, 1, givesVector},
	"MAP_CUSTOM1": {1, 1, 16, callsCode}, "MAP_CUSTOM2": {2, 2, 16, callsCode}, "MAP_CUSTOM3": {3, 3, 16, callsCode},
	"CUSTOM": {0, MaxSources, 16, callsCode}, "CROSS_ENTROPY_LOSS": {2, 2, 0, nil}, "CROSS_ENTROPY_LOSS_BACK": {3, 3, 0, nil},
}

// CheckNumbering looks at every tensor of a graph, even those that other devices
// compute, for a sign that its client does not number ops as the version does.
func (v *Version) CheckNumbering(g *Graph) error {
	byID := make(map[uint64]*Tensor, len(g.Tensors))
	var highest uint32 // of the numbers that a form bears out
	for i := range g.Tensors {
		t := &g.Tensors[i]
		if byID[t.ID] = t; forms[v.Op(t.Op)].most > 0 {
			highest = max(highest, t.Op)
		}
	}
	for i := range g.Tensors {
		t := &g.Tensors[i]
		op, first, fault := v.Op(t.Op), byID[t.Sources[0]], ""
		switch f, known := forms[op]; {
		case uint64(t.Op) >= uint64(len(v.ops)):
			return fmt.Errorf("%w: tensor %q has %s, and version %s has only %d ops", ErrNumbering, t.Name(), op, v, len(v.ops))
		case op == "TOP_K" && t.Op == highest && first != nil && t.Shape[0] > 1 && t.Shape == first.Shape:
			// One op added before it makes an ascending ARGSORT look just so.
			fault = "it keeps every element, as an ARGSORT does, and no later op in the graph tells the two apart"
		case known:
			fault = f.fault(t, first)
		}
		if fault != "" {
			return fmt.Errorf("%w: tensor %q has op number %d, which is %s in version %s, but %s", ErrNumbering, t.Name(), t.Op, op, v, fault)
		}
	}
	return nil
}

func (f form) fault(t, first *Tensor) string {
	if i := slices.Index(t.Sources[:f.fewest], 0); i >= 0 {
		return fmt.Sprintf("it lacks operand %d", i)
	}
	if slices.ContainsFunc(t.Sources[f.most:], func(id uint64) bool { return id != 0 }) {
		return "it has too many operands"
	}
	if anySet(t.Params[f.params:]) {
		return unknownParams
	}
	if f.check == nil {
		return ""
	}
	return f.check(t, first)
}

const unknownParams = "it has parameters that the op does not take"

func anySet(params []int32) bool {
	return slices.ContainsFunc(params, func(p int32) bool { return p != 0 })
}

func unless(holds bool, fault string) string {
	if holds {
		return ""
	}
	return fault
}

func isView(t, _ *Tensor) string { return unless(t.ViewOf != 0, "it is no view") }

func keepsShape(t, first *Tensor) string {
	return unless(first == nil || t.Shape == first.Shape, "it does not have its operand's shape")
}

func reducesRows(t, _ *Tensor) string {
	return unless(t.Shape[0] == 1, "its rows have several elements")
}

func givesVector(t, _ *Tensor) string { return unless(t.Extents().Rows() == 1, "it has several rows") }

func hasStep(t, _ *Tensor) string { return unless(t.Params[2] != 0, "it has no step") }

func givesIndices(t, _ *Tensor) string {
	return unless(t.Type == Type(graph.I32), "it holds no indices")
}

func checkArgsort(t, first *Tensor) string {
	return cmp.Or(givesIndices(t, first), keepsShape(t, first), unless(uint32(t.Params[0]) <= 1, unknownParams))
}

// checkUnary and checkGLU pass the functions that have constants, and those that are not known.
func checkUnary(t, first *Tensor) string {
	return cmp.Or(keepsShape(t, first), unless(!isPlain("UNARY", t) || !anySet(t.Params[1:]), unknownParams))
}

func checkGLU(t, _ *Tensor) string {
	return unless(uint32(t.Params[1]) <= 1 && (!isPlain("GLU", t) || !anySet(t.Params[2:])), unknownParams)
}

func isPlain(op Op, t *Tensor) bool {
	names, code := functionsOfV4[op], uint64(uint32(t.Params[0])) // later versions only add to them
	return code < uint64(len(names)) && names[code] != "XIELU" && names[code] != "SWIGLU_OAI"
}

// callsCode wants a function's address, which is never in the first page, in the first two parameters.
func callsCode(t, _ *Tensor) string {
	return unless(t.Params[1] != 0 || uint32(t.Params[0]) >= 4096, "it points to no function")
}
