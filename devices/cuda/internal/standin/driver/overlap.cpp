// A kernel that starts early sees memory as it was before the kernels ahead of
// it, until it waits for them. This shows that to the first block of each.
#include <algorithm>
#include <cstring>

#include "driver.h"

namespace standin {
namespace {

constexpr size_t most_bytes = 2 << 20;  // to copy for each launch

struct Saved {
  char* start;
  std::string bytes;
};

std::vector<Saved> past, present;
long latest_step;

std::vector<Saved> save(CUcontext context) {
  std::vector<Saved> saved;
  size_t total = 0;
  for (auto& [start, a] : driver().allocations)
    if (!a.pinned && a.context == context && total + a.size <= most_bytes) saved.push_back({a.start, {a.start, a.size}}), total += a.size;
  return saved;
}

void restore(const std::vector<Saved>& saved) {
  for (const Saved& s : saved) memcpy(s.start, s.bytes.data(), s.bytes.size());
}

}  // namespace

bool rewind_memory(const Launch& launch) {
  if (driver().settings.arch < 90) return false;
  bool overlaps = launch.early && latest_step + 1 == driver().step;
  latest_step = driver().step;
  (overlaps ? present : past) = save(launch.function->module->context);
  if (overlaps) restore(past);
  return overlaps;
}

bool catch_up_memory() {
  bool untouched = std::ranges::all_of(past, [](const Saved& s) { return !memcmp(s.start, s.bytes.data(), s.bytes.size()); });
  restore(present);
  return untouched;
}

}  // namespace standin
