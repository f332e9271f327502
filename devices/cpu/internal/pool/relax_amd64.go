package pool

// relax tells the CPU that this is a spin loop, to spare its sibling thread.
func relax()
