// Takes the place of the kernel's ampere.cuh.
#pragma once

// A copy spoils its target at once, and lands only when it is awaited.
extern "C" long long copied_bytes;
inline void copy_start_of_chunk(char *to, const char *from, int bytes) {
  if ((size_t(to) | size_t(from)) % 16) fault("a misaligned copy");
  memset(to, -1, 16);
  copied_bytes += bytes;
  running->copies.push_back({to, from, bytes, running->committed_groups});
}
inline void copy_chunk(char *to, const char *from, bool wanted) { copy_start_of_chunk(to, from, wanted ? 16 : 0); }
inline void stream_chunk(char *to, const char *from, bool wanted) { copy_chunk(to, from, wanted); }
inline void commit_copies() { running->committed_groups++; }
template <int PENDING>
void await_copies() {
  auto &copies = running->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < running->committed_groups - PENDING; copy++)
    memcpy(memset(copy->to, 0, 16), copy->from, copy->bytes);
  copies.erase(copies.begin(), copy);
}

inline unsigned pack_float16(float low, float high) {
  return bits_as<unsigned short>(_Float16(low)) | bits_as<unsigned short>(_Float16(high)) << 16;
}
inline unsigned pack_bfloat16(float low, float high) {
  auto narrow = [](float value) {
    unsigned bits = __float_as_uint(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return narrow(low) | narrow(high) << 16;
}
constexpr bool HAS_TF32 = true;
inline unsigned round_to_tf32(float value) {
  return std::isnan(value) ? 0x7fffe000 : (__float_as_uint(value) + 0x1000) & ~0x1fff;
}
inline float maximum(float a, float b) { return std::isnan(a) || std::isnan(b) ? NAN : max(a, b); }

inline int warp_maximum(int value) {
  const Offer *offers = exchange(&value, 4);
  for (int lane = 0; lane < 32; lane++) value = max(value, bits_as<int>(offers[lane]));
  return value;
}
inline int warp_total(int value) {
  const Offer *offers = exchange(&value, 4);
  int sum = 0;
  for (int lane = 0; lane < 32; lane++) sum += bits_as<int>(offers[lane]);
  return sum;
}

inline void mma_float16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma(c, a, b0, b1, dot_float16);
}
inline void mma_bfloat16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  auto widen = [](unsigned bits) { return __uint_as_float(bits << 16); };
  mma(c, a, b0, b1, [&](unsigned x, unsigned y) { return widen(x) * widen(y) + widen(x >> 16) * widen(y >> 16); });
}
inline void mma_int8(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma(c, a, b0, b1, dot_int8);
}
inline void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma(c, a, b0, b1, [](unsigned x, unsigned y) { return __uint_as_float(x & ~0x1fff) * __uint_as_float(y & ~0x1fff); });
}
