// Uses the driver as one case says: client CASE PTX. It prints the case's answer.
#include <cuda.h>

#include <cstdio>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <thread>

#include "probe.h"

extern "C" char* standin_report();

CUcontext context;
CUfunction probe;
CUstream stream, other;
CUdeviceptr data, spare;
CUevent event;
CUgraph graph;
CUgraphExec replay;
uint32_t *pinned, pageable[256];
constexpr int words = 250;

long start(Act act, int index = 0, unsigned threads = 64, unsigned shared = 16384, unsigned blocks = 1, unsigned rows = 1) {
  Args args{reinterpret_cast<uint32_t*>(data), act, index};
  void* arguments[] = {&args};
  return cuLaunchKernel(probe, blocks, rows, 1, threads, 1, 1, shared, stream, arguments, nullptr);
}

long run(Act act, int index) { return start(act, index), cuStreamSynchronize(stream); }
long word(int i, CUstream on = stream) { return cuMemcpyDtoHAsync(pageable, data, 4 * words, on), int(pageable[i]); }

long start_early(Act act) {
  Args args{reinterpret_cast<uint32_t*>(data), act};
  void* arguments[] = {&args};
  CUlaunchAttribute early{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config{1, 1, 1, 32, 1, 1, 0, stream, &early, 1};
  return cuLaunchKernelEx(&config, probe, arguments, nullptr), cuStreamSynchronize(stream);
}

long start_packed(size_t size) {
  Args args{reinterpret_cast<uint32_t*>(data), count};
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &args, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  return cuLaunchKernel(probe, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, extra);
}

void capture() {
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  start(count);
  cuStreamEndCapture(stream, &graph);
  cuGraphInstantiateWithFlags(&replay, graph, 0);
}

long on_new_thread() {
  long result;
  std::thread([&] { result = cuMemAlloc(&spare, 4); }).join();
  return result;
}

long allow_shared(int bytes) { return cuFuncSetAttribute(probe, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes); }

#define CASE(name, ...) {#name, []() -> long { return __VA_ARGS__; }},
const std::map<std::string, std::function<long()>> cases = {
    CASE(kernel, start(count), word(63))
    CASE(fresh_memory, word(0))
    CASE(no_context, on_new_thread())
    CASE(other_context, cuCtxCreate(&context, 0, 0), cuStreamSynchronize(stream))
    CASE(destroyed_stream, cuStreamDestroy(stream), start(count))
    CASE(too_many_threads, start(count, 0, 160))
    CASE(empty_grid, start(count, 0, 64, 0, 0))
    CASE(tall_grid, start(count, 0, 64, 0, 1, 65536))
    CASE(too_much_shared, start(count, 0, 64, 48 << 10))
    CASE(allowed_shared, allow_shared(100 << 10), start(count, 0, 64, 100 << 10))
    CASE(impossible_shared, allow_shared(227 << 10))
    CASE(right_arguments, start_packed(16))
    CASE(short_arguments, start_packed(12))
    CASE(long_copy, cuMemcpyHtoDAsync(data + 4, pageable, 4 * words, stream))
    CASE(double_free, cuMemFree(data), cuMemFree(data))
    CASE(free_in_flight, start(count), cuMemFree(data), cuStreamSynchronize(stream))
    CASE(last_write, run(write_at, words - 1))
    CASE(write_past, run(write_at, words))
    CASE(write_before, run(write_at, -1))
    CASE(read_past, run(read_at, 256))
    CASE(sticky_fault, run(read_at, 256), cuMemAlloc(&spare, 4))
    CASE(misaligned_vector, run(read_vector, 2))
    CASE(shared_past, run(write_shared, 4096))
    CASE(fresh_shared, start(read_fresh_shared, 0, 64, 256, 2), word(1) & word(65))
    CASE(barrier, start(exchange, 1), word(0) + word(33))
    CASE(no_barrier, start(exchange, 0), word(0) == -1 || word(33) == -1)
    CASE(shuffle, start(shuffle_some, 32), word(34))
    CASE(divergent_shuffle, run(shuffle_some, 16))
    CASE(copy_waited, cuMemsetD32Async(data, 7, 4, stream), start(copy, 1), word(9))
    CASE(copy_not_waited, cuMemsetD32Async(data, 7, 4, stream), start(copy, 0), word(9))
    CASE(tile_kept, run(change_tile, 0))
    CASE(tile_changed, run(change_tile, 1))
    CASE(early_start, start(count), start_early(wait_first), word(100))
    CASE(early_read, start(count), start_early(read_first), word(100))
    CASE(early_write, start(count), start_early(write_first))
    CASE(early_start_without_wait, start_early(count))
    CASE(synchronised, start(count), cuMemcpyDtoHAsync(pinned, data, 16, stream), cuStreamSynchronize(stream), pinned[3])
    CASE(not_synchronised, start(count), cuMemcpyDtoHAsync(pinned, data, 16, stream), int(pinned[3]))
    CASE(staging_reused, *pinned = 1, cuMemcpyHtoDAsync(data, pinned, 4, stream), *pinned = 2, word(0))
    CASE(unordered_streams, start(count), word(3, other))
    CASE(ordered_streams, start(count), cuEventRecord(event, stream), cuStreamWaitEvent(other, event, 0), word(3, other))
    CASE(graph_captured, capture(), word(3))
    CASE(graph_replayed, capture(), cuGraphLaunch(replay, stream), word(3))
    CASE(wait_in_capture, cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), cuStreamSynchronize(stream))
    CASE(timing, cuEventElapsedTime(nullptr, event, event))
    CASE(allocate, cuMemAlloc(&spare, 1 << 20))
    CASE(allocate_twice, cuMemAlloc(&spare, 4), cuMemAlloc(&spare, 4))
    CASE(leak, puts(standin_report()), 0)
};

int main(int, char** argv) {
  std::stringstream ptx;
  ptx << std::ifstream(argv[2]).rdbuf();
  CUmodule module;
  long result;
  (result = cuInit(0)) || (result = cuCtxCreate(&context, 0, 0)) || (result = cuModuleLoadData(&module, ptx.str().c_str())) ||
      (result = cuModuleGetFunction(&probe, module, "probe")) || (result = cuMemAlloc(&data, 4 * words)) ||
      (result = cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 64, 0)) || (result = cuEventCreate(&event, 0)) ||
      (result = cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)) || (result = cuStreamCreate(&other, CU_STREAM_NON_BLOCKING)) ||
      (result = cases.at(argv[1])());
  printf("%ld", result);
}
