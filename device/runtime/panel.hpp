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

// The chunks of a panel that one thread of a block fills: one column of them, in every few rows.
template <int threads, int width, class Element>
struct PanelShare {
  static constexpr int per_word = sizeof(uint32_t) / sizeof(Element);
  static constexpr int per_chunk = sizeof(Chunk) / sizeof(Element);
  static constexpr int rows_apart = threads / width;

  // The thread's first element in one of its rows. An absent row is not read.
  struct Source {
    const Element* first;
    bool present;
  };

  static LASTBIT_DEVICE int row(int i) { return thread_index() / width + i * rows_apart; }
  static LASTBIT_DEVICE int column() { return thread_index() % width * per_chunk; }
  template <int height>
  static LASTBIT_DEVICE Chunk& chunk(Panel<height, width>& panel, int i) {
    static_assert(height % rows_apart == 0 && rows_apart % 8 == 0);
    return panel.chunks[row(i)][panel.place(row(0), thread_index() % width)];
  }

  // Starts the copies from `source_of(i)` to row(i). Absent rows, and all after the first `columns`
  // elements of a row, become zeros. For `in_chunks`, see lies_in_chunks.
  template <int height, class SourceOf>
  static LASTBIT_DEVICE void fill(Panel<height, width>& panel, int columns, int64_t stride,
                                  bool in_chunks, SourceOf source_of) {
    if (in_chunks) {
      LASTBIT_UNROLL
      for (int i = 0; i < height / rows_apart; ++i) {
        const Source from = source_of(i);
        start_copy(chunk(panel, i), from.first, from.present && column() < columns);
      }
      return;
    }
    LASTBIT_KEEP_LOOP
    for (int i = 0; i < height / rows_apart; ++i) {
      const Source from = source_of(i);
      const int count = from.present ? columns - column() : 0;
      LASTBIT_KEEP_LOOP
      for (int first = 0; first < per_chunk; first += per_word) {
        uint32_t word = 0;
        LASTBIT_UNROLL
        for (int e = 0; e < per_word; ++e)
          if (first + e < count)
            word |= uint32_t{from.first[(first + e) * stride]} << e * 32 / per_word;
        chunk(panel, i).words[first / per_word] = word;
      }
    }
  }

  // A thread may use its own chunks after its wait, and before a barrier.
  template <int height, class Visit>
  static LASTBIT_DEVICE void for_chunks(Panel<height, width>& panel, Visit visit) {
    LASTBIT_UNROLL
    for (int i = 0; i < height / rows_apart; ++i) visit(chunk(panel, i));
  }
};

// A window that slides over a matrix, and fills panels from it. It carries the thread's address
// along, since working that out afresh takes as long as the products that it feeds.
template <int threads, int width, class Element>
class PanelWindow {
 public:
  using Share = PanelShare<threads, width, Element>;

  // The matrix is the last two axes of `of`, and the window's corner is at the offset `corner`.
  template <int rank>
  LASTBIT_DEVICE PanelWindow(const View<rank>& of, int64_t corner, bool in_chunks)
      : row_stride_(of.strides[rank - 2]),
        column_stride_(of.strides[rank - 1]),
        in_chunks_(in_chunks),
        own_(static_cast<const Element*>(of.data) + corner) {
    slide(Share::row(0), Share::column());
  }

  LASTBIT_DEVICE void slide(int rows, int columns) {
    own_ += rows * row_stride_ + columns * column_stride_;
  }

  // Only the rows from `begin` up to `end` are read, and of those the first `columns` elements.
  template <int height>
  LASTBIT_DEVICE void fill(Panel<height, width>& panel, int begin, int end, int columns) const {
    Share::fill(panel, columns, column_stride_, in_chunks_, [&](int i) {
      return typename Share::Source{own_ + i * Share::rows_apart * row_stride_,
                                    Share::row(i) >= begin && Share::row(i) < end};
    });
  }

 private:
  int64_t row_stride_, column_stride_;
  bool in_chunks_;
  const Element* own_;
};

}  // namespace lastbit::device
