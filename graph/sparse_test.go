package graph

func (s sketch) paging(t Type, size, ratio int64) Paging {
	return Paging{Cache: s.EntryCache("entries", t, size, ratio, 3), Positions: s.i32(s.rows), Sequences: s.i32(s.rows), Pages: s.i32(2, 2)}
}

// indexing, attendingSparsely and compressing are valid until change spoils them.
func indexing(change func(sketch, *Indexer)) recipe {
	return func(s sketch) *Tensor {
		a := Indexer{Queries: s.f32(16, 4, s.rows), Keys: s.f32(16, s.rows), Weights: s.f32(4, s.rows), Paging: s.paging(F16, 16, 4), Ratio: 4, Count: 2048}
		change(s, &a)
		return s.Indexer(a)
	}
}

func attendingSparsely(change func(sketch, *SparseAttention)) recipe {
	return func(s sketch) *Tensor {
		a := SparseAttention{Queries: s.f32(16, 4, s.rows), Keys: s.f32(16, s.rows), Paging: s.paging(F16, 16, 128), Ratio: 128, Latent: 12}
		change(s, &a)
		return s.SparseAttention(a)
	}
}

func compressing(change func(sketch, *Compress)) recipe {
	return func(s sketch) *Tensor {
		c := Compress{Gates: s.f32(6, s.rows), Values: s.f32(6, s.rows), Bias: s.f32(6, 4), Paging: s.paging(F32, 12, 1), Ratio: 4}
		change(s, &c)
		return s.Compress(c)
	}
}
