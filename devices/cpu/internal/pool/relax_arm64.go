package pool

// relax pauses a spin loop briefly, to leave the cache line to the thread that will write it.
func relax()
