// The part of ONNX Runtime's C interface that the launcher uses. The wheels ship no header, and OrtApi is a
// table that only ever grows at its end, so each function is declared here with its place in that table.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { ORT_VERSION = 18 };  // the first with everything below
enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum { ORT_REQUIRED = 0, ORT_OPTIONAL = 1 };
enum { ORT_ANY_TYPE = 0, ORT_DEFAULT_MEMORY = 0 };
enum { CUDA_RESOURCE_VERSION = 3, CUDA_RESOURCE_BLAS = 10002, CUDA_RESOURCE_USE_TF32 = 10011 };

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtShapeInferContext OrtShapeInferContext;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;

// X(place, result, name, parameters...)
#define ORT_FUNCTIONS(X)                                                                                           \
  X(0, OrtStatus *, CreateStatus, int, const char *)                                                               \
  X(26, OrtStatus *, CreateCustomOpDomain, const char *, OrtCustomOpDomain **)                                     \
  X(27, OrtStatus *, CustomOpDomain_Add, OrtCustomOpDomain *, const OrtCustomOp *)                                 \
  X(28, OrtStatus *, AddCustomOpDomain, OrtSessionOptions *, OrtCustomOpDomain *)                                  \
  X(51, OrtStatus *, GetTensorMutableData, const OrtValue *, void **)                                              \
  X(57, OrtStatus *, CreateTensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo **)                                   \
  X(58, OrtStatus *, SetTensorElementType, OrtTensorTypeAndShapeInfo *, int)                                       \
  X(59, OrtStatus *, SetDimensions, OrtTensorTypeAndShapeInfo *, const int64_t *, size_t)                          \
  X(60, OrtStatus *, GetTensorElementType, const OrtTensorTypeAndShapeInfo *, int *)                               \
  X(61, OrtStatus *, GetDimensionsCount, const OrtTensorTypeAndShapeInfo *, size_t *)                              \
  X(62, OrtStatus *, GetDimensions, const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)                          \
  X(63, OrtStatus *, GetSymbolicDimensions, const OrtTensorTypeAndShapeInfo *, const char **, size_t)              \
  X(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtTensorTypeAndShapeInfo **)                        \
  X(72, OrtStatus *, MemoryInfoGetId, const OrtMemoryInfo *, int *)                                                \
  X(75, OrtStatus *, AllocatorAlloc, OrtAllocator *, size_t, void **)                                              \
  X(76, OrtStatus *, AllocatorFree, OrtAllocator *, void *)                                                        \
  X(77, OrtStatus *, AllocatorGetInfo, const OrtAllocator *, const OrtMemoryInfo **)                               \
  X(85, OrtStatus *, KernelInfoGetAttribute_float, const OrtKernelInfo *, const char *, float *)                   \
  X(86, OrtStatus *, KernelInfoGetAttribute_int64, const OrtKernelInfo *, const char *, int64_t *)                 \
  X(88, OrtStatus *, KernelContext_GetInputCount, const OrtKernelContext *, size_t *)                              \
  X(89, OrtStatus *, KernelContext_GetOutputCount, const OrtKernelContext *, size_t *)                             \
  X(90, OrtStatus *, KernelContext_GetInput, const OrtKernelContext *, size_t, const OrtValue **)                  \
  X(91, OrtStatus *, KernelContext_GetOutput, OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **)    \
  X(93, void, ReleaseStatus, OrtStatus *)                                                                          \
  X(99, void, ReleaseTensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo *)                                          \
  X(132, void, ReleaseAllocator, OrtAllocator *)                                                                   \
  X(193, OrtStatus *, KernelContext_GetGPUComputeStream, const OrtKernelContext *, void **)                        \
  X(249, OrtStatus *, KernelInfoGetConstantInput_tensor, const OrtKernelInfo *, size_t, int *, const OrtValue **)  \
  X(265, OrtStatus *, KernelContext_GetResource, const OrtKernelContext *, int, int, void **)                      \
  X(268, OrtStatus *, ShapeInferContext_GetInputTypeShape, const OrtShapeInferContext *, size_t,                   \
    OrtTensorTypeAndShapeInfo **)                                                                                  \
  X(270, OrtStatus *, ShapeInferContext_SetOutputTypeShape, const OrtShapeInferContext *, size_t,                  \
    const OrtTensorTypeAndShapeInfo *)                                                                             \
  X(271, OrtStatus *, SetSymbolicDimensions, OrtTensorTypeAndShapeInfo *, const char **, size_t)                   \
  X(277, OrtStatus *, KernelContext_GetScratchBuffer, const OrtKernelContext *, const OrtMemoryInfo *, size_t,     \
    void **)                                                                                                       \
  X(278, OrtStatus *, KernelInfoGetAllocator, const OrtKernelInfo *, int, OrtAllocator **)

#define ORT_MEMBER(place, result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
  ORT_FUNCTIONS(ORT_MEMBER)
} Ort;
extern Ort ort;

// Returns from the caller with the status of a call that failed.
#define TRY(call)                   \
  do {                              \
    OrtStatus *failure = (call);    \
    if (failure) return failure;    \
  } while (0)

typedef struct {
  void *const *(*GetApi)(uint32_t version);
} OrtApiBase;

struct OrtCustomOp {
  uint32_t version;
  void *CreateKernel;
  const char *(*GetName)(const OrtCustomOp *);
  const char *(*GetExecutionProviderType)(const OrtCustomOp *);
  int (*GetInputType)(const OrtCustomOp *, size_t);
  size_t (*GetInputTypeCount)(const OrtCustomOp *);
  int (*GetOutputType)(const OrtCustomOp *, size_t);
  size_t (*GetOutputTypeCount)(const OrtCustomOp *);
  void *KernelCompute;
  void (*KernelDestroy)(void *);
  int (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
  int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
  int (*GetInputMemoryType)(const OrtCustomOp *, size_t);
  void *GetVariadicInputMinArity, *GetVariadicInputHomogeneity, *GetVariadicOutputMinArity, *GetVariadicOutputHomogeneity;
  OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const void *, const OrtKernelInfo *, void **);
  OrtStatus *(*KernelComputeV2)(void *, OrtKernelContext *);
  OrtStatus *(*InferOutputShapeFn)(const OrtCustomOp *, OrtShapeInferContext *);
  void *GetStartVersion, *GetEndVersion, *GetMayInplace, *ReleaseMayInplace, *GetAliasMap, *ReleaseAliasMap;
};
