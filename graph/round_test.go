package graph

func init() {
	results = append(results, struct {
		want  string
		build recipe
	}{"i32 [3, ≤8]", func(s sketch) *Tensor { return s.f32(3, s.rows).Round() }})
}
