// Turning quantised weights into float16, with the same two roundings wherever it is done.
// A format F has BITS, BLOCK_SIZE, the type ZeroPoint, and HAS_ZERO_POINTS.
#pragma once
#include "rows.cu"

using Chunk = Words<16>;

template <class T>
constexpr bool IS_PACKED = false;
template <>
constexpr bool IS_PACKED<unsigned char> = true;

template <class F>
constexpr DEVICE int zero_point_bytes(int blocks) {  // of one column
  using ZeroPoint = typename F::ZeroPoint;
  return !F::HAS_ZERO_POINTS ? 0 : IS_PACKED<ZeroPoint> ? blocks_for(blocks * F::BITS, 8) : blocks * sizeof(ZeroPoint);
}

// The scale and the zero point of one block as they are stored, so that loading them waits for nothing.
template <class F>
struct StoredScale {
  using ZeroPoint = typename F::ZeroPoint;
  unsigned short scale;
  ZeroPoint zero;

  // From the tables of its column.
  DEVICE void load(const char *scales, const char *zero_points, unsigned block) {
    scale = ((const unsigned short *)scales)[block];
    const unsigned place = IS_PACKED<ZeroPoint> ? block * F::BITS / 8 : block;
    if (F::HAS_ZERO_POINTS) zero = ((const ZeroPoint *)zero_points)[place];
  }

  // The scale in the low half, and in the high half what to subtract from the block's numbers.
  // A whole zero point has 1024 added, as the numbers have when they are unpacked.
  DEVICE unsigned scale_and_zero(unsigned block) const {
    if constexpr (!F::HAS_ZERO_POINTS) return scale | (0x6400 + (1 << (F::BITS - 1))) << 16;
    else if constexpr (!IS_PACKED<ZeroPoint>) return scale | pack_float16(0, widened(zero));
    else return __byte_perm(scale, mask_and_flip(zero >> block * F::BITS % 8, (1 << F::BITS) - 1, 0x6400), 0x5410);
  }
};

// Two numbers, at bit LOW of the low half and bit HIGH of the high one, as float16 weights. 0x6400 is 1024, whose
// last bit is worth 1, and 0x5400 is 64, whose fifth is. So the numbers need no shift of their own, and no conversion.
template <class F, int LOW = 0, int HIGH = LOW>
DEVICE unsigned weights_of(unsigned numbers, unsigned scale_and_zero) {
  constexpr unsigned MOST = (1 << F::BITS) - 1, SHIFTED = (LOW ? 1 : 0) | (HIGH ? 1 << 16 : 0);
  constexpr unsigned BASE = 0x64006400 - 0x1000 * SHIFTED;
  unsigned pair = mask_and_flip(numbers, MOST << LOW | MOST << (16 + HIGH), BASE);
  unsigned zero = __byte_perm(scale_and_zero, 0, 0x3232);
  if (!IS_PACKED<typename F::ZeroPoint>) pair = subtract_float16s(pair, BASE);
  else if (SHIFTED) zero = subtract_float16s(zero, 0x6380 * SHIFTED);  // 1024 - 64
  return multiply_float16s(subtract_float16s(pair, zero), __byte_perm(scale_and_zero, 0, 0x1010));
}

// The pair of neighbours with this number, out of the 8 bytes in two words.
template <class F>
DEVICE unsigned neighbours_of(unsigned first, unsigned second, unsigned pair, unsigned scale_and_zero) {
  if (F::BITS == 4) return weights_of<F, 0, 4>(__byte_perm(first, second, 0x101 * pair), scale_and_zero);
  return weights_of<F>(__byte_perm(first, second, 0x202 * pair + 0x100), scale_and_zero);
}

// The pair with this number, out of an eight in a chunk. It is the quickest to unpack, and no pair of neighbours.
template <class F>
DEVICE unsigned quickest_pair(const Chunk &chunk, int eight, int pair, unsigned scale_and_zero) {
  const unsigned word = chunk.words[(4 * eight + pair) * F::BITS / 16];
  if constexpr (F::BITS == 16) return word;
  else if (F::BITS == 4 && pair % 2) return weights_of<F, 4>(word >> 8 * (pair / 2), scale_and_zero);
  else return weights_of<F>(word >> 8 * (F::BITS == 4 ? pair / 2 : pair % 2), scale_and_zero);
}

// Eight terms of a row, paired as quickest_pair() pairs the weights.
template <class F>
DEVICE Chunk in_quickest_order(const Chunk &terms) {
  Chunk paired;
  UNROLL for (int pair = 0; pair < 4; pair++) {
    const unsigned *words = terms.words + (F::BITS == 4 ? pair / 2 : pair / 2 * 2);
    paired.words[pair] = __byte_perm(words[0], words[8 / F::BITS], pair % 2 ? 0x7632 : 0x5410);
  }
  return paired;
}
