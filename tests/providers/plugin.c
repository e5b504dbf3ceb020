// A plugin execution provider on the CPU that takes Neg, in float32, and leaves every other node.
// With the option doubled=1 it gives twice the right result. The wheels ship no header, so ONNX Runtime's
// functions are named by their places in its tables, and its structures by the places of their fields.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 23, CPU_DEVICE = 0, MOST_AXES = 8 };
enum {  // OrtApi
  GetTensorMutableData = 51, GetDimensionsCount = 61, GetDimensions = 62, GetTensorTypeAndShape = 65,
  KernelContext_GetInput = 90, KernelContext_GetOutput = 91, ReleaseTensorTypeAndShapeInfo = 99,
  HasSessionConfigEntry = 237, GetSessionConfigEntry = 238, HardwareDevice_Type = 307, GetEpApi = 317,
  Graph_GetNumNodes = 344, Graph_GetNodes = 345, Node_GetOperatorType = 350,
};
enum { CreateEpDevice = 0, EpGraphSupportInfo_AddNodesToFuse = 2 };  // OrtEpApi

typedef void *Status;
typedef struct {  // an OrtEpFactory, an OrtEp or an OrtNodeComputeInfo
  uint32_t version;
  void *functions[40];
  float factor;
} Table;

static void *const *api, *const *ep_api;
#define CALL(table, place, ...) ((Status (*)())table[place])(__VA_ARGS__)
#define TRY(table, place, ...)                                                                                     \
  for (Status failure = CALL(table, place, __VA_ARGS__); failure;) return failure

static Table *copy_of(Table table) { return memcpy(malloc(sizeof table), &table, sizeof table); }
static const char *name(void *self) { return "ToyExecutionProvider"; }
static const char *vendor(void *self) { return "ONNX Workbench"; }
static const char *version(void *self) { return "1.0.0"; }
static void *nothing(void *self) { return NULL; }
static void release(void *owner, void *table) { free(table); }

static Status no_state(void *self, void *context, void **state) { return *state = NULL; }

static Status negate(Table *self, void *state, void *context) {
  void *input, *output, *info;
  float *x, *y;
  size_t rank, count = 1;
  int64_t shape[MOST_AXES];
  TRY(api, KernelContext_GetInput, context, (size_t)0, &input);
  TRY(api, GetTensorTypeAndShape, input, &info);
  TRY(api, GetDimensionsCount, info, &rank);
  TRY(api, GetDimensions, info, shape, (size_t)MOST_AXES);
  CALL(api, ReleaseTensorTypeAndShapeInfo, info);
  TRY(api, KernelContext_GetOutput, context, (size_t)0, shape, rank, &output);
  TRY(api, GetTensorMutableData, input, &x);
  TRY(api, GetTensorMutableData, output, &y);
  for (size_t axis = 0; axis < rank; axis++) count *= shape[axis];
  for (size_t at = 0; at < count; at++) y[at] = self->factor * x[at];
  return NULL;
}

static Status choose_nodes(void *self, void *graph, void *support) {
  size_t count;
  const char *op_type;
  TRY(api, Graph_GetNumNodes, graph, &count);
  void *nodes[count + 1];
  TRY(api, Graph_GetNodes, graph, nodes, count);
  for (size_t at = 0; at < count; at++) {
    TRY(api, Node_GetOperatorType, nodes[at], &op_type);
    if (!strcmp(op_type, "Neg")) TRY(ep_api, EpGraphSupportInfo_AddNodesToFuse, support, nodes + at, (size_t)1, NULL);
  }
  return NULL;
}

static Status compile(Table *self, void *graphs, void *fused, size_t count, Table **computations) {
  for (size_t at = 0; at < count; at++)
    computations[at] = copy_of((Table){VERSION, {no_state, negate, release}, self->factor});
  return NULL;
}

static void release_computations(void *self, Table **computations, size_t count) {
  for (size_t at = 0; at < count; at++) free(computations[at]);
}

static Status list_devices(void *self, void **devices, size_t count, void **found, size_t most, size_t *listed) {
  *listed = 0;
  for (size_t at = 0; at < count && !*listed && !getenv("TOY_HAS_NO_DEVICE"); at++)
    if (((int (*)(void *))api[HardwareDevice_Type])(devices[at]) == CPU_DEVICE)
      TRY(ep_api, CreateEpDevice, self, devices[at], NULL, NULL, found + (*listed)++);
  return NULL;
}

static Status create(void *self, void *devices, void *metadata, size_t count, void *options, void *log, Table **ep) {
  const char *key = "ep.toyexecutionprovider.doubled";
  char value[16] = "";
  size_t size = sizeof value;
  int is_given;
  TRY(api, HasSessionConfigEntry, options, key, &is_given);
  if (is_given) TRY(api, GetSessionConfigEntry, options, key, value, &size);
  *ep = copy_of((Table){VERSION, {name, choose_nodes, compile, release_computations}, *value == '1' ? -2 : -1});
  return NULL;
}

static Status no_transfer(void *self, void **transfer) { return *transfer = NULL; }

Status CreateEpFactories(const char *as, void **base, void *log, Table **factories, size_t most, size_t *count) {
  api = ((void *(*)(uint32_t))base[0])(VERSION);
  ep_api = ((void *(*)(void))api[GetEpApi])();
  Table factory = {VERSION, {name, vendor, list_devices, create, release, nothing, version}};
  factory.functions[10] = no_transfer;
  factory.functions[11] = nothing;  // IsStreamAware
  factories[0] = copy_of(factory);
  *count = 1;
  return NULL;
}

Status ReleaseEpFactory(void *factory) {
  free(factory);
  return NULL;
}
