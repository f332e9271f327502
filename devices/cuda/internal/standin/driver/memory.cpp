// Allocations and copies. An allocation lies between pages that fault, and its
// addresses are never used again.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "driver.h"

using namespace standin;

namespace {

constexpr size_t alignment = 256, moat = 1 << 20;
constexpr char garbage = '\xfe';  // around allocations; a huge number in every float type

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }
char* first_page(const Allocation& a) { return a.start - uintptr_t(a.start) % page; }
char* end_of_pages(const Allocation& a) { return a.start + round_up(a.size, alignment); }

size_t free_bytes() {
  size_t used = 0, total = driver().settings.memory;
  for (auto& [start, a] : driver().allocations)
    if (!a.pinned && a.context->device == current()->device) used += a.size;
  return total - std::min(used, total);
}

char* allocate(size_t size, bool pinned) {
  if (size == 0) refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
  if (!pinned && size > free_bytes()) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  size_t span = round_up(size, page);
  void* region = mmap(nullptr, span + 2 * moat, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  char* pages = static_cast<char*>(region) + moat;
  if (region == MAP_FAILED || mprotect(pages, span, PROT_READ | PROT_WRITE)) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  char* start = pages + span - round_up(size, alignment);
  memset(pages, garbage, span);
  memset(start, 0xff, size);
  driver().allocations[uintptr_t(start)] = {start, size, current(), pinned};
  return start;
}

void check_around(const Allocation& a) {
  for (auto [from, to] : {std::pair{first_page(a), a.start}, {a.start + a.size, end_of_pages(a)}}) {
    if (from == to || (*from == garbage && memcmp(from, from + 1, to - from - 1) == 0)) continue;
    complain("a write just outside an allocation of " + std::to_string(a.size) + " bytes");
    memset(from, garbage, to - from);
    a.context->broken = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
}

void unmap(const Allocation& a) {
  check_around(a);
  mmap(first_page(a), end_of_pages(a) - first_page(a), PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// The driver may or may not wait for work in flight here, so the stand-in does not.
void release(uintptr_t start, bool pinned) {
  auto found = driver().allocations.find(start);
  if (found == driver().allocations.end() || found->second.pinned != pinned)
    refuse(CUDA_ERROR_INVALID_VALUE, "%#lx is not the start of an allocation of this kind", start);
  unmap(found->second);
  driver().allocations.erase(found);
}

char* on_device(CUdeviceptr address, size_t size) {
  auto start = reinterpret_cast<char*>(address);
  if (!find_allocation(start, size)) refuse(CUDA_ERROR_INVALID_VALUE, "%zu bytes at %p leave their allocation", size, start);
  return start;
}

bool is_pinned(const void* host, size_t size) {
  const Allocation* a = find_allocation(host, 1);
  if (a && !a->pinned) refuse(CUDA_ERROR_INVALID_VALUE, "device memory was given as host memory");
  if (a) on_device(CUdeviceptr(host), size);
  return a;
}

bool still_there(const void* start, size_t size) {
  if (find_allocation(start, size)) return true;
  complain("memory was freed before a copy that uses it was known to be done");
  current()->broken = CUDA_ERROR_ILLEGAL_ADDRESS;
  return false;
}

void copy_later(CUstream stream, void* to, const void* from, size_t size) {
  enqueue(stream, [=] {
    if (still_there(to, size) && still_there(from, size)) memmove(to, from, size);
  });
}

void refuse_capture(CUstream stream) {
  if (!resolve(stream)->capture) return;
  resolve(stream)->capture->invalid = true;
  refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a copy of pageable memory cannot be captured");
}

// A copy from pageable memory returns once it is staged, which is before it is done.
void upload(CUdeviceptr address, const void* host, size_t size, CUstream stream, bool wait) {
  if (size == 0) return;
  char* to = on_device(address, size);
  if (is_pinned(host, size)) {
    copy_later(stream, to, host, size);
    if (wait) finish(stream);
    return;
  }
  refuse_capture(stream);
  enqueue(stream, [=, staged = std::string(static_cast<const char*>(host), size)] {
    if (still_there(to, size)) memcpy(to, staged.data(), size);
  });
}

void download(void* host, CUdeviceptr address, size_t size, CUstream stream, bool wait) {
  if (size == 0) return;
  char* from = on_device(address, size);
  if (is_pinned(host, size) && !wait) return copy_later(stream, host, from, size);
  refuse_capture(stream);
  enqueue(stream, [=] { memcpy(host, from, size); });
  finish(stream);
}

void copy_within(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  if (to < from + size && from < to + size) refuse(CUDA_ERROR_INVALID_VALUE, "the ranges of a copy overlap");
  if (size) copy_later(stream, on_device(to, size), on_device(from, size), size);
}

template <class T>
void fill(CUdeviceptr address, T value, size_t count, CUstream stream) {
  if (count == 0) return;
  if (address % sizeof(T)) refuse(CUDA_ERROR_INVALID_VALUE, "the address is not aligned");
  auto to = reinterpret_cast<T*>(on_device(address, count * sizeof(T)));
  enqueue(stream, [=] {
    if (still_there(to, count * sizeof(T))) std::fill_n(to, count, value);
  });
}

}  // namespace

const Allocation* standin::find_allocation(const void* start, size_t size) {
  auto next = driver().allocations.upper_bound(uintptr_t(start));
  if (next == driver().allocations.begin()) return nullptr;
  const Allocation& a = std::prev(next)->second;
  size_t offset = static_cast<const char*>(start) - a.start;
  return offset <= a.size && size <= a.size - offset && a.context == current() ? &a : nullptr;
}

void standin::check_slack(CUcontext c) {
  for (auto& [start, a] : driver().allocations)
    if (a.context == c) check_around(a);
}

void standin::release_memory(CUcontext c) {
  std::erase_if(driver().allocations, [&](auto& entry) { return entry.second.context == c && (unmap(entry.second), true); });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) ENTRY(live_context, {
  *free = free_bytes();
  *total = driver().settings.memory;
})

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) ENTRY(live_context, { *address = CUdeviceptr(allocate(size, false)); })
CUresult cuMemFree(CUdeviceptr address) ENTRY(live_context, { release(address, false); })
CUresult cuMemAllocHost(void** host, size_t size) ENTRY(live_context, { *host = allocate(size, true); })
CUresult cuMemHostAlloc(void** host, size_t size, unsigned) ENTRY(live_context, { *host = allocate(size, true); })
CUresult cuMemFreeHost(void* host) ENTRY(live_context, { release(uintptr_t(host), true); })

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) ENTRY(live_context, {
  if (!is_pinned(host, 1)) refuse(CUDA_ERROR_INVALID_VALUE, "the memory is not pinned");
  *address = CUdeviceptr(host);
})

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) ENTRY(live_context, { upload(to, from, size, nullptr, true); })
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) ENTRY(live_context, { download(to, from, size, nullptr, true); })
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) ENTRY(live_context, { copy_within(to, from, size, nullptr); })
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) ENTRY(live_context, { fill(to, value, count, nullptr); })
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) ENTRY(live_context, { fill(to, value, count, nullptr); })

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream s) ENTRY(live_context, { upload(to, from, size, s, false); })
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream s) ENTRY(live_context, { download(to, from, size, s, false); })
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) ENTRY(live_context, { copy_within(to, from, size, s); })
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream s) ENTRY(live_context, { fill(to, value, count, s); })
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream s) ENTRY(live_context, { fill(to, value, count, s); })
