// The GPU: blocks run one at a time, and each thread is a fiber. A warp runs as
// far ahead of the others as its barriers let it, and the order of warps and of
// blocks keeps changing, so that code which relies on either fails.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <utility>

#include "driver.h"

// Saves the callee's registers and stack pointer, and resumes another stack.
extern "C" __attribute__((visibility("hidden"))) void standin_switch(void** save, void* resume);
asm(R"(
  .pushsection .text
standin_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace standin {

Position here;

namespace {

constexpr size_t stack_bytes = 128 << 10, window_bytes = 256 << 10;
constexpr uint32_t dynamic_base = 1024, static_base = 1 << 19;  // in the shared window

struct Pending {
  std::vector<Deferred> work;
  std::vector<size_t> group_ends;
};

struct Thread {
  void* stack;
  Index index;
  Pending queues[queue_count];
};

struct Warp {
  unsigned ready, meeting, at_barrier, held;  // sets of lanes
  Resolve resolve;
  void* brought[32];
};

Thread threads[1024];
Warp warps[32];
unsigned warp_count, alive_count, arrived_count, turn;
const Launch* running;
bool overlapping, waited;  // with, and for, earlier kernels
void* host_stack;
std::string failure;
thread_local __attribute__((tls_model("initial-exec"))) bool in_kernel;

char* reserve(size_t size) {
  return static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

Thread& self() { return threads[here.warp * 32 + here.lane]; }

// Switches to a ready thread, of this warp if there is one.
void schedule(void** save) {
  for (unsigned distance = 0; distance < warp_count; distance++) {
    unsigned w = distance ? (here.warp + (turn & 1 ? distance : warp_count - distance)) % warp_count : here.warp;
    unsigned ready = warps[w].ready;
    if (!ready) continue;
    here.warp = w;
    here.lane = turn & 2 ? 31 - __builtin_clz(ready) : __builtin_ctz(ready);
    warps[w].ready &= ~(1u << here.lane);
    here.thread = self().index;
    if (save != &self().stack) standin_switch(save, self().stack);
    return;
  }
  if (std::exchange(overlapping, false)) {
    if (!catch_up_memory()) fault("a write before the wait for earlier kernels");
    for (unsigned w = 0; w < warp_count; w++) warps[w].ready = warps[w].held;
    return schedule(save);
  }
  if (alive_count) fault("a deadlock: a warp operation waits for a lane that has exited or is at a barrier");
  standin_switch(save, host_stack);
}

void try_barrier() {
  if (arrived_count < alive_count) return;
  for (unsigned w = 0; w < warp_count; w++) warps[w].ready |= std::exchange(warps[w].at_barrier, 0);
  arrived_count = 0;
}

void thread_main() {
  running->function->kernel->call(running->argument.data());
  if (!self().queues[products].work.empty()) fault("a thread exits with a wgmma in flight");
  alive_count--;
  try_barrier();
  schedule(&self().stack);
}

void run_block() {
  static char* const stacks = reserve(1024 * stack_bytes);
  Index size = here.block_size;
  alive_count = size.x * size.y * size.z;
  warp_count = (alive_count + 31) / 32;
  for (unsigned w = 0; w < warp_count; w++) warps[w] = {~0u >> (32 - std::min(32u, alive_count - 32 * w))};
  for (unsigned i = 0; i < alive_count; i++) {
    Thread& t = threads[i];
    // Staggered, so that the stacks do not fight over the same lines of cache.
    auto top = reinterpret_cast<void**>(stacks + (i + 1) * stack_bytes - i % 61 * 320);
    top[-2] = reinterpret_cast<void*>(thread_main);
    t.stack = top - 8;
    t.index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    for (Pending& q : t.queues) q.work.clear(), q.group_ends.clear();
  }
  arrived_count = 0;
  here.warp = ++turn & 1 ? 0 : warp_count - 1;
  schedule(&host_stack);
}

[[noreturn]] void bad_access(void* address, void* code) {
  Dl_info in{};
  dladdr(code, &in);
  fault("an access to %p, outside any allocation (addr2line -ie %s %#lx)", address, in.dli_fname,
        static_cast<char*>(code) - static_cast<char*>(in.dli_fbase));
}

struct sigaction earlier[NSIG];

// Makes a thread that faults in a kernel call bad_access. Other faults go to the
// handler that was there, which is Go's.
void on_signal(int number, siginfo_t* info, void* state) {
  if (!in_kernel) {
    if (earlier[number].sa_flags & SA_SIGINFO) return earlier[number].sa_sigaction(number, info, state);
    sigaction(number, &earlier[number], nullptr);
    return;
  }
  greg_t* registers = static_cast<ucontext_t*>(state)->uc_mcontext.gregs;
  registers[REG_RDI] = greg_t(info->si_addr);
  registers[REG_RSI] = registers[REG_RIP];
  registers[REG_RSP] = ((registers[REG_RSP] - 256) & -16) - 8;
  registers[REG_RIP] = greg_t(bad_access);
}

// Returns the end of the space for dynamic shared memory, where a moat starts.
char* set_up() {
  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigfillset(&action.sa_mask);
  for (int number : {SIGSEGV, SIGBUS, SIGFPE}) sigaction(number, &action, &earlier[number]);
  char* end = reserve(2 * window_bytes) + window_bytes;
  mprotect(end, window_bytes, PROT_NONE);
  return end;
}

}  // namespace

bool execute(const Launch& launch, std::string& why) {
  static char* const window_end = set_up();
  static unsigned launches;
  running = &launch;
  Index grid = launch.grid;
  here = {{}, {}, launch.block, grid, 0, 0, window_end - (launch.shared_bytes + 15) / 16 * 16, launch.shared_bytes};
  char *shared = launch.function->twin->shared_begin, *shared_end = launch.function->twin->shared_end;
  bool backwards = launches++ % 3 == 1;
  failure.clear();
  overlapping = rewind_memory(launch);
  waited = false;
  in_kernel = true;
  for (size_t i = 0, count = size_t(grid.x) * grid.y * grid.z; i < count && failure.empty(); i++) {
    size_t b = backwards ? count - 1 - i : i;
    here.block = {unsigned(b % grid.x), unsigned(b / grid.x % grid.y), unsigned(b / grid.x / grid.y)};
    memset(here.dynamic_shared, 0xff, here.dynamic_bytes);
    memset(shared, 0xff, shared_end - shared);
    run_block();
  }
  in_kernel = false;
  if (failure.empty() && launch.early && !waited) failure = "it may start early, and never waits for earlier kernels";
  why = failure;
  return why.empty();
}

void fault(const char* format, ...) {
  char text[1024];
  va_list values;
  va_start(values, format);
  int length = std::min(vsnprintf(text, 900, format, values), 899);
  va_end(values);
  snprintf(text + length, sizeof text - length, ", in thread (%u, %u, %u) of block (%u, %u, %u)", here.thread.x,
           here.thread.y, here.thread.z, here.block.x, here.block.y, here.block.z);
  failure = text;
  standin_switch(&self().stack, host_stack);
  __builtin_unreachable();
}

void meet_warp(void* mine, Resolve resolve) {
  Warp& warp = warps[here.warp];
  if (warp.meeting && warp.resolve != resolve) fault("the lanes of a warp meet in different operations");
  warp.resolve = resolve;
  warp.brought[here.lane] = mine;
  if ((warp.meeting |= 1u << here.lane) == ~0u) {
    if (resolve) resolve(warp.brought);
    warp.ready = std::exchange(warp.meeting, 0);
  }
  schedule(&self().stack);
}

void meet_block() {
  warps[here.warp].at_barrier |= 1u << here.lane;
  arrived_count++;
  try_barrier();
  schedule(&self().stack);
}

void wait_for_earlier_kernels() {
  waited = true;
  if (!overlapping) return;
  warps[here.warp].held |= 1u << here.lane;
  schedule(&self().stack);
}

void defer(Queue queue, const Deferred& work) { self().queues[queue].work.push_back(work); }

void commit(Queue queue) {
  Pending& q = self().queues[queue];
  q.group_ends.push_back(q.work.size());
}

void wait_until(Queue queue, size_t groups_left) {
  Pending& q = self().queues[queue];
  if (q.group_ends.size() <= groups_left) return;
  size_t due = q.group_ends[q.group_ends.size() - groups_left - 1];
  for (size_t i = 0; i < due; i++) q.work[i].run(q.work[i]);
  q.work.erase(q.work.begin(), q.work.begin() + due);
  q.group_ends.erase(q.group_ends.begin(), q.group_ends.end() - groups_left);
  for (size_t& end : q.group_ends) end -= due;
}

uint32_t shared_offset(const void* start, size_t bytes) {
  const Twin* twin = running->function->twin;
  auto at = static_cast<const char*>(start);
  if (at >= here.dynamic_shared && at + bytes <= here.dynamic_shared + here.dynamic_bytes) return dynamic_base + (at - here.dynamic_shared);
  if (at < twin->shared_begin || at + bytes > twin->shared_end) fault("%zu bytes at %p are not in shared memory", bytes, start);
  return static_base + (at - twin->shared_begin) + uintptr_t(twin->shared_begin) % page;
}

}  // namespace standin

// Twins are compiled with -fsanitize=alignment, which calls this.
struct Source {
  const char* file;
  uint32_t line;
};
extern "C" void __ubsan_handle_type_mismatch_v1(const Source* source, void* address) {
  standin::fault("a misaligned access to %p at %s:%u", address, source->file, source->line);
}
