// The two products of portable attention, forward and backward, between a block's own rows and a
// tile of 32 others. Columns pass through shared memory in chunks, so their number does not change
// its size. Every thread of the block must call these.
#pragma once

#include "device/ops/attention/rows.hpp"

namespace lastbit::device {

constexpr int depth_chunk = 32;
static_assert(depth_chunk == Attention::tile_keys);

// A number for each pair of an own row and a row of the tile.
template <class T, class Tiles>
using Pairs = T[Tiles::rows][Attention::tile_keys + 1];

template <class T, class Tiles>
struct Chunks {
  T own[Tiles::rows][depth_chunk + 1];
  T tile[depth_chunk][depth_chunk + 1];  // [column][row] for dot products, and else [row][column]
};

// The columns of a tensor, whose rows are known by their origins.
struct Columns : View<1> {
  float factor;  // k_scale or v_scale

  LASTBIT_DEVICE explicit Columns(const View<4>& of, float times = 1)
      : View<1>{of, {of.strides[3]}}, factor(times) {}
};

template <bool transpose, class T, class Tiles>
LASTBIT_DEVICE void load_tile(const Columns& from, const TileOrigins& origins, int first_column,
                              int end_column, Chunks<T, Tiles>& chunks) {
  const int column = thread_index() % depth_chunk;
  if (first_column + column >= end_column) {
    // Weighted sums run over whole chunks.
    for (int row = thread_index() / depth_chunk; row < Attention::tile_keys && !transpose;
         row += Tiles::threads / depth_chunk)
      chunks.tile[row][column] = 0;
    return;
  }
  const int64_t offset = from.at(first_column + column);
  constexpr int apart = Tiles::threads / depth_chunk;
  constexpr int in_flight = 4;  // A load that is decoded at once makes the next one wait for it.
  LASTBIT_KEEP_LOOP
  for (int first = thread_index() / depth_chunk; first < Attention::tile_keys;
       first += in_flight * apart) {
    uint64_t bits[in_flight];
    LASTBIT_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int64_t origin = origins.of[first + i * apart];
      bits[i] = origin != absent ? load_any_bits(from, origin + offset) : 0;
    }
    LASTBIT_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int row = first + i * apart;
      (transpose ? chunks.tile[column][row] : chunks.tile[row][column]) =
          decode_any<T>(bits[i], from.format) * from.factor;
    }
  }
}

// Leaves this thread's share of its row's dot products in `dots`. With `again`, the last call had
// the same own rows.
template <class T, class Tiles>
LASTBIT_DEVICE void dot_products(const Columns& own, int64_t own_origin, const Columns& others,
                                 const TileOrigins& origins, int depth, bool again,
                                 Chunks<T, Tiles>& chunks, Pairs<T, Tiles>& dots) {
  constexpr int share = depth_chunk / Tiles::lanes;
  const int own_row = thread_index() / Tiles::lanes;
  const int first = thread_index() % Tiles::lanes * share;
  const bool is_loaded = again && depth <= depth_chunk;
  T sums[share] = {};
  LASTBIT_KEEP_LOOP
  for (int d0 = 0; d0 < depth; d0 += depth_chunk) {
    const int count = own_origin != absent ? smaller(depth_chunk, depth - d0) : 0;
    barrier();
    LASTBIT_KEEP_LOOP
    for (int d = first; d < smaller(first + share, count) && !is_loaded; ++d)
      chunks.own[own_row][d] = load<T>(own, own_origin + own.at(d0 + d));
    load_tile<true>(others, origins, d0, depth, chunks);
    barrier();
    for (int d = 0; d < count; ++d) {
      LASTBIT_UNROLL
      for (int j = 0; j < share; ++j)
        sums[j] = fma(chunks.own[own_row][d], chunks.tile[d][first + j], sums[j]);
    }
  }
  LASTBIT_UNROLL
  for (int j = 0; j < share; ++j) dots[own_row][first + j] = sums[j];
}

// A thread's share of its row's weighted sums, over the block's columns.
template <class T, class Tiles>
class WeightedSums {
 public:
  LASTBIT_DEVICE explicit WeightedSums(const BlockShare& block)
      : first_column_(block.first_column),
        columns_(block.columns),
        exists_(own_row() < block.rows) {}

  // Multiplies the sums by `rescale`, and adds the tile's rows times their weights.
  LASTBIT_DEVICE void add(T rescale, const Pairs<T, Tiles>& weights, const Columns& from,
                          const TileOrigins& origins, Chunks<T, Tiles>& chunks) {
    LASTBIT_KEEP_LOOP
    for (int chunk = 0; chunk * depth_chunk < columns_; ++chunk) {
      barrier();
      load_tile<false>(from, origins, first_column_ + chunk * depth_chunk, first_column_ + columns_,
                       chunks);
      barrier();
      if (!exists_) continue;
      T sums[share];
      exchange(chunk, [&](int j, T& held) { sums[j] = held * rescale; });
      LASTBIT_KEEP_LOOP
      for (int row = 0; row < Attention::tile_keys; ++row) {
        const T weight = weights[own_row()][row];
        if (weight == 0) continue;  // a hidden row may be NaN or infinite
        LASTBIT_UNROLL
        for (int j = 0; j < share; ++j)
          sums[j] = fma(weight, chunks.tile[row][first() + j], sums[j]);
      }
      exchange(chunk, [&](int j, T& held) { held = sums[j]; });
    }
  }

  // Calls visit(column, sum). The sums pass through `chunks`, so that it needs no unrolling.
  template <class Visit>
  LASTBIT_DEVICE void for_each(Chunks<T, Tiles>& chunks, Visit visit) {
    T* own = chunks.own[own_row()] + first();
    LASTBIT_KEEP_LOOP
    for (int chunk = 0; chunk * depth_chunk < columns_ && exists_; ++chunk) {
      exchange(chunk, [&](int j, T& held) { own[j] = held; });
      const int column = chunk * depth_chunk + first();
      LASTBIT_KEEP_LOOP
      for (int j = 0; j < smaller(+share, columns_ - column); ++j)
        visit(first_column_ + column + j, own[j]);
    }
  }

 private:
  static constexpr int share = depth_chunk / Tiles::lanes;
  static constexpr int max_chunks = Tiles::columns / depth_chunk;
  static LASTBIT_DEVICE int own_row() { return thread_index() / Tiles::lanes; }
  static LASTBIT_DEVICE int first() { return thread_index() % Tiles::lanes * share; }

  // A GPU keeps an array in registers only if its indices are constants.
  template <class Visit>
  LASTBIT_DEVICE void exchange(int chunk, Visit visit) {
    LASTBIT_UNROLL
    for (int known = 0; known < max_chunks; ++known) {
      if (known != chunk) continue;
      LASTBIT_UNROLL
      for (int j = 0; j < share; ++j) visit(j, sums_[known][j]);
    }
  }

  const int first_column_, columns_;
  const bool exists_;
  T sums_[max_chunks][share] = {};
};

}  // namespace lastbit::device
