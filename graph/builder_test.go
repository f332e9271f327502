package graph

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheFirstErrorIsKeptAndLaterCallsAreHarmless(t *testing.T) {
	s := newSketch()
	broken := s.f32(4).Add(s.f32(5))
	s.Output("y", broken.Named("x").On("cpu").Reshape(broken.Shape()[0]).TopK(0).Copy(broken.Type()))
	_, err := s.Build()
	wantError(t, err, "do not broadcast")
	wantError(t, s.Err(), "do not broadcast")
}

func TestBuildKeepsOnlyInputsAndWhatHasAnEffect(t *testing.T) {
	s := newSketch()
	x := s.f32(4)
	s.f32(9)
	s.Weight("unused", nil, F32, 4).Add(x)
	s.State("s", F32, 4, 2).SetRows(x, s.i32(1))
	s.Output("y", x.ReLU())
	if got, want := opsOf(must(s.Build())), "input input state input set_rows relu output"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	s = newSketch()
	s.f32(4).ReLU()
	_, err := s.Build()
	wantError(t, err, "add an output")
}

func TestOperandsAreCopiedOnlyWhereTheyMustBe(t *testing.T) {
	for want, build := range map[string]recipe{
		"input slice relu output":                 func(s sketch) *Tensor { return s.f32(4, 4).Slice(0, 1, 2).ReLU() },
		"input slice copy output":                 func(s sketch) *Tensor { return s.f32(4, 4).Slice(0, 1, 2) },
		"input permute copy relu output":          func(s sketch) *Tensor { return s.f32(4, 4).Transpose().ReLU() },
		"input permute copy reshape output":       func(s sketch) *Tensor { return s.f32(4, 4).Transpose().Reshape(16) },
		"weight input input copy set_rows output": func(s sketch) *Tensor { return s.Weight("w", nil, F32, 4, 2).SetRows(s.f32(4), s.i32(1)) },
	} {
		if got := opsOf(must(graphOf(build))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestPinsFollowTheBuilderAndItsTensors(t *testing.T) {
	s := newSketch()
	x := s.f32(4)
	s.Output("y", s.On("cuda").MatMul(x, x).ReLU().On("attic").Tanh())
	var pins []string
	for _, n := range must(s.Build()).Nodes() {
		pins = append(pins, n.Pin())
	}
	if got := strings.Join(pins, ","); got != ",cuda,cuda,attic," {
		t.Errorf("the pins are %s", got)
	}
}

func TestABuiltGraphIsUntouchedByItsBuilder(t *testing.T) {
	s := newSketch()
	dims := []Dim{2, 2}
	x := s.f32(4).Reshape(dims...)
	s.Output("y", x)
	g := must(s.Build())
	before := listing(g)
	dims[0] = 4
	s.Param("more", 2)
	s.Output("z", x.Named("late"))
	if after := listing(g); after != before {
		t.Errorf("it was\n%sand is\n%s", before, after)
	}
}

func TestNamesAreShortPrintableText(t *testing.T) {
	uses := map[string]func(sketch, string){
		"input":  func(s sketch, name string) { s.Input(name, F32, 1) },
		"output": func(s sketch, name string) { s.Output(name, s.f32(1)) },
		"named":  func(s sketch, name string) { s.f32(1).ReLU().Named(name) },
		"param":  func(s sketch, name string) { s.Param(name, 1) },
		"place":  func(s sketch, name string) { s.On(name) },
	}
	for kind, use := range uses {
		for _, name := range []string{"a\nb", "\x1b[2J", "\xff", strings.Repeat("n", MaxNameLen+1), strings.Repeat("n", 1<<20)} {
			s := newSketch()
			use(s, name)
			wantError(t, s.Err(), "1 to 256 bytes of printable text")
			if text := fmt.Sprint(s.Err()); len(text) > 500 || strings.ContainsAny(text, "\n\x1b") {
				t.Errorf("%s: the error repeats the name: %.100q", kind, text)
			}
		}
		s := newSketch()
		if use(s, strings.Repeat("é", MaxNameLen/2)); s.Err() != nil {
			t.Errorf("%s: %v", kind, s.Err())
		}
	}
}

func TestDeclarationsThatClashAreRefused(t *testing.T) {
	for want, declare := range map[string]func(sketch){
		`the name "x" is taken`:   func(s sketch) { s.Input("x", F32, 1).ReLU().Named("x") },
		`the name "y" is taken`:   func(s sketch) { s.Output("y", s.f32(1)); s.Output("y", s.f32(1)) },
		`the name "" must be`:     func(s sketch) { s.State("", F32, 1) },
		"two maxima, 8 and 9":     func(s sketch) { s.Param("rows", 9) },
		"the maximum 0":           func(s sketch) { s.Param("n", 0) },
		"the maximum 2147483648":  func(s sketch) { s.Param("n", 1<<31) },
		"8 bytes, and f32 [3] ha": func(s sketch) { s.Constant("c", Floats([]float32{1, 2}, 3)) },
		"at most 16 parameters": func(s sketch) {
			for i := range MaxParams {
				s.Param(fmt.Sprint("p", i), 1)
			}
		},
	} {
		s := newSketch()
		declare(s)
		wantError(t, s.Err(), want)
	}
}

func TestTypesAreKnownByNameInAnyCase(t *testing.T) {
	for _, typ := range Types() {
		if got, err := ParseType(strings.ToUpper(typ.String())); got != typ || err != nil {
			t.Errorf("%s is read as %s, %v", typ, got, err)
		}
	}
	_, err := ParseType("iq9_s")
	wantError(t, err, `unknown type "iq9_s": use one of f32, f16`)
}
