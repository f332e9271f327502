// The recurrent operations. A thread keeps its part of a state in registers from row to
// row, as f32, and every row runs the same instructions on it. So no result depends on
// where a sequence was cut into runs, nor on the other rows.
#include "paging.cuh"

// What each row loads from and stores to the state: see graph.LoadPrevious.
struct Slots {
  float* state;
  int64_t slot_length;
  const int32_t *loads, *stores;
  Fault fault;
  int32_t rows, count;
};

struct Convolution {
  Slots slots;
  Heads x, weights;
  float* out;
  int32_t channels, taps;
};

struct Recurrence {
  Slots slots;
  Heads queries, keys, values, decay, beta;  // beta may be null
  float* out;
  int32_t key_size, value_size, heads, key_heads, tiled;
  int32_t parts;       // the lanes that share a column of a state: a power of two
  int32_t chunk_rows;  // in shared memory at once
};

namespace {

constexpr int load_previous = -1, load_zeros = -2, store_none = -1;

// The first row from `from` on that starts a stretch, or else `end`.
DEVICE int next_stretch(const Slots& s, int from, int end) {
  for (; from < end; from += 32) {
    const int row = from + lane_index();
    const float first = -lanes_max(row < end && s.loads[row] != load_previous ? -lane_index() : -32);
    if (first < 32) return from + int(first);
  }
  return end;
}

struct Rows {
  int first, end;
};

// The rows of the stretches that start in the y-th part of the run, for block (x, y).
DEVICE Rows own_rows(const Slots& s) {
  if (blockIdx.y == 0 && s.loads[0] == load_previous) s.fault.outside(load_previous, s.count);
  const int share = (s.rows + gridDim.y - 1) / gridDim.y, start = min(blockIdx.y * share, s.rows), end = min(start + share, s.rows);
  const int first = next_stretch(s, start, end);
  return {first, first == end ? end : next_stretch(s, end, s.rows)};
}

// A slot's state, or null for the index `none`, and after a fault.
DEVICE float* slot_at(const Slots& s, int index, int none) {
  return index == none || s.fault.outside(index, s.count) ? nullptr : s.state + index * s.slot_length;
}

constexpr int conv_threads = 64, conv_chunk = 16;

// A thread takes one channel. Its taps are the last of MostTaps.
template <int MostTaps>
DEVICE void convolve(const Convolution& p) {
  const Rows rows = own_rows(p.slots);
  const int channel = blockIdx.x * blockDim.x + threadIdx.x, unused = MostTaps - p.taps;
  if (channel >= p.channels || rows.first == rows.end) return;
  float taps[MostTaps], window[MostTaps] = {};
#pragma unroll
  for (int j = 0; j < MostTaps; j++) taps[j] = p.weights.at(channel, 0)[max(j - unused, 0)];
  float* inputs = (float*)shared_memory() + threadIdx.x;
  for (int start = rows.first; start < rows.end; start += conv_chunk) {
    float loaded[conv_chunk];  // all are under way before the first is used
#pragma unroll
    for (int i = 0; i < conv_chunk; i++) loaded[i] = p.x.at(min(start + i, rows.end - 1), 0)[channel];
#pragma unroll
    for (int i = 0; i < conv_chunk; i++) inputs[i * conv_threads] = loaded[i];
#pragma unroll 1
    for (int row = start; row < min(start + conv_chunk, rows.end); row++) {
      const int load = p.slots.loads[row], store = p.slots.stores[row];
      auto held = [&](float* slot, int j) -> float& { return slot[int64_t(j - 1 - unused) * p.channels + channel]; };
      if (load != load_previous) {
        float* from = slot_at(p.slots, load, load_zeros);
#pragma unroll
        for (int j = 1; j < MostTaps; j++) window[j] = from && j > unused ? held(from, j) : 0;
      }
      float sum = 0;
#pragma unroll
      for (int j = 0; j < MostTaps; j++) {
        window[j] = j + 1 < MostTaps ? window[j + 1] : inputs[(row - start) * conv_threads];
        if (j >= unused) sum = fmaf(taps[j], window[j], sum);
      }
      p.out[int64_t(row) * p.channels + channel] = sum;
      if (float* to = slot_at(p.slots, store, store_none)) {
#pragma unroll
        for (int j = 1; j < MostTaps; j++) {
          if (j > unused) held(to, j) = window[j];
        }
      }
    }
  }
}

// The columns of a head's state do not affect each other. A thread holds this many
// elements of one, and a warp's neighbouring lanes hold neighbouring columns.
constexpr int thread_keys = 32;

struct Step {
  float decay, beta;
  int load, store;
};

// Some rows' operands in shared memory. Keys and queries are padded with zeros.
struct Chunk {
  Step* steps;
  float *keys, *queries, *values;
  int key_pitch, columns;

  DEVICE Chunk(const Recurrence& p) : key_pitch(p.parts * thread_keys), columns(blockDim.x / p.parts) {
    steps = (Step*)shared_memory(), keys = (float*)(steps + p.chunk_rows);
    queries = keys + p.chunk_rows * key_pitch, values = queries + p.chunk_rows * key_pitch;
  }

