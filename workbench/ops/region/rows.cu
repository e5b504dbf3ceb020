// What the generated code of a region is written with: tensors, functions of one element, and reductions.
//
// Such a kernel reads each input once and writes each output once, so its time is those bytes over the memory's
// rate. Every access is checked against the tensor's length, whatever index the generated code arrives at.
#pragma once
#include "arguments.h"

struct Half {
  unsigned short bits;
};
struct Brain {
  unsigned short bits;
};

DEVICE float widened(Half x) { return widen_float16(x.bits); }
DEVICE float widened(Brain x) { return __uint_as_float((unsigned)x.bits << 16); }
DEVICE float widened(float x) { return x; }
DEVICE bool widened(bool x) { return x; }
template <class Integer>
DEVICE long long widened(Integer x) { return x; }

DEVICE void narrow(Half &to, float x) { to.bits = pack_float16(x, 0); }
DEVICE void narrow(Brain &to, float x) { to.bits = pack_bfloat16(x, 0); }
template <class T, class Wide>
DEVICE void narrow(T &to, Wide x) { to = x; }

template <class T>
DEVICE float rounded(float x) {
  T held;
  narrow(held, x);
  return widened(held);
}

// Neighbouring elements, which move in pieces of up to 16 bytes.
template <class T, int LANES>
struct alignas(sizeof(T) * LANES < 16 ? sizeof(T) * LANES : 16) Vector {
  static constexpr int BYTES = sizeof(T) * LANES;
  T elements[LANES];

  DEVICE auto operator[](int lane) const { return widened(elements[lane]); }
};

template <int BYTES>
struct alignas(BYTES < 16 ? BYTES : 16) Words {
  unsigned words[BYTES / 4];
};

// Through whole words, since the compiler would otherwise move small elements one by one.
template <class V>
DEVICE void move(V *to, const V *from) {
  if constexpr (V::BYTES >= 4) *(Words<V::BYTES> *)to = *(const Words<V::BYTES> *)from;
  else *to = *from;
}

template <class T, class Index, bool ALIGNED>
struct Tensor {
  T *data;
  Index count;

  DEVICE Tensor(char *data, Index count) : data((T *)data), count(data ? count : 0) {}

  DEVICE bool holds(Index offset) const {
    return sizeof(Index) == 4 ? (unsigned)offset < (unsigned)count : (unsigned long long)offset < count;
  }

  DEVICE auto load(Index offset, bool wanted) const { return widened(wanted && holds(offset) ? data[offset] : T{}); }

  template <int LANES>
  DEVICE Vector<T, LANES> load(Index offset, bool wanted) const {
    Vector<T, LANES> chunk = {};
    if (!(wanted && holds(offset))) return chunk;
    if (ALIGNED) move(&chunk, (const Vector<T, LANES> *)(data + offset));
    else UNROLL for (int lane = 0; lane < LANES; lane++) chunk.elements[lane] = data[offset + lane];
    return chunk;
  }

  template <class Wide>
  DEVICE void store(Index offset, bool wanted, Wide value) const {
    if (wanted && holds(offset)) narrow(data[offset], value);
  }

  template <class Wide, int LANES>
  DEVICE void store_chunk(Index offset, bool wanted, const Wide (&values)[LANES]) const {
    Vector<T, LANES> chunk;
    UNROLL for (int lane = 0; lane < LANES; lane++) narrow(chunk.elements[lane], values[lane]);
    if (!(wanted && holds(offset))) return;
    if (ALIGNED) move((Vector<T, LANES> *)(data + offset), &chunk);
    else UNROLL for (int lane = 0; lane < LANES; lane++) data[offset + lane] = chunk.elements[lane];
  }
};

// Where the work before a product puts its results. Inside the product, all blocks do it, and one stores.
struct Targets {
  char *shared_left;
  bool repeats;

  DEVICE char *left(char *scratch) const { return shared_left ? shared_left : scratch; }
  DEVICE char *output(char *tensor) const { return repeats ? nullptr : tensor; }
};

