// Loads the embedded kernels and launches them. libcuda is opened on first use, so the library loads without it.
#include <dlfcn.h>
#include <pthread.h>

#include "launcher.h"

#ifndef DRIVER
#define DRIVER "libcuda.so.1"
#endif

enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, SHARED_MEMORY_OPT_IN = 97 };
enum { MAX_DYNAMIC_SHARED_MEMORY = 8, PREFERRED_SHARED_MEMORY_CARVEOUT = 9 };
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
  X(cuTensorMapEncodeTiled, void *, int, unsigned, const void *, const uint64_t *,                \
    const uint64_t *, const unsigned *, const unsigned *, int, int, int, int)                     \
  X(cuStreamIsCapturing, void *, int *)                                                           \
  X(cuMemcpyDtoDAsync_v2, void *, const void *, size_t, void *)                                   \
  X(cuMemsetD32Async, void *, unsigned, size_t, void *)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_open;

static bool check(int status, const char *call, Error *error) {
  if (!status) return true;
  const char *reason = NULL;
  cuGetErrorString(status, &reason);
  return fail(error, "%s failed: %s (CUDA error %d).", call, reason ? reason : "unknown", status);
}
#define CUDA(name, ...) check(name(__VA_ARGS__), #name, error)

static bool open_driver(Error *error) {
  if (is_open) return true;
  void *driver = dlopen(DRIVER, RTLD_NOW);
  if (!driver) return fail(error, "the NVIDIA driver cannot be loaded: %s.", dlerror());
#define FIND(name, ...) \
  if (!(name = dlsym(driver, #name))) return fail(error, "the NVIDIA driver is too old: it lacks " #name ".");
  DRIVER_FUNCTIONS(FIND)
  return is_open = true;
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

bool runs_on(const Image *image, const Card *card) {
  return image->architecture / 10 == card->architecture / 10 && image->architecture <= card->architecture;
}

static uint64_t bit_of(const Card *card) { return card->ordinal < 64 ? (uint64_t)1 << card->ordinal : 0; }

static bool load(Image *image, const Card *card, Error *error) {
  uint64_t bit = bit_of(card);
  if (image->ready_cards & bit) return true;
  if (!image->library && !CUDA(cuLibraryLoadData, &image->library, image->cubin, NULL, NULL, 0, NULL, NULL, 0))
    return false;
  for (int i = 0; image->entries[i]; i++) {
    if (!image->kernels[i] && !CUDA(cuLibraryGetKernel, &image->kernels[i], image->library, image->entries[i]))
      return false;
    if (!CUDA(cuKernelSetAttribute, MAX_DYNAMIC_SHARED_MEMORY, card->shared_bytes, image->kernels[i], card->ordinal))
      return false;
  }
  image->ready_cards |= bit;
  return true;
}

// Overlapping kernels can share a multiprocessor only if they divide its L1 cache and shared memory alike.
static bool prefer_shared_memory(Image *image, int entry, const Card *card, Error *error) {
  if (image->roomy_cards[entry] & bit_of(card)) return true;
  image->roomy_cards[entry] |= bit_of(card);
  return CUDA(cuKernelSetAttribute, PREFERRED_SHARED_MEMORY_CARVEOUT, 100, image->kernels[entry], card->ordinal);
}

Image *first_image(const Run *run, int type) {
  for (Image *const *image = run->node->op->images; *image; image++)
    if ((*image)->type == type && runs_on(*image, &run->node->card)) return *image;
  return NULL;
}

bool launch(Run *run, Launch launch, const void *arguments) {
  if (!launch.blocks) return true;
  const Card *card = &run->node->card;
  Error *error = &run->error;
  Image *image = launch.image ? launch.image : first_image(run, run->inputs[0].type);
  if (!image)
    return fail(error, "this library has no kernel for ONNX type %d on sm_%d. Build it for this model and card.",
                run->inputs[0].type, card->architecture);
  pthread_mutex_lock(&lock);
  bool ready = load(image, card, error) &&
               (launch.shared_bytes <= 4 << 10 || prefer_shared_memory(image, launch.entry, card, error));
  pthread_mutex_unlock(&lock);

  LaunchAttribute attributes[2], *next = attributes;
  if (launch.cluster) *next++ = (LaunchAttribute){CLUSTER_DIMENSION, {launch.cluster, 1, 1}};
  if (launch.overlaps && card->architecture >= 90) *next++ = (LaunchAttribute){PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  LaunchConfig config = {{launch.blocks, 1, 1}, {launch.threads, 1, 1}, launch.shared_bytes, run->stream, attributes,
                         next - attributes};
  return ready && CUDA(cuLaunchKernelEx, &config, image->kernels[launch.entry], (void **)&arguments, NULL);
}

bool carry_over(Run *run, const Tensor *from, char *to) {
  Error *error = &run->error;
  size_t bytes = tensor_bytes(from);
  return to == from->data || !bytes || CUDA(cuMemcpyDtoDAsync_v2, to, from->data, bytes, run->stream);
}

bool map_panels(Run *run, void *map, const char *data, const uint64_t sizes[3], unsigned rows, unsigned row_bytes) {
  enum { UINT16 = 1, SWIZZLE_64 = 2, SWIZZLE_128 = 3, L2_PROMOTION_128 = 2 };
  Error *error = &run->error;
  uint64_t strides[] = {2 * sizes[0], 2 * sizes[0] * sizes[1]};
  unsigned panel[] = {row_bytes / 2, rows, 1}, steps[] = {1, 1, 1};
  return CUDA(cuTensorMapEncodeTiled, map, UINT16, 3, data, sizes, strides, panel, steps, 0,
              row_bytes == 64 ? SWIZZLE_64 : SWIZZLE_128, L2_PROMOTION_128, 0);
}

bool zero_words(Run *run, unsigned *words, size_t count) {
  Error *error = &run->error;
  return CUDA(cuMemsetD32Async, words, 0, count, run->stream);
}

bool is_capturing(const Run *run) {
  int status = 0;
  return cuStreamIsCapturing(run->stream, &status) || status;
}
