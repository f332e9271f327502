// One kernel that does right or wrong on request, to test the stand-in itself.
#include "probe.h"

KERNEL(probe, Args, 128, 1) {
  __shared__ uint32_t fixed[128];
  uint32_t* dynamic = reinterpret_cast<uint32_t*>(shared_memory());
  unsigned t = threadIdx.x, other = (t + 32) % blockDim.x;
  switch (p.act) {
    case count: p.data[blockIdx.x * blockDim.x + t] = t; break;
    case write_at: p.data[p.index] = 1; break;
    case read_at: p.data[0] = p.data[p.index]; break;
    case read_vector: p.data[0] = reinterpret_cast<uint4*>(p.data + p.index)->x; break;
    case write_shared: dynamic[p.index] = 1; break;
    case read_fresh_shared:
      p.data[blockIdx.x * blockDim.x + t] = fixed[t] & dynamic[t];
      fixed[t] = dynamic[t] = 0;
      break;
    case exchange:
      dynamic[t] = t;
      if (p.index) sync_block();
      p.data[t] = dynamic[other];
      break;
    case shuffle_some:
      if (t % 32 < p.index) p.data[t] = shuffle_xor(t, 5);
      break;
    case copy:
      copy_async(shared_memory() + 16 * t, reinterpret_cast<uint8_t*>(p.data));
      copy_commit();
      p.index ? copy_wait<0>() : copy_wait<1>();
      p.data[4 + t] = dynamic[4 * t];
      break;
    case change_tile: {
      float d[64] = {};
      group_mma<false>(d, {}, shared_memory(), 0);
      group_commit();
      if (p.index) dynamic[0] = 0;
      group_wait<0>();
      break;
    }
    case wait_first: case read_first: case write_first: {
      if (p.act == wait_first) wait_for_earlier_kernels();
      if (p.act == write_first) p.data[101] = 0;
      uint32_t seen = p.data[3];
      wait_for_earlier_kernels();
      p.data[100] = seen;
    }
  }
}
