// Package cuda computes on NVIDIA GPUs of compute capability 7.5 and later.
//
// It needs the build tag "cuda", and cgo. Without the tag, [Count] and [Open]
// return [ErrNotBuilt]. With it, the driver is loaded on first use, so the
// program also starts on a host that has none. The kernels are embedded as PTX:
// a GPU host needs the driver and no toolkit.
package cuda
