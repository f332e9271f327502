package modelfile

// Rename gives a tensor another name, if the model has it and none of that name.
func (ts Tensors) Rename(from, to string) {
	t, ok := ts[from]
	if _, taken := ts[to]; ok && !taken {
		delete(ts, from)
		t.Name = to
		ts[to] = t
	}
}
