// Takes the place of the kernel's hopper.cuh. A copy lands at once, and a product reads its operands only when it
// is awaited. So a stage that is let go too early gives a wrong result.
#pragma once
#include "ptx.cuh"

struct alignas(8) uint2 {
  unsigned x, y;
};
#define __logf logf

// Not a multiple of 1,024, as on a card.
constexpr int SHARED_START = 128;
inline unsigned shared_address(const void *pointer) { return (const char *)pointer - shared_memory() + SHARED_START; }
inline char *swizzled(unsigned address, unsigned row_chunks = 8) {
  return shared_memory() - SHARED_START + (address ^ address / 128 % row_chunks * 16);
}

struct Signal {
  int bytes;
  signed char arrivals, missing, phase, unused;

  void open(int count) { bytes = phase = 0, arrivals = missing = count; }
  void count(int arrived, int expected) {
    missing -= arrived, bytes += expected;
    if (missing < 0) fault("more arrivals than a barrier counts");
    if (!missing && !bytes) missing = arrivals, phase ^= 1, wake_sleepers();
  }
  void arrive() { count(1, 0); }
  void arrive_expecting(int expected) { count(1, expected); }
  void await(unsigned parity) {
    while (phase == parity) sleep_until_woken();
  }
};

inline void copy_panel(char *to, const void *map, int column, int row, int matrix, Signal &signal) {
  const PanelMap &tensor = *(const PanelMap *)map;
  if (shared_address(to) % 1024 || size_t(map) % 64) fault("a misaligned panel or map");
  for (int i = 0; i < tensor.rows * tensor.chunks; i++) {
    size_t x = column + i % tensor.chunks * 8, y = row + i / tensor.chunks;
    char *chunk = (char *)memset(swizzled(shared_address(to) + 16 * i, tensor.chunks), 0, 16);
    if (x < tensor.sizes[0] && y < tensor.sizes[1] && matrix < tensor.sizes[2])
      memcpy(chunk, tensor.data + matrix * tensor.strides[1] + y * tensor.strides[0] + 2 * x, 16);
  }
  signal.count(0, -16 * tensor.chunks * tensor.rows);
}

inline void prefetch_map(const void *) {}
template <int COUNT>
void lower_registers() {}
template <int COUNT>
void raise_registers() {}
inline void await_turn(int number) { numbered_barrier(number, 256, true); }
inline void give_turn(int number) { numbered_barrier(number, 256, false); }

struct Panels {
  unsigned first, panel_bytes;

  Panels(const char *first, int panel_bytes) : first(shared_address(first)), panel_bytes(panel_bytes) {}
  unsigned long long at(int bytes) const { return (unsigned long long)panel_bytes << 32 | first + bytes; }
};

inline float widen(unsigned short bits) { return ELEMENT == 10 ? widen_float16(bits) : __uint_as_float(bits << 16); }
inline float operand(unsigned long long panels, int row, int column) {
  return widen(*(unsigned short *)swizzled(panels + column / 64 * (panels >> 32) + row * 128 + column % 64 * 2));
}

inline void begin_products() {}
inline void commit_products() { running->committed_groups++; }
template <int PENDING>
void await_products() {
  auto &products = running->products;
  auto product = products.begin();
  for (; product != products.end() && product->group < running->committed_groups - PENDING; product++) product->run();
  products.erase(products.begin(), product);
}
template <int PIECES>
void pin(float (&)[PIECES][4]) {}

// left(0 or 1 for the lane's row, k) times right(k, column).
template <int WIDTH, class Left, class Right>
void start_product(float (*c)[4], bool adds, Left left, Right right) {
  auto run = [=] {
    float rows[2][16];
    for (int i = 0; i < 32; i++) rows[i / 16][i % 16] = left(i / 16, i % 16);
    for (int i = 0; i < WIDTH / 4; i++) {
      float &upper = c[i / 2][i % 2], &lower = c[i / 2][2 + i % 2];
      if (!adds) upper = lower = 0;
      for (int k = 0; k < 16; k++) {
        float value = right(k, i / 2 * 8 + own_lane() % 4 * 2 + i % 2);
        upper += rows[0][k] * value, lower += rows[1][k] * value;
      }
    }
  };
  running->products.push_back({run, running->committed_groups});
}

template <int WIDTH>
void multiply_rows(float (*c)[4], unsigned long long a, unsigned long long b, int adds) {
  int upper = threadIdx.x % 128 / 32 * 16 + own_lane() / 4;
  start_product<WIDTH>(
      c, adds, [=](int row, int k) { return operand(a, upper + 8 * row, k); },
      [=](int k, int column) { return operand(b, column, k); });
}

template <int WIDTH, bool TURNED = false>
void multiply(float (*c)[4], const unsigned (&a)[4], unsigned long long b, int adds) {
  struct {
    unsigned short of_lane[4][4][2];
  } quad;
  const Offer *offers = exchange(a, sizeof a) + own_lane() / 4 * 4;
  for (int i = 0; i < 4; i++) memcpy(quad.of_lane[i], offers[i].bytes, sizeof a);
  start_product<WIDTH>(
      c, adds, [=](int row, int k) { return widen(quad.of_lane[k % 8 / 2][k / 8 * 2 + row][k % 2]); },
      [=](int k, int column) { return TURNED ? operand(b, column, k) : operand(b, k, column); });
}
