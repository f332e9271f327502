// Modules and launches. The PTX gives each kernel's signature and limits, and
// its twin, found by a hash of the PTX, gives the code.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <sstream>

#include "driver.h"

using namespace standin;

namespace {

constexpr unsigned default_shared_limit = 48 << 10, max_argument_bytes = 4096;

const Twin* load_twin(const char* ptx) {
  uint64_t hash = 14695981039346656037u;  // FNV-1a
  for (; *ptx; ptx++) hash = (hash ^ uint8_t(*ptx)) * 1099511628211u;
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&load_twin), &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL);  // twins call into this library
  std::string path = self.dli_fname;
  path = path.substr(0, path.rfind('/') + 1) + std::to_string(hash) + ".so";
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) refuse(CUDA_ERROR_INVALID_PTX, "this PTX has no twin: %s", dlerror());
  return static_cast<const Twin*>(dlsym(library, "standin_twin"));
}

// The first driver that reads a version of PTX: 8.4 came with 12.4, 7.8 with 11.8.
void check_version(int major, int minor) {
  if ((major + 4) * 1000 + minor * 10 > driver().settings.version) throw Failure{CUDA_ERROR_UNSUPPORTED_PTX_VERSION};
}

void check_target(int arch, char suffix) {
  if (suffix == 'a' ? arch != driver().settings.arch : arch > driver().settings.arch)
    refuse(CUDA_ERROR_INVALID_PTX, "PTX for sm_%d%.1s cannot run on sm_%ld", arch, &suffix, driver().settings.arch);
}

// Reads ".param .u64 name" or ".shared .align 8 .b8 name[40]".
size_t declared_bytes(const char* text) {
  unsigned bits = 0, count = 1;
  if (sscanf(text, ".%*s .align %*u .%*c%u", &bits) < 1) sscanf(text, ".%*s .%*c%u", &bits);
  if (const char* bracket = strchr(text, '[')) sscanf(bracket, "[%u", &count);
  return bits / 8 * count;
}

CUfunction add_function(CUmodule module, const Twin* twin, const char* name) {
  for (const Kernel* k = twin->kernels; k < twin->kernels + twin->count; k++)
    if (!strcmp(k->name, name)) return module->functions[name] = new CUfunc_st{module, twin, k, 0, 1024, 0, default_shared_limit};
  refuse(CUDA_ERROR_INVALID_PTX, "the twin has no kernel %s", name);
}

CUmodule load(const char* ptx) {
  const Twin* twin = load_twin(ptx);
  auto module = new CUmod_st{current()};
  CUfunction f = nullptr;
  bool in_signature = false;
  std::istringstream lines(ptx);
  for (std::string line; getline(lines >> std::ws, line);) {
    const char* text = line.c_str();
    char name[256], suffix = 0;
    int a, b = 1, c = 1;
    if (line[0] == '{') in_signature = false;
    if (line[0] != '.') continue;
    if (sscanf(text, ".version %d.%d", &a, &b) == 2) check_version(a, b);
    else if (sscanf(text, ".target sm_%d%c", &a, &suffix) > 0) check_target(module->arch = a, suffix);
    else if (sscanf(text, ".visible .entry %255[^(]", name) == 1) f = add_function(module, twin, name), in_signature = true;
    else if (in_signature && line.starts_with(".param")) f->argument_bytes += declared_bytes(text);
    else if (in_signature && sscanf(text, ".maxntid %d, %d, %d", &a, &b, &c) > 0) f->max_threads = a * b * c;
    else if (f && line.starts_with(".shared")) f->max_dynamic_bytes = default_shared_limit - (f->static_bytes += declared_bytes(text));
  }
  for (auto& [name, function] : module->functions)
    if (function->argument_bytes != function->kernel->argument_bytes || function->argument_bytes > max_argument_bytes)
      refuse(CUDA_ERROR_INVALID_PTX, "%s takes %zu bytes in the PTX and %zu in its source", name.c_str(), function->argument_bytes,
             function->kernel->argument_bytes);
  return create("module", module);
}

