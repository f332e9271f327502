// Package standin builds a libcuda.so.1 for tests. It runs the kernels' own
// sources, compiled for the host, so the real binding and the real device code
// can be tested where there is no GPU.
//
// It is as strict as the driver's documentation. Work runs only when something
// waits for it, new memory is poisoned, allocations lie between pages that
// fault, and every misuse is printed as a complaint that fails the test.
//
// It runs one thread at a time, so it cannot show a missing fence. It yields no
// speed figure, and no program that ships imports it.
//
// It needs the build tag "cuda", Linux on x86-64 with AVX2, g++ 12 or later, and
// cuda.h under $CUDA_HOME or in $CGO_CFLAGS.
package standin
