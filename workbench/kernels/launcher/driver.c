// Loads the embedded kernels and launches them. libcuda is opened on first use, so the library loads without it.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "launcher.h"

#ifndef DRIVER
#define DRIVER "libcuda.so.1"
#endif

enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, SHARED_MEMORY_OPT_IN = 97 };
enum { MAX_DYNAMIC_SHARED_MEMORY = 8 };
enum { CLUSTER_DIMENSION = 4, PROGRAMMATIC_STREAM_SERIALIZATION = 6 };

typedef struct {
  int id;
  _Alignas(8) unsigned value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

#define DRIVER_FUNCTIONS(X)                                                                       \
  X(cuGetErrorString, int, const char **)                                                         \
  X(cuDeviceGetAttribute, int *, int, int)                                                        \
  X(cuLibraryLoadData, void **, const void *, void *, void *, unsigned, void *, void *, unsigned) \
  X(cuLibraryGetKernel, void **, void *, const char *)                                            \
  X(cuKernelSetAttribute, int, int, void *, int)                                                  \
  X(cuLaunchKernelEx, const LaunchConfig *, void *, void **, void **)                             \
  X(cuStreamIsCapturing, void *, int *)                                                           \
  X(cuMemcpyDtoDAsync_v2, void *, const void *, size_t, void *)                                   \
  X(cuMemsetD32Async, void *, unsigned, size_t, void *)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

static const char *const ENTRIES[] = {"attend", "attend_plain", "merge_all", "append_heads", "swiglu"};

// An image's kernels belong to no context: the driver takes the stream's.
typedef struct {
  void *library, *handles[COUNT(ENTRIES)];
  uint64_t ready_cards;
} Kernels;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Kernels *loaded;  // one for each image, once the driver is open

static bool check(int status, const char *call, Error *error) {
  if (!status) return true;
  const char *reason = NULL;
  cuGetErrorString(status, &reason);
  return fail(error, "%s failed: %s (CUDA error %d).", call, reason ? reason : "unknown", status);
}
#define CUDA(name, ...) check(name(__VA_ARGS__), #name, error)

static bool open_driver(Error *error) {
  if (loaded) return true;
  void *driver = dlopen(DRIVER, RTLD_NOW);
  if (!driver) return fail(error, "the NVIDIA driver cannot be loaded: %s.", dlerror());
#define FIND(name, ...) \
  if (!(name = dlsym(driver, #name))) return fail(error, "the NVIDIA driver is too old: it lacks " #name ".");
  DRIVER_FUNCTIONS(FIND)
  return (loaded = calloc(IMAGE_COUNT, sizeof *loaded)) || fail(error, "out of memory.");
}

bool describe_card(int ordinal, Card *card, Error *error) {
  pthread_mutex_lock(&lock);
  bool open = open_driver(error);
  pthread_mutex_unlock(&lock);
  int major = 0, minor = 0;
  bool described = open && CUDA(cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, ordinal) &&
                   CUDA(cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, ordinal) &&
                   CUDA(cuDeviceGetAttribute, &card->multiprocessors, MULTIPROCESSOR_COUNT, ordinal) &&
                   CUDA(cuDeviceGetAttribute, &card->shared_bytes, SHARED_MEMORY_OPT_IN, ordinal);
  card->ordinal = ordinal;
  card->architecture = 10 * major + minor;
  return described;
}

static bool load(const Image *image, const Card *card, Kernels *kernels, Error *error) {
  uint64_t bit = card->ordinal < 64 ? (uint64_t)1 << card->ordinal : 0;
  if (kernels->ready_cards & bit) return true;
  if (!kernels->library && !CUDA(cuLibraryLoadData, &kernels->library, image->cubin, NULL, NULL, 0, NULL, NULL, 0))
    return false;
  for (int i = 0; i < COUNT(ENTRIES); i++) {
    if (!kernels->handles[i] && !CUDA(cuLibraryGetKernel, &kernels->handles[i], kernels->library, ENTRIES[i]))
      return false;
    if (!CUDA(cuKernelSetAttribute, MAX_DYNAMIC_SHARED_MEMORY, card->shared_bytes, kernels->handles[i], card->ordinal))
      return false;
  }
  kernels->ready_cards |= bit;
  return true;
}

static const Kernels *kernels_of(const Image *image, const Card *card, Error *error) {
  Kernels *kernels = &loaded[image - IMAGES];
  pthread_mutex_lock(&lock);
  bool ready = load(image, card, kernels, error);
  pthread_mutex_unlock(&lock);
  return ready ? kernels : NULL;
}

bool launch(Plan *plan, const Card *card, void *stream, Error *error) {
  const Kernels *kernels = kernels_of(plan->image, card, error);
  if (!kernels) return false;

  void *arguments[] = {&plan->arguments};
  LaunchAttribute cluster = {CLUSTER_DIMENSION, {plan->arguments.splits.value, 1, 1}};
  LaunchConfig attend = {{plan->blocks, 1, 1},     {plan->threads, 1, 1}, plan->shared_bytes, stream, &cluster,
                         plan->arguments.clustered};
  if (!CUDA(cuLaunchKernelEx, &attend, kernels->handles[plan->plain ? ATTEND_PLAIN : ATTEND], arguments, NULL))
    return false;
  if (!plan->merge_blocks || plan->arguments.arrivals) return true;

  // From Hopper on, the second kernel starts beside the first and waits for it on the card.
  LaunchAttribute overlap = {PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  LaunchConfig merge = {{plan->merge_blocks, 1, 1}, {MERGE_THREADS, 1, 1}, 0, stream, &overlap,
                        card->architecture >= 90};
  return CUDA(cuLaunchKernelEx, &merge, kernels->handles[MERGE_ALL], arguments, NULL);
}

bool launch_grid(Grid grid, void *arguments, const Card *card, void *stream, Error *error) {
  if (!grid.blocks) return true;
  const Image *image = IMAGES, *end = IMAGES + IMAGE_COUNT;
  while (image < end && !(image->type == grid.type && runs_on(image, card))) image++;
  if (image == end)
    return fail(error, "this library has no kernel for ONNX type %d on sm_%d. Build it for this model and card.",
                grid.type, card->architecture);
  const Kernels *kernels = kernels_of(image, card, error);
  LaunchConfig config = {{grid.blocks, 1, 1}, {grid.threads, 1, 1}, 0, stream};
  return kernels && CUDA(cuLaunchKernelEx, &config, kernels->handles[grid.entry], &arguments, NULL);
}

bool copy_on_card(void *to, const void *from, size_t bytes, void *stream, Error *error) {
  return CUDA(cuMemcpyDtoDAsync_v2, to, from, bytes, stream);
}

bool is_capturing(void *stream) {
  int status = 0;
  return cuStreamIsCapturing(stream, &status) || status;
}

bool zero_counters(unsigned *counters, void *stream, Error *error) {
  return CUDA(cuMemsetD32Async, counters, 0, ARRIVAL_COUNTERS, stream);
}
