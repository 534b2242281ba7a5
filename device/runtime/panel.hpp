// Tiles of a matrix in shared memory, and the copies that fill them. On NVIDIA's chips a copy runs
// in the background until a wait for it. Elsewhere it is done at once.
#pragma once

#include "device/runtime/dialect.hpp"

namespace lastbit::device {

// Elements are packed from the low end of the first word.
struct alignas(chunk_bytes) Chunk {
  uint32_t words[chunk_bytes / 4];
};

// Rows of `width` chunks. Each row has its chunks in another order, so that those of one column in
// eight neighbouring rows lie in different banks.
template <int height, int width>
struct Panel {
  static_assert(width == 4 || width == 8);
  Chunk chunks[height][width];

  static LASTBIT_DEVICE int place(int row, int chunk) { return chunk ^ (row & 7) * width / 8; }
  LASTBIT_DEVICE Chunk& at(int row, int chunk) { return chunks[row][place(row, chunk)]; }
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

LASTBIT_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Writes zeros, and reads nothing, unless the chunk is `present`.
LASTBIT_DEVICE void start_copy(Chunk& to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&to)),
               "l"(from), "r"(present ? chunk_bytes : 0)
               : "memory");
}

// The copies that this thread has started since the last call become one group.
LASTBIT_DEVICE void group_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the `latest` groups of this thread. Other threads see them after a barrier.
template <int latest>
LASTBIT_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(latest) : "memory");
}

#else

LASTBIT_DEVICE void start_copy(Chunk& to, const void* from, bool present) {
  Chunk chunk{};
  if (present) __builtin_memcpy(&chunk, __builtin_assume_aligned(from, chunk_bytes), sizeof chunk);
  to = chunk;
}

LASTBIT_DEVICE void group_copies() {}

template <int latest>
LASTBIT_DEVICE void wait_for_copies() {}

#endif

// The part of a tensor's rows that a panel is to hold.
template <class Element>
struct PanelSource {
  const Element* data;
  int64_t stride;  // along a row
  int64_t first_column, end_column;
  bool in_chunks;  // see lies_in_chunks
};

constexpr int64_t absent_row = -1;

// Starts this thread's share of filling a panel. `offset_of(row)` is where that row begins, or
// absent_row. Absent rows, and columns past the end, become zeros.
template <int threads, int height, int width, class Element, class OffsetOf>
LASTBIT_DEVICE void fill_panel(Panel<height, width>& panel, const PanelSource<Element>& from,
                               OffsetOf offset_of) {
  constexpr int per_word = sizeof(uint32_t) / sizeof(Element);
  constexpr int per_chunk = sizeof(Chunk) / sizeof(Element);
  constexpr int at_once = threads / width;
  static_assert(height % at_once == 0);
  const int chunk = thread_index() % width;
  const int first_row = thread_index() / width;
  const int64_t column = from.first_column + chunk * int64_t{per_chunk};
  if (from.in_chunks) {
    LASTBIT_UNROLL
    for (int i = 0; i < height / at_once; ++i) {
      const int row = first_row + i * at_once;
      const int64_t offset = offset_of(row);
      const bool present = offset != absent_row && column < from.end_column;
      start_copy(panel.at(row, chunk), from.data + (present ? offset + column : 0), present);
    }
    return;
  }
  LASTBIT_KEEP_LOOP
  for (int row = first_row; row < height; row += at_once) {
    const int64_t offset = offset_of(row);
    const int64_t count = offset == absent_row ? 0 : from.end_column - column;
    LASTBIT_KEEP_LOOP
    for (int first = 0; first < per_chunk; first += per_word) {
      uint32_t word = 0;
      LASTBIT_UNROLL
      for (int i = 0; i < per_word; ++i)
        if (first + i < count)
          word |= uint32_t{from.data[offset + (column + first + i) * from.stride]}
                  << i * 32 / per_word;
      panel.at(row, chunk).words[first / per_word] = word;
    }
  }
}

// Visits the chunks that this thread fills, which it may use after its wait and before a barrier.
template <int threads, int height, int width, class Visit>
LASTBIT_DEVICE void for_own_chunks(Panel<height, width>& panel, Visit visit) {
  constexpr int at_once = threads / width;
  LASTBIT_UNROLL
  for (int i = 0; i < height / at_once; ++i)
    visit(panel.at(thread_index() / width + i * at_once, thread_index() % width));
}

}  // namespace lastbit::device
