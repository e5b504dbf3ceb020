// Takes the likeliest token of each row, and writes the inputs of the step after it.
// The grid is (parts of a row, rows). The last part to finish a row does the writing.

typedef long long i64;
typedef unsigned long long u64;

// An input of integers. Where the model lacks it, or the host fills it, `data` is null.
struct Integers {
  char *data;
  i64 item_bytes, count;
};

// Every field has eight bytes, in the order in which choosing.py packs them.
struct Arguments {
  const char *logits;  // of the first row's last position
  i64 row_bytes, width, type;
  u64 *progress;  // for each row, its best key and its finished parts; zeros before and after a launch
  i64 *chosen;    // in the host's memory
  i64 mask_column;
  Integers tokens, positions, mask;
};

enum { FLOAT = 1, FLOAT16 = 10, BFLOAT16 = 16 };  // as ONNX numbers them

__device__ float score_at(const char *row, int index, int type) {
  if (type == FLOAT) return ((const float *)row)[index];
  unsigned short bits = ((const unsigned short *)row)[index];
  if (type == BFLOAT16) return __uint_as_float((unsigned)bits << 16);
  float score;
  asm("cvt.f32.f16 %0, %1;" : "=f"(score) : "h"(bits));
  return score;
}

// The largest key is NumPy's argmax: NaN beats all, -0 equals 0, and the first of equals wins.
__device__ u64 key_of(float score, int index) {
  unsigned bits = score == 0.0f ? 0u : __float_as_uint(score);
  unsigned rank = score != score ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
  return (u64)rank << 32 | (unsigned)~index;
}

__device__ i64 load(Integers from, i64 index) {
  return from.item_bytes == 8 ? ((i64 *)from.data)[index] : ((int *)from.data)[index];
}

__device__ void store(Integers to, i64 index, i64 value) {
  if (to.item_bytes == 8) ((i64 *)to.data)[index] = value;
  else ((int *)to.data)[index] = (int)value;
}

extern "C" __global__ void choose(Arguments a) {
  const int row = blockIdx.y;
  const char *scores = a.logits + row * a.row_bytes;
  u64 *best = a.progress + 2 * row, *finished = best + 1, key = 0;
#pragma unroll 4
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < a.width; index += gridDim.x * blockDim.x)
    key = max(key, key_of(score_at(scores, index, (int)a.type), index));
  for (int reach = 16; reach; reach /= 2) key = max(key, __shfl_xor_sync(~0u, key, reach));

  __shared__ u64 of_warps[32];
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = key;
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < blockDim.x / 32; ++warp) key = max(key, of_warps[warp]);
  atomicMax(best, key);
  __threadfence();
  if (atomicAdd(finished, 1ull) + 1 < gridDim.x) return;
  __threadfence();

  const i64 token = ~(unsigned)atomicExch(best, 0ull);
  *finished = 0;
  a.chosen[row] = token;
  if (a.tokens.data) store(a.tokens, row, token);
  if (row < a.positions.count) store(a.positions, row, load(a.positions, row) + 1);
  const i64 columns = a.mask.count / gridDim.y;
  if (a.mask_column < columns) store(a.mask, row * columns + a.mask_column, 1);
}
