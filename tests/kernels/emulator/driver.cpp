// A stand-in for libcuda that runs kernels on the CPU, each CUDA thread as a coroutine.
// A warp runs as far ahead as the barriers allow, and memory starts as NaN, so a missing barrier shows.
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <numeric>

#include "ptx.cuh"

namespace {

struct Fiber;
struct Barrier {
  int arrivals = 0, phase = 0;
  std::vector<Fiber *> waiting;
};
struct Warp {
  Barrier barrier;
  Offer offers[2][32];
};
struct Block {
  Barrier barrier;
  bool votes[2] = {};
  std::vector<Warp> warps;
  std::vector<char> shared;
  Barrier numbered[16], sleepers;
};
struct Fiber : Thread {
  Block *block;
  jmp_buf place;
  bool started, finished;
  int cluster_phase;
};

constexpr int STACK_BYTES = 1 << 16;
std::vector<Block> blocks;  // of the running cluster
std::vector<Fiber *> runnable;
Barrier cluster_barrier;
jmp_buf scheduler;
std::function<void()> kernel;
const char *failure;
bool overlaps;

Fiber &self() { return *static_cast<Fiber *>(running); }

int arrive(Barrier &barrier, int count) {
  int phase = barrier.phase;
  if (++barrier.arrivals == count) {
    barrier.arrivals = 0;
    barrier.phase++;
    runnable.insert(runnable.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
  }
  return phase;
}

void wait(Barrier &barrier, int phase) {
  if (barrier.phase != phase) return;
  barrier.waiting.push_back(&self());
  if (!_setjmp(self().place)) _longjmp(scheduler, 1);
}

void thread_main() {
  kernel();
  if (!running->copies.empty()) fault("a thread ended with copies under way");
  if (overlaps && !running->has_waited) fault("a kernel that starts early did not wait for the one before");
  self().finished = true;
  _longjmp(scheduler, 1);
}

void resume(Fiber *fiber, char *stack) {
  running = fiber;
  if (_setjmp(scheduler)) return;
  if (fiber->started) _longjmp(fiber->place, 1);
  fiber->started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, STACK_BYTES};
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

void run_cluster(unsigned first, unsigned count, unsigned grid, unsigned threads, unsigned shared_bytes) {
  static std::unique_ptr<char[]> stacks(new char[16 * 256 * STACK_BYTES]);
  blocks.assign(count, {{}, {}, std::vector<Warp>(threads / 32), std::vector<char>(shared_bytes + 4096, -1)});
  cluster_barrier = {};
  std::vector<Fiber> fibers(count * threads);
  for (unsigned i = 0; i < fibers.size(); i++) {
    Block *block = fibers[i].block = &blocks[i / threads];
    static_cast<Thread &>(fibers[i]) = {{i % threads}, {first + i / threads}, {threads}, {grid}, block->shared.data()};
    runnable.push_back(&fibers[i]);
  }
  while (!runnable.empty()) {
    Fiber *fiber = runnable.back();
    runnable.pop_back();
    resume(fiber, &stacks[(fiber - fibers.data()) * STACK_BYTES]);
  }
  for (Fiber &fiber : fibers)
    if (!fiber.finished) fault("a barrier was never released");
  for (Block &block : blocks)
    for (size_t i = shared_bytes; i < block.shared.size(); i++)
      if (block.shared[i] != char(-1)) fault("a write past the end of shared memory");
}

}  // namespace

Thread *running;

void fault(const char *what) { failure = failure ? failure : what; }

const Offer *exchange(const void *offer, int bytes) {
  Warp &warp = self().block->warps[running->thread_index.x / 32];
  Offer *offers = warp.offers[warp.barrier.phase % 2];
  memcpy(&offers[running->thread_index.x % 32], offer, bytes);
  wait(warp.barrier, arrive(warp.barrier, 32));
  return offers;
}

bool block_barrier(bool vote) {
  Block &block = *self().block;
  bool &votes = block.votes[block.barrier.phase % 2];
  votes = vote || (block.barrier.arrivals && votes);
  wait(block.barrier, arrive(block.barrier, running->block_size.x));
  return votes;
}

void numbered_barrier(int number, int count, bool waits) {
  Barrier &barrier = self().block->numbered[number];
  int phase = arrive(barrier, count);
  if (waits) wait(barrier, phase);
}

void sleep_until_woken() { wait(self().block->sleepers, self().block->sleepers.phase); }
void wake_sleepers() { arrive(self().block->sleepers, 1); }

void cluster_arrive() { self().cluster_phase = arrive(cluster_barrier, blocks.size() * running->block_size.x); }
void cluster_wait() { wait(cluster_barrier, self().cluster_phase); }
char *shared_memory_of(int rank) { return blocks.at(rank).shared.data(); }

extern "C" {

// The tests set the first four, and read the rest.
int architecture = 90, multiprocessors = 6, shared_bytes = 227 << 10, capturing;
int launches, gemms, memsets, memcpys, attend_blocks, attend_threads;
long long copied_bytes;

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  struct Attribute {
    int id;
    alignas(8) unsigned value[16];
  } *attributes;
  unsigned attribute_count;
};

int cuGetErrorString(int, const char **text) { return *text = failure, 0; }
int cuKernelSetAttribute(int, int, void *, int) { return 0; }
int cuStreamIsCapturing(void *, int *status) { return *status = capturing, 0; }
int cuMemsetD32Async(void *to, unsigned, size_t count, void *) { return memsets++, memset(to, 0, 4 * count), 0; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes, void *) { return memcpys++, memcpy(to, from, bytes), 0; }
int cuLibraryGetKernel(void **found, void *library, const char *name) { return !(*found = dlsym(library, name)); }

// A "cubin" here is the path of a shared library.
int cuLibraryLoadData(void **library, const char *path) { return !(*library = dlopen(path, RTLD_NOW)); }

int cuTensorMapEncodeTiled(PanelMap *map, int, unsigned, const char *data, const uint64_t *sizes,
                           const uint64_t *strides, const unsigned *panel, const unsigned *, int, int swizzle) {
  *map = {data, {sizes[0], sizes[1], sizes[2]}, {strides[0], strides[1]}, panel[1], panel[0] / 8};
  bool fits = sizes[0] && sizes[1] && sizes[2] && panel[1] <= 256 && (size_t(data) | strides[0] | strides[1]) % 16 == 0;
  return failure = "a tensor map that the driver refuses", !fits || 2 * panel[0] != 16u << swizzle;
}

int cuDeviceGetAttribute(int *value, int which, int) {
  *value = which == 16   ? multiprocessors
           : which == 75 ? architecture / 10
           : which == 76 ? architecture % 10
                         : shared_bytes;
  return 0;
}

// Only as the launcher calls it: the first operand is transposed, and all are float16 (2) or bfloat16.
int cublasGemmEx(void *, int, int, int m, int n, int k, const float *, const unsigned short *a, int type, int,
                 const unsigned short *b, int, int, const float *, unsigned short *c) {
  auto widen = [&](unsigned short bits) { return type == 2 ? widen_float16(bits) : __uint_as_float(bits << 16); };
  std::vector<float> left(size_t(m) * k), right(size_t(n) * k);
  std::transform(a, a + left.size(), left.begin(), widen);
  std::transform(b, b + right.size(), right.begin(), widen);
  for (size_t j = 0; j < n; j++)
    for (size_t i = 0; i < m; i++) {
      float sum = std::inner_product(&left[i * k], &left[i * k] + k, &right[j * k], 0.f);
      c[j * m + i] = type == 2 ? pack_float16(sum, 0) : pack_bfloat16(sum, 0);
    }
  return gemms++, 0;
}

int cuLaunchKernelEx(const LaunchConfig *config, void *function, void **parameters, void **) {
  unsigned grid = config->grid[0];
  unsigned cluster = config->attribute_count && config->attributes->id == 4 ? config->attributes->value[0] : 1;
  failure = nullptr;
  if (config->attribute_count && architecture < 90) fault("a launch attribute that needs Hopper");
  if (!grid || grid % cluster || config->shared_bytes > unsigned(shared_bytes)) fault("a launch that the card refuses");
  launches++;
  overlaps = config->attribute_count && config->attributes[config->attribute_count - 1].id == 6;
  if (config->shared_bytes) attend_blocks = grid, attend_threads = config->block[0];
  kernel = [=] { reinterpret_cast<void (*)(void *)>(function)(parameters[0]); };
  for (unsigned first = 0; first < grid && !failure; first += cluster)
    run_cluster(first, cluster, grid, config->block[0], config->shared_bytes);
  return failure != nullptr;
}
}