// Of numbers that are not negative. Dividing by 0 happens only for elements that are never used.
template <class Index>
DEVICE Index quotient(Index a, Index b) {
  return sizeof(Index) == 4 ? (unsigned)a / (unsigned)(b ? b : 1) : (unsigned long long)a / (b ? b : 1);
}
template <class Index>
DEVICE Index modulo(Index a, Index b) { return a - b * quotient(a, b); }
DEVICE long long truncated_quotient(long long a, long long b) { return b == 0 ? 0 : b == -1 ? 0ull - a : a / b; }
DEVICE long long truncated_modulo(long long a, long long b) { return b == 0 || b == -1 ? 0 : a % b; }

DEVICE float larger(float a, float b) { return maximum(a, b); }
DEVICE float smaller(float a, float b) { return -maximum(-a, -b); }
DEVICE long long larger(long long a, long long b) { return a > b ? a : b; }
DEVICE long long smaller(long long a, long long b) { return a < b ? a : b; }

constexpr float LOG2_OF_E = 1.44269504f;
DEVICE float sigmoid(float x) { return __fdividef(1, 1 + power_of_two(-LOG2_OF_E * x)); }
DEVICE float softplus(float x) { return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))); }
DEVICE float tanh_gelu(float x) { return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); }

// The normal distribution's tail, to 1e-7, by formula 7.1.26 of Abramowitz and Stegun. erff takes twice as long,
// which is longer than the memory does.
DEVICE float gelu(float x) {
  float t = __fdividef(1, 1 + 0.231641888f * fabsf(x));
  float series = t * (0.127414796f + t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f))));
  float tail = series * power_of_two(-0.5f * LOG2_OF_E * x * x);
  return x * (x < 0 ? tail : 1 - tail);
}

DEVICE float lowest(float) { return __uint_as_float(0xff800000); }
DEVICE float highest(float) { return __uint_as_float(0x7f800000); }
DEVICE long long lowest(long long) { return -0x7fffffffffffffff - 1; }
DEVICE long long highest(long long) { return 0x7fffffffffffffff; }

template <class T>
struct Sum {
  T value = 0;
  DEVICE void add(T x) { value += x; }
};
template <class T>
struct Largest {
  T value = lowest(T{});
  DEVICE void add(T x) { value = larger(value, x); }
};
template <class T>
struct Smallest {
  T value = highest(T{});
  DEVICE void add(T x) { value = smaller(value, x); }
};

// Combines what the threads of a row have, in a fixed order. The whole block must call it.
template <int THREADS, class Reduction>
DEVICE auto of_row(Reduction own) {
  UNROLL for (int mask = (THREADS < 32 ? THREADS : 32) / 2; mask; mask /= 2)
    own.add(__shfl_xor_sync(0xffffffff, own.value, mask));
  if constexpr (THREADS > 32) {
    auto *warps = (decltype(own.value) *)shared_memory();
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own.value;
    __syncthreads();
    own = {};
    UNROLL for (int warp = 0; warp < THREADS / 32; warp++) own.add(warps[threadIdx.x / THREADS * (THREADS / 32) + warp]);
  }
  return own.value;
}

// The generated code defines NAMED, so that a profile tells the regions apart.
// `_small` takes aligned tensors that 32 bits can count. Both let the next kernel start, and wait for the last.
#define ROW_KERNEL(name, function, Index, ALIGNED)                      \
  SHARING_KERNEL(REGION_THREADS) void NAMED(name)(PARAMETER(RegionArguments) a) { \
    start_next_kernel();                                                \
    await_previous_kernel();                                            \
    function<Index, ALIGNED>(a, blockIdx.x, Targets{});                 \
  }
#define ROW_KERNELS(function)                     \
  ROW_KERNEL(function##_small, function, int, true) \
  ROW_KERNEL(function##_any, function, long long, false)