CUfunction loaded(CUfunction f) {
  if (!f) refuse(CUDA_ERROR_INVALID_HANDLE, "a null function");
  alive(f->module);
  return f;
}

const char* packed_arguments(CUfunction f, void** extra) {
  const char* buffer = nullptr;
  size_t size = 0;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<char*>(extra[1]);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
  }
  if (size != f->argument_bytes)
    refuse(CUDA_ERROR_INVALID_VALUE, "%s takes %zu bytes of arguments, and got %zu", f->kernel->name, f->argument_bytes, size);
  return buffer;
}

void check_limits(CUfunction f, Index grid, Index block, unsigned shared_bytes) {
  const char* name = f->kernel->name;
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
    refuse(CUDA_ERROR_INVALID_VALUE, "%s: a grid of %u x %u x %u", name, grid.x, grid.y, grid.z);
  double threads = double(block.x) * block.y * block.z;
  if (threads == 0 || threads > f->max_threads || block.z > 64)
    refuse(CUDA_ERROR_INVALID_VALUE, "%s: a block of %u x %u x %u, and at most %u threads", name, block.x, block.y, block.z, f->max_threads);
  if (shared_bytes > f->max_dynamic_bytes)
    refuse(CUDA_ERROR_INVALID_VALUE, "%s: %u bytes of dynamic shared memory, and at most %u", name, shared_bytes, f->max_dynamic_bytes);
}

// Only a packed buffer tells its size. Kernels take one struct, so it is also the first argument.
void launch(Launch l, CUstream stream, void** arguments, void** extra) {
  CUfunction f = loaded(l.function);
  check_limits(f, l.grid, l.block, l.shared_bytes);
  if (!arguments == !extra) refuse(CUDA_ERROR_INVALID_VALUE, "the arguments must be given in exactly one way");
  const char* value = extra ? packed_arguments(f, extra) : static_cast<char*>(arguments[0]);
  l.argument.assign(value, value + f->argument_bytes);
  enqueue(stream, [l = std::move(l)] {
    std::string name = l.function->kernel->name, why;
    driver().counts["ran:sm_" + std::to_string(l.function->module->arch) + ":" + name]++;
    if (execute(l, why)) return;
    complain(name + ": " + why);
    l.function->module->context->broken = CUDA_ERROR_ILLEGAL_ADDRESS;
  });
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* made, const void* ptx) ENTRY(live_context, { *made = load(static_cast<const char*>(ptx)); })

CUresult cuModuleUnload(CUmodule module) ENTRY(live_context, { destroy(module); })

CUresult cuModuleGetFunction(CUfunction* f, CUmodule module, const char* name) ENTRY(live_context, {
  if (!alive(module)->functions.count(name)) throw Failure{CUDA_ERROR_NOT_FOUND};
  *f = module->functions[name];
})

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value) ENTRY(live_context, {
  int room = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - loaded(f)->static_bytes;
  if (which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not emulated", which);
  if (value < 0 || value > room) refuse(CUDA_ERROR_INVALID_VALUE, "%s: %d bytes of shared memory, and at most %d", f->kernel->name, value, room);
  f->max_dynamic_bytes = value;
})

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared_bytes, CUstream stream, void** arguments, void** extra) ENTRY(live_context, {
  launch({f, {gx, gy, gz}, {bx, by, bz}, shared_bytes}, stream, arguments, extra);
})

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction f, void** arguments, void** extra) ENTRY(live_context, {
  for (unsigned i = 0; i < c->numAttrs; i++)
    if (c->attrs[i].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION || driver().settings.arch < 90)
      refuse(CUDA_ERROR_NOT_SUPPORTED, "launch attribute %d is not emulated on this GPU", c->attrs[i].id);
  bool early = c->numAttrs && c->attrs[0].value.programmaticStreamSerializationAllowed;
  launch({f, {c->gridDimX, c->gridDimY, c->gridDimZ}, {c->blockDimX, c->blockDimY, c->blockDimZ}, c->sharedMemBytes, {}, early},
         c->hStream, arguments, extra);
})
