// Package cuda computes on NVIDIA GPUs of compute capability 7.5 and later.
//
// It needs the build tag "cuda", and cgo. Without the tag, [Count] and [Open]
// return [ErrNotBuilt]. With it, the driver is loaded on first use, so the
// program also starts on a host that has none. The kernels are embedded as PTX:
// a GPU host needs the driver and no toolkit.
//
// # How it computes
//
// For up to 8 rows, weights stay in their GGUF layout and stream through shared memory, and
// activations are rounded to 8 bits for integer dot products. For more, both go to tensor cores
// as f16, with sums in f32. Types with no kernel of their own share one, which the driver compiles
// only for a model that has them.
//
// Attention uses tensor cores for every size and option. Recurrent layers keep their state in
// registers and take rows one by one. Experts are chosen and sorted on the GPU, so the host
// never sees the choices. No floating-point sum uses atomics. A Llama layer decodes in five
// launches, and a run whose sizes repeat is replayed as a CUDA graph.
//
// # Changing a kernel
//
// The kernels are CUDA C in the folder kernels, built for sm_75, sm_80 and sm_90a. GPUs after
// Hopper run the sm_80 build. After changing one, run make cuda-ptx with nvcc 12.4.131 and commit
// the PTX. A new weight type is a decoder in decoders.cuh and an entry in decodedTypes. A trait
// in types.cuh gives it kernels of its own instead, at some 500 kB of PTX.
package cuda
