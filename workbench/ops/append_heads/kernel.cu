// AppendHeads: cuts a stacked projection into heads, rotates Q and K, and writes K and V into the cache.
#include "arguments.h"
#include "elements.cuh"

DEVICE void rotate(const AppendArguments &a, unsigned token, unsigned pair, float (&x)[2]) {
  unsigned long long row = token;
  if (a.positions) row = a.counts_on ? a.positions[0] + token % a.length * 1ull : a.positions[token];
  if (row >= a.table_rows) return;
  long long angle = row * (a.head_size / 2) + pair;
  float cos = read_element(a.cos, angle), sin = read_element(a.sin, angle), first = x[0];
  x[0] = first * cos - x[1] * sin;
  x[1] = x[1] * cos + first * sin;
}

KERNEL(APPEND_THREADS) void append_heads(PARAMETER(AppendArguments) a) {
  unsigned half = a.head_size / 2, heads = a.query_heads + 2 * a.kv_heads;
  unsigned token = blockIdx.x / a.token_blocks, item = blockIdx.x % a.token_blocks * APPEND_THREADS + threadIdx.x;
  unsigned head = item / half, pair = item % half;
  if (head >= heads) return;
  long long batch = token / a.length, step = token % a.length;
  bool is_query = head < a.query_heads, is_value = head >= a.query_heads + a.kv_heads;
  long long own_head =
      is_query ? batch * a.query_heads + head : batch * a.kv_heads + (head - a.query_heads) % a.kv_heads;

  unsigned columns[2];
  long long places[2];
  float x[2];
  for (int i = 0; i < 2; i++) {
    columns[i] = a.interleaved ? 2 * pair + i : pair + i * half;
    x[i] = read_element(a.qkv, ((long long)token * heads + head) * a.head_size + columns[i]);
    places[i] = is_query ? step : a.places[(own_head * a.length + step) * a.head_size + columns[i]];
  }
  if (a.cos && !is_value) rotate(a, token, pair, x);

  char *target = is_query ? a.q : is_value ? a.v : a.k;
  long long rows = is_query ? a.length : a.capacity;
  for (int i = 0; i < 2; i++) {
    long long row = places[i] < 0 ? places[i] + rows : places[i];
    if (row >= 0 && row < rows) write_element(target, (own_head * rows + row) * a.head_size + columns[i], x[i]);
  }
}
