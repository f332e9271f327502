package graph

func init() {
	type example = struct {
		want  string
		build recipe
	}
	attend := func(s sketch, keys, values, mask *Tensor) *Tensor {
		return s.MaskedAttention(s.f32(8, s.rows, 6), keys, values, mask, 1)
	}
	results = append(results,
		example{"f32 [4, 6, ≤8]", func(s sketch) *Tensor { return attend(s, s.in(F16, 8, 5, 2), s.in(F16, 4, 5, 2), s.in(F16, 5, s.rows)) }},
		example{"f32 [9, ≤8]", func(s sketch) *Tensor { return s.f32(9, s.rows).Clamp(s.f32(2)) }},
		example{"q8_0 [32, 7]", func(s sketch) *Tensor { return s.in(Q8_0, 32, 7).QuantizeRows(s.f32(32, s.rows), s.i32(s.rows)) }})
	refusals = append(refusals,
		example{"kv heads that divide", func(s sketch) *Tensor { return attend(s, s.in(F16, 8, 5, 4), s.in(F16, 4, 5, 4), nil) }},
		example{"the values must be f16 [4, 5, 2]", func(s sketch) *Tensor { return attend(s, s.in(F16, 8, 5, 2), s.in(F16, 4, 4, 2), nil) }},
		example{"the mask must be f16 [5, ≤8]", func(s sketch) *Tensor {
			return attend(s, s.in(F16, 8, 5, 2), s.in(F16, 4, 5, 2), s.in(F16, 4, s.rows))
		}},
		example{"the bounds must be f32 [2]", func(s sketch) *Tensor { return s.f32(9).Clamp(s.f32(1)) }},
		example{"must be q8_0 or q4_0", func(s sketch) *Tensor { return s.in(Q5_0, 32, 7).QuantizeRows(s.f32(32), s.i32(1)) }})
}
