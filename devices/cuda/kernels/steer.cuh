// Steering takes two launches: the masks, and then the edits that they allow.
#pragma once

struct Steering {
  Operation op;  // a is the logits, b the masks, limit their number, and c each row's mask
  View places, changes;
  int64_t edits, start;
};

namespace {

DEVICE bool allowed(const Steering& p, int64_t row, int64_t i) {
  const int mask = ((const int32_t*)p.op.c.data)[row];
  if (mask == -1 || p.op.fault.outside(mask, p.op.limit)) return true;
  return ((const uint32_t*)(p.op.b.data + mask * p.op.b.strides[1]))[(p.start + i) / 32] >> i % 32 & 1;
}

}  // namespace

KERNEL(mask_logits, Steering, 256, 1) {
  for_each_element(p.op, [&](Row row, int64_t i) { row.at(p.op.out, i) = allowed(p, row.i1, i) ? row.at(p.op.a, i) : -INFINITY; });
}

KERNEL(edit_logits, Steering, 256, 1) {
  for (int64_t edit = blockIdx.x * blockDim.x + threadIdx.x; edit < p.edits; edit += gridDim.x * blockDim.x) {
    const int32_t* place = (const int32_t*)(p.places.data + edit * p.places.strides[1]);
    const float* change = (const float*)(p.changes.data + edit * p.changes.strides[1]);
    const int64_t i = place[0] - p.start, r = place[1];
    if (i < 0 || i >= p.op.extents[0] || r < 0 || r >= p.op.extents[1] || !allowed(p, r, i)) continue;
    const Row row(p.op, r);
    const float logit = row.at(p.op.a, i);
    row.at(p.op.out, i) = (logit > 0 ? logit / change[0] : exact_product(logit, change[0])) + change[1];
  }
}
