package graph

import (
	"math"
	"slices"
	"testing"
)

func zeros(shape ...int64) Data {
	count := int64(1)
	for _, length := range shape {
		count *= length
	}
	return Floats(make([]float32, count), shape...)
}

func TestDataHoldsLittleEndianValuesOfItsOwnType(t *testing.T) {
	floats, ints := Floats([]float32{1, -2}), Ints([]int32{-2})
	if !slices.Equal(floats.Bytes, []byte{0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0}) || !slices.Equal(floats.Shape, []int64{2}) {
		t.Errorf("got %v", floats)
	}
	if !slices.Equal(floats.Floats(), []float32{1, -2}) || !slices.Equal(ints.Ints(), []int32{-2}) || floats.Ints() != nil || ints.Floats() != nil {
		t.Error("the values did not come back as their own type alone")
	}
}

func twoInputs() *Graph {
	s := newSketch()
	s.Param("free", 5)
	s.Output("y", s.Input("a", F32, 2, s.rows).Add(s.Input("b", F32, 1, s.rows)))
	return must(s.Build())
}

func TestBindTakesParametersFromTheInputsShapes(t *testing.T) {
	for _, rows := range []int64{0, 1, 3, 8} {
		got, err := twoInputs().Bind(map[string]Data{"a": zeros(2, rows), "b": zeros(1, rows, 1)})
		if err != nil || !slices.Equal(got, []int64{rows, 5}) {
			t.Errorf("%d rows: got %v, %v", rows, got, err)
		}
	}
}

func TestBindRefusesInputsThatDoNotFit(t *testing.T) {
	b := zeros(1, 3)
	for want, inputs := range map[string]map[string]Data{
		`input "a" is missing: supply f32 [2, ≤8]`:     {"b": b},
		`the graph has no input "y"`:                   {"a": zeros(2, 3), "b": b, "y": b},
		`inputs "a" and "b" disagree on rows: 4 and 3`: {"a": zeros(2, 4), "b": b},
		"got f32 [2 9]":                   {"a": zeros(2, 9), "b": b},
		"got f32 [1 3]":                   {"a": b, "b": b},
		"got f32 [2 3 1 1 1]":             {"a": zeros(2, 3, 1, 1, 1), "b": b},
		"got f32 [2 -3]":                  {"a": {Shape: []int64{2, -3}}, "b": b},
		"got f32 [2 9223372036854775807]": {"a": {Shape: []int64{2, math.MaxInt64}}, "b": b},
		"got i32 [2 3]":                   {"a": Ints(make([]int32, 6), 2, 3), "b": b},
		"20 bytes, and f32 [2 3] has 24":  {"a": Floats(make([]float32, 5), 2, 3), "b": b},
	} {
		_, err := twoInputs().Bind(inputs)
		wantError(t, err, want)
	}
}

func TestCheckParamsRefusesValuesThatARunCannotHave(t *testing.T) {
	g := must(graphOf(func(s sketch) *Tensor { return s.f32(s.rows, s.Param("n", 4)).Sum() }))
	for want, values := range map[string][]int64{
		"1 parameter values for 2":        {1},
		"parameter rows is 9":             {9, 1},
		"parameter n is -1":               {1, -1},
		`sum #1 reads input "t0", which `: {0, 1},
	} {
		wantError(t, g.CheckParams(values), want)
	}
	for _, values := range [][]int64{{8, 4}, {1, 0}, {0, 0}} {
		var err error
		if allocations := testing.AllocsPerRun(10, func() { err = g.CheckParams(values) }); err != nil || allocations > 0 {
			t.Errorf("%v: %v, with %g allocations", values, err, allocations)
		}
	}
}
