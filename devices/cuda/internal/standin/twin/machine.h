// What kernels compiled for the host need from the emulated GPU.
#pragma once
#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace standin {

struct Index {
  unsigned x, y, z;
};

// Where the running thread is.
struct Position {
  Index thread, block, block_size, grid_size;
  unsigned lane, warp;
  char* dynamic_shared;
  size_t dynamic_bytes;
};
extern Position here;

// Ends the launch, as a fault on a GPU would.
[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Waits for all 32 lanes. Then resolve runs once, on what each of them brought.
using Resolve = void (*)(void** lanes);
void meet_warp(void* mine, Resolve resolve);

// Waits for every thread of the block that has not exited.
void meet_block();

void wait_for_earlier_kernels();

// Work that a thread starts and that is done only when it waits for it, so that
// a missing wait shows.
enum Queue { copies, products, queue_count };
struct Deferred {
  void (*run)(const Deferred&);
  void* to;
  uint64_t operands[3];
};
void defer(Queue queue, const Deferred& work);
void commit(Queue queue);
void wait_until(Queue queue, size_t groups_left);

// The address in the shared window of some bytes. It faults if they leave it.
uint32_t shared_offset(const void* start, size_t bytes);

int dot4(uint32_t a, uint32_t b, int sum);
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choice);
uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c);
uint32_t shuffle(uint32_t value, unsigned from);
void copy_async(void* shared, const void* global);
void load_matrices(uint32_t* m, const void* row);
void warp_mma(bool brain, float* d, const uint32_t* a, uint32_t b0, uint32_t b1);
void group_mma(bool brain, float* d, int columns, const uint32_t* a, const uint8_t* tile, int slice);

// A twin is the host build of one PTX module. It exports one Twin, standin_twin.
struct Kernel {
  const char* name;
  void (*call)(const void* argument);
  size_t argument_bytes;
};
struct Twin {
  const Kernel* kernels;
  size_t count;
  char *shared_begin, *shared_end;  // all of its __shared__ variables
};

}  // namespace standin
#pragma GCC visibility pop
