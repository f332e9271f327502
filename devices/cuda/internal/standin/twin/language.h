// CUDA C's keywords and types, for a host compiler.
#pragma once
#include <math.h>
#include <stdint.h>

#include <type_traits>

#include "machine.h"

// Blocks run one at a time. A twin has no other variables, so its .bss is their shared memory.
#define __shared__ static

#define threadIdx (standin::here.thread)
#define blockIdx (standin::here.block)
#define blockDim (standin::here.block_size)
#define gridDim (standin::here.grid_size)

#define STANDIN_VECTORS(name, T)                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)

template <class A, class B, class T = std::common_type_t<A, B>>
constexpr T min(A a, B b) { return T(a) < T(b) ? a : b; }
template <class A, class B, class T = std::common_type_t<A, B>>
constexpr T max(A a, B b) { return T(a) > T(b) ? a : b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

namespace standin {

template <auto kernel, class Args>
constexpr Kernel describe(const char* name, void (*)(const Args&)) {
  return {name, [](const void* args) { kernel(*static_cast<const Args*>(args)); }, sizeof(Args)};
}

}  // namespace standin

#define STANDIN_KERNEL(name) standin::describe<name>(#name, name),
#define STANDIN_TWIN(...)                                                             \
  extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];        \
  static constexpr standin::Kernel standin_kernels[] = {__VA_ARGS__};                 \
  extern "C" __attribute__((visibility("default"))) const standin::Twin standin_twin{ \
      standin_kernels, sizeof standin_kernels / sizeof(standin::Kernel), __bss_start, _end};
