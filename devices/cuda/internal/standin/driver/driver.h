// The state of the emulated driver. One lock guards all of it.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "../twin/machine.h"

namespace standin {

constexpr size_t page = 4096;

// Thrown inside the driver, and returned from its entry points.
struct Failure {
  CUresult code;
};

// Prints a misuse of the driver, which fails the test, and throws.
[[noreturn]] void refuse(CUresult code, const char* format, ...) __attribute__((format(printf, 2, 3)));
void complain(const std::string& what);

struct Settings {
  long devices = 1, arch = 90, version = 12040, memory = 1l << 30, processors = 4, integrated = 0;
  long old = 0;  // the first so many devices have compute capability 6.1
  std::string fuse;  // a file whose presence poisons the process at its next launch
};

struct Injection {
  long skip, code;
  bool sticky;
};

struct Allocation {
  char* start;
  size_t size;
  CUcontext context;
  bool pinned;
};

using Work = std::function<void()>;

struct Launch {
  CUfunction function;
  Index grid, block;
  unsigned shared_bytes;
  std::vector<char> argument;
  bool early;  // it may start before the kernel ahead of it ends
};

struct Driver {
  std::mutex lock;
  Settings settings;
  bool initialised = false;
  bool poisoned = false;  // no context works, and none can be made
  long step = 0;  // counts calls and pieces of work
  std::map<std::string, Injection> injections;  // by entry point
  std::map<std::string, long> counts;           // of calls, and of launches by kernel
  std::map<uintptr_t, Allocation> allocations;
  std::map<void*, const char*> handles;  // those alive, and their kinds
  std::set<CUcontext> contexts;
};
Driver& driver();

// What an entry point needs before it may be called.
enum Needs { nothing, init, context, live_context };
CUresult enter(const char* name, Needs needs, const Work& body);
#define ENTRY(needs, ...) { return standin::enter(__func__, standin::needs, [&] __VA_ARGS__); }

CUcontext current();
void check_device(CUdevice device);
int attribute(CUdevice_attribute which);

template <class T>
T* create(const char* kind, T* object) {
  driver().handles[object] = kind;
  return object;
}

// Objects are never deleted, so that a stale handle is always recognised.
template <class T>
T* alive(T* handle) {
  if (!driver().handles.count(handle)) refuse(CUDA_ERROR_INVALID_HANDLE, "a handle that is null or was destroyed");
  if (handle->context != current()) refuse(CUDA_ERROR_INVALID_HANDLE, "a handle of another context");
  return handle;
}

template <class T>
void destroy(T* handle) { driver().handles.erase(alive(handle)); }

// Memory.
const Allocation* find_allocation(const void* start, size_t size);
void check_slack(CUcontext context);
void release_memory(CUcontext context);

// Streams. Work is done as late as the documentation allows.
CUstream resolve(CUstream stream);
void enqueue(CUstream stream, Work work);
void finish(CUstream stream);
void finish_all(CUcontext context);

// Kernels. execute returns false, and says why, if the kernel faults.
bool execute(const Launch& launch, std::string& why);
// rewind_memory reports whether the launch overlaps earlier ones. If so
// catch_up_memory must follow, and reports whether nothing was written meanwhile.
bool rewind_memory(const Launch& launch);
bool catch_up_memory();

}  // namespace standin

struct CUctx_st {
  CUdevice device;
  CUresult broken = CUDA_SUCCESS;  // sticky, as after a fault
  std::vector<CUstream> streams;   // the first is the legacy default stream
};

struct CUstream_st {
  CUcontext context;
  bool blocking;
  std::deque<standin::Work> pending;
  size_t issued = 0, done = 0;
  CUgraph capture = nullptr;
};

struct CUevent_st {
  CUcontext context;
  CUstream stream = nullptr;
  size_t after = 0;  // the work issued to the stream before it
};

struct CUgraph_st {
  CUcontext context;
  std::vector<standin::Work> work;
  bool invalid = false;
};

struct CUgraphExec_st {
  CUcontext context;
  std::vector<standin::Work> work;
};

struct CUmod_st {
  CUcontext context;
  std::map<std::string, CUfunction> functions;
  int arch;
};

struct CUfunc_st {
  CUmodule module;
  const standin::Twin* twin;
  const standin::Kernel* kernel;
  size_t argument_bytes;  // as the PTX declares
  unsigned max_threads, static_bytes, max_dynamic_bytes;
};
