// Devices and contexts.
#include <cstdio>

#include "driver.h"

using namespace standin;

namespace {

thread_local std::vector<CUcontext> stack;

CUcontext new_context(CUdevice device) {
  check_device(device);
  auto made = new CUctx_st{device};
  made->streams.push_back(new CUstream_st{made, true});
  driver().contexts.insert(made);
  return made;
}

CUcontext known(CUcontext c) {
  if (!driver().contexts.count(c)) refuse(CUDA_ERROR_INVALID_CONTEXT, "a context that is null or was destroyed");
  return c;
}

// All handles start with their context.
void end_context(CUcontext c) {
  std::erase_if(driver().handles, [&](auto& entry) { return *static_cast<CUcontext*>(entry.first) == c; });
  release_memory(c);
  driver().contexts.erase(c);
}

int shared_per_processor() {
  switch (driver().settings.arch) {
    case 75: return 64 << 10;
    case 80: return 164 << 10;
    case 90: case 100: return 228 << 10;
    default: return 100 << 10;
  }
}

CUresult describe(CUresult code, const char** text) {
#define NAMED(code) {code, #code}
  static const std::map<CUresult, const char*> names = {
      NAMED(CUDA_SUCCESS), NAMED(CUDA_ERROR_INVALID_VALUE), NAMED(CUDA_ERROR_OUT_OF_MEMORY), NAMED(CUDA_ERROR_NO_DEVICE),
      NAMED(CUDA_ERROR_INVALID_CONTEXT), NAMED(CUDA_ERROR_INVALID_HANDLE), NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
      NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES), NAMED(CUDA_ERROR_LAUNCH_FAILED), NAMED(CUDA_ERROR_UNSUPPORTED_PTX_VERSION)};
  auto found = names.find(code);
  *text = found == names.end() ? "CUDA_ERROR_UNKNOWN" : found->second;
  return CUDA_SUCCESS;
}

}  // namespace

CUcontext standin::current() { return stack.empty() ? nullptr : stack.back(); }

void standin::check_device(CUdevice device) {
  if (device < 0 || device >= driver().settings.devices) throw Failure{CUDA_ERROR_INVALID_DEVICE};
}

int standin::attribute(CUdevice_attribute which) {
  const Settings& s = driver().settings;
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return s.arch / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return s.arch % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return s.processors;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return s.integrated;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return s.arch == 75 ? 1024 : s.arch % 10 ? 1536 : 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return shared_per_processor();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return shared_per_processor() - (s.arch >= 80 ? 1024 : 0);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 4 << 20;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY: return 1;
    default: refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not emulated", which);
  }
}

CUresult cuGetErrorName(CUresult code, const char** text) { return describe(code, text); }
CUresult cuGetErrorString(CUresult code, const char** text) { return describe(code, text); }

CUresult cuInit(unsigned flags) ENTRY(nothing, {
  if (flags) refuse(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
  if (driver().settings.devices == 0) throw Failure{CUDA_ERROR_NO_DEVICE};
  driver().initialised = true;
})

CUresult cuDriverGetVersion(int* version) ENTRY(nothing, { *version = driver().settings.version; })
CUresult cuDeviceGetCount(int* count) ENTRY(init, { *count = driver().settings.devices; })
CUresult cuDeviceGet(CUdevice* device, int index) ENTRY(init, { check_device(*device = index); })

CUresult cuDeviceGetName(char* name, int size, CUdevice device) ENTRY(init, {
  check_device(device);
  snprintf(name, size, "stand-in");
})

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) ENTRY(init, {
  check_device(device);
  *bytes = driver().settings.memory;
})

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) ENTRY(init, {
  check_device(device);
  *value = attribute(which);
  if (device < driver().settings.old && which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 6;
  if (device < driver().settings.old && which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = 1;
})

CUresult cuCtxCreate(CUcontext* made, unsigned, CUdevice device) ENTRY(init, { stack.push_back(*made = new_context(device)); })

CUresult cuCtxDestroy(CUcontext c) ENTRY(init, {
  end_context(known(c));
  if (current() == c) stack.pop_back();
})

CUresult cuCtxGetCurrent(CUcontext* c) ENTRY(init, { *c = current(); })
CUresult cuCtxPushCurrent(CUcontext c) ENTRY(init, { stack.push_back(known(c)); })

CUresult cuCtxPopCurrent(CUcontext* c) ENTRY(context, {
  if (c) *c = current();
  stack.pop_back();
})

CUresult cuCtxSetCurrent(CUcontext c) ENTRY(init, {
  if (c) known(c);
  if (!stack.empty()) stack.pop_back();
  if (c) stack.push_back(c);
})

CUresult cuCtxSynchronize() ENTRY(live_context, { finish_all(current()); })
