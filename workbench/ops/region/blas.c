// Products of many rows go to the cuBLAS that the CUDA provider has loaded, through the provider's own handle.
#include <dlfcn.h>
#include <pthread.h>

#include "region.h"

#ifndef BLAS
#define BLAS "libonnxruntime_providers_cuda.so", "libcublas.so.13", "libcublas.so.12"
#endif

enum { AS_IT_IS = 0, TRANSPOSED = 1, REAL_FLOAT16 = 2, REAL_BFLOAT16 = 14, COMPUTE_FLOAT = 68, DEFAULT_ALGORITHM = -1 };

static int (*gemm)(void *, int, int, int, int, int, const float *, const void *, int, int, const void *, int, int,
                   const float *, void *, int, int, int, int);

static void find_gemm(void) {
  static const char *const LIBRARIES[] = {BLAS};
  for (int i = 0; i < COUNT(LIBRARIES) && !gemm; i++) {
    void *library = dlopen(LIBRARIES[i], RTLD_LAZY | RTLD_NOLOAD);
    if (library) gemm = dlsym(library, "cublasGemmEx");
  }
}

bool multiply_with_blas(Run *run, const RegionProduct *p, int64_t rows, const void *left, const void *weights,
                        void *result) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_gemm);
  if (!gemm) return fail(&run->error, "the CUDA provider has not loaded cuBLAS.");
  if (rows > INT32_MAX) return fail(&run->error, "its product has too many rows for cuBLAS.");
  void *handle = NULL;  // bound to the stream of this run
  ignore(ort.KernelContext_GetResource(run->context, CUDA_RESOURCE_VERSION, CUDA_RESOURCE_BLAS, &handle));
  int type = p->type == FLOAT16 ? REAL_FLOAT16 : REAL_BFLOAT16;
  const float one = 1, zero = 0;
  int status = gemm(handle, TRANSPOSED, AS_IT_IS, p->columns, rows, p->depth, &one, weights, type, p->depth, left, type,
                    p->depth, &zero, result, type, p->columns, COMPUTE_FLOAT, DEFAULT_ALGORITHM);
  return !status || fail(&run->error, "cublasGemmEx failed with status %d.", status);
}