  // Copies `count` rows of `length` floats, and pads them to a pitch that is a power of two.
  static DEVICE void copy(float* to, int pitch, const float* from, int64_t stride, int length, int count) {
    constexpr int batch = 8;
    const int shift = (float_bits(pitch) >> 23) - 127;
#pragma unroll 1
    for (int start = threadIdx.x; start < count * pitch; start += batch * blockDim.x) {
      float loaded[batch];
#pragma unroll
      for (int j = 0; j < batch; j++) {
        const int at = start + j * blockDim.x, row = at >> shift, i = at & (pitch - 1);
        loaded[j] = row < count && i < length ? from[row * stride + i] : 0;
      }
#pragma unroll
      for (int j = 0; j < batch; j++) {
        if (start + j * blockDim.x < count * pitch) to[start + j * blockDim.x] = loaded[j];
      }
    }
  }

  DEVICE void fill(const Recurrence& p, int head, int first_column, int start, int count) const {
    const int key_head = p.tiled ? head % p.key_heads : head / (p.heads / p.key_heads);
    if (int(threadIdx.x) < count) {
      const int row = start + threadIdx.x;
      steps[threadIdx.x] = {expf(p.decay.at(row, 0)[head]), p.beta.data ? p.beta.at(row, 0)[head] : 0, p.slots.loads[row], p.slots.stores[row]};
    }
    copy(keys, key_pitch, p.keys.at(start, key_head), p.keys.row_stride, p.key_size, count);
    copy(queries, key_pitch, p.queries.at(start, key_head), p.queries.row_stride, p.key_size, count);
    copy(values, columns, p.values.at(start, head) + first_column, p.values.row_stride, p.value_size - first_column, count);
  }
};

// A thread's part of a column: every parts-th run of four elements.
struct Column {
  float state[thread_keys] = {};
  int part, parts;

  DEVICE int key_index(int i) const { return (i / 4 * parts + part) * 4 + i % 4; }

  // Visits the elements among the first `keys`, with their places in a column of a slot.
  template <class Visit>
  DEVICE void visit(float* column, uint32_t stride, uint32_t keys, Visit visit) {
    pin(stride), pin(keys);  // so that the places take no registers between rows
#pragma unroll
    for (int i = 0; i < thread_keys; i++) {
      if (uint32_t(key_index(i)) < keys) visit(state[i], column[key_index(i) * stride]);
    }
  }

  DEVICE void read(const float* row, float (&to)[thread_keys]) const {
#pragma unroll
    for (int i = 0; i < thread_keys; i += 4) {
      const float4 four = *(const float4*)(row + key_index(i));
      to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
    }
  }

  DEVICE float dot(const float (&x)[thread_keys]) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < thread_keys; i++) sums[i % 4] = fmaf(state[i], x[i], sums[i % 4]);
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
#pragma unroll 1
    for (int mask = 16; mask * parts >= 32; mask /= 2) sum += shuffle_float(sum, mask);
    return sum;
  }
};

}  // namespace

KERNEL(causal_conv_4, Convolution, conv_threads, 1) { convolve<4>(p); }
KERNEL(causal_conv_16, Convolution, conv_threads, 1) { convolve<16>(p); }

// Block (x, y) takes some columns of one head.
KERNEL(linear_attention, Recurrence, 128, 3) {
  const Rows rows = own_rows(p.slots);
  const Chunk chunk(p);
  const int bands = (p.value_size + chunk.columns - 1) / chunk.columns, head = blockIdx.x / bands, first_column = blockIdx.x % bands * chunk.columns;
  const int warp_columns = 32 / p.parts, own = warp_index() * warp_columns + lane_index() % warp_columns, index = first_column + own;
  const int keys = index < p.value_size ? p.key_size : 0;
  const int64_t in_slot = int64_t(head) * p.key_size * p.value_size + index;
  Column column;
  column.part = lane_index() / warp_columns, column.parts = p.parts;
  for (int start = rows.first; start < rows.end; start += p.chunk_rows) {
    const int count = min(p.chunk_rows, rows.end - start);
    sync_block();
    chunk.fill(p, head, first_column, start, count);
    sync_block();
#pragma unroll 1
    for (int r = 0; r < count; r++) {
      const Step step = chunk.steps[r];
      if (step.load != load_previous) {
#pragma unroll
        for (float& element : column.state) element = 0;
        float* from = slot_at(p.slots, step.load, load_zeros);
        if (from) column.visit(from + in_slot, p.value_size, keys, [](float& element, float& kept) { element = kept; });
      }
      float key[thread_keys], query[thread_keys], change = chunk.values[r * chunk.columns + own];
      column.read(chunk.keys + r * chunk.key_pitch, key);
      if (p.beta.data) change = step.beta * fmaf(-step.decay, column.dot(key), change);
#pragma unroll
      for (int i = 0; i < thread_keys; i++) column.state[i] = fmaf(key[i], change, column.state[i] * step.decay);
      column.read(chunk.queries + r * chunk.key_pitch, query);
      const float result = column.dot(query);
      if (column.part == 0 && index < p.value_size) p.out[(int64_t(start + r) * p.heads + head) * p.value_size + index] = result;
      float* to = slot_at(p.slots, step.store, store_none);
      if (to) column.visit(to + in_slot, p.value_size, keys, [](float& element, float& kept) { kept = element; });
    }
  }
}
