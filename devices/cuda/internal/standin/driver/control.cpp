// The way into every entry point, and the tests' controls.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "driver.h"

namespace standin {
namespace {

const char* entry_point = "";

// Reads words such as "devices=2", "fail:cuMemAlloc=2@3" (the call after three
// more returns error 2) and "lose:cuLaunchKernel=719" (the context stays broken).
void configure(Driver& d, const char* text) {
  Settings& s = d.settings;
  std::map<std::string, long*> numbers = {{"devices", &s.devices}, {"arch", &s.arch}, {"version", &s.version},
                                          {"memory", &s.memory}, {"processors", &s.processors},
                                          {"integrated", &s.integrated}, {"old", &s.old}};
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    char name[64] = "";
    long value = 0, skip = 0;
    sscanf(word.c_str(), "%63[^=]=%ld@%ld", name, &value, &skip);
    if (numbers.count(name)) *numbers[name] = value;
    else if (word.starts_with("fail:") || word.starts_with("lose:")) d.injections[name + 5] = {skip, value, word[0] == 'l'};
    else if (word.starts_with("fuse:")) s.fuse = word.substr(5);
    else if (word == "heal") d.injections.clear();
    else complain("unknown setting " + word);
  }
}

void inject(const std::string& name) {
  auto found = driver().injections.find(name);
  if (found == driver().injections.end() || found->second.skip-- > 0) return;
  Injection injection = found->second;
  driver().injections.erase(found);
  if (injection.sticky && current()) current()->broken = CUresult(injection.code);
  throw Failure{CUresult(injection.code)};
}

}  // namespace

Driver& driver() {
  static Driver* d = [] {
    auto fresh = new Driver;
    if (const char* text = getenv("STANDIN_SETTINGS")) configure(*fresh, text);
    return fresh;
  }();
  return *d;
}

void complain(const std::string& what) { fprintf(stderr, "stand-in: %s\n", what.c_str()); }

void refuse(CUresult code, const char* format, ...) {
  char text[512];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  complain(std::string(entry_point) + ": " + text);
  throw Failure{code};
}

CUresult enter(const char* symbol, Needs needs, const Work& body) {
  Driver& d = driver();
  std::lock_guard held(d.lock);
  entry_point = symbol;
  std::string name(symbol);
  name = name.substr(0, name.find("_v"));
  d.counts[name]++;
  d.step++;
  try {
    if (needs >= init && !d.initialised) refuse(CUDA_ERROR_NOT_INITIALIZED, "called before cuInit");
    if (needs >= context && !current()) refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (needs >= context && !d.contexts.count(current())) refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was destroyed");
    bool launches = name == "cuLaunchKernelEx" || name == "cuGraphLaunch";
    if (launches && !d.settings.fuse.empty() && remove(d.settings.fuse.c_str()) == 0) d.poisoned = true;
    if (d.poisoned && (needs >= live_context || name == "cuCtxCreate")) return CUDA_ERROR_LAUNCH_FAILED;
    if (needs >= live_context && current()->broken) return current()->broken;
    inject(name);
    body();
    return needs >= live_context ? current()->broken : CUDA_SUCCESS;
  } catch (Failure failure) {
    return failure.code;
  }
}

}  // namespace standin

using namespace standin;

extern "C" void standin_configure(const char* text) {
  std::lock_guard held(driver().lock);
  configure(driver(), text);
}

// Returns lines of "name count". The caller frees it.
extern "C" char* standin_report() {
  Driver& d = driver();
  std::lock_guard held(d.lock);
  auto counts = d.counts;
  for (auto& [handle, kind] : d.handles) counts[std::string("live:") + kind]++;
  for (auto& [start, a] : d.allocations) counts[a.pinned ? "live:pinned_bytes" : "live:device_bytes"] += a.size;
  counts["live:context"] = d.contexts.size();
  counts["injections"] = d.injections.size();
  std::string text;
  for (auto& [name, count] : counts) text += name + " " + std::to_string(count) + "\n";
  return strdup(text.c_str());
}
