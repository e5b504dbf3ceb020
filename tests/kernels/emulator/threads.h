// What the emulated driver offers to a kernel that was compiled for the CPU.
#pragma once
#include <cstdint>
#include <functional>
#include <vector>

struct Index {
  unsigned x;
};

struct Copy {
  char *to;
  const char *from;
  int bytes, group;
};

struct PendingProduct {
  std::function<void()> run;
  int group;
};

// What cuTensorMapEncodeTiled writes.
struct PanelMap {
  const char *data;
  uint64_t sizes[3], strides[2];
  unsigned rows, chunks;  // of a panel, and of 16 bytes in its rows
};

struct Thread {
  Index thread_index, block_index, block_size, grid_size;
  char *shared;
  std::vector<Copy> copies;  // started and not yet awaited
  int committed_groups;
  bool has_waited;  // for the kernel before
  std::vector<PendingProduct> products;
};

extern Thread *running;

// Each lane of the warp hands in up to 32 bytes, and gets all of them back.
struct Offer {
  alignas(8) char bytes[32];
};
const Offer *exchange(const void *offer, int bytes);

bool block_barrier(bool vote);
void numbered_barrier(int number, int count, bool waits);
void sleep_until_woken();
void wake_sleepers();
void cluster_arrive();
void cluster_wait();
char *shared_memory_of(int rank);
void fault(const char *what);
