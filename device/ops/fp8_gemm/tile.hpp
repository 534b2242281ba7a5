// What the GEMM kernels share: finding a block's tile, and finishing its elements.
#pragma once

#include "device/ops/fp8_gemm/gemm.hpp"
#include "device/runtime/numbers.hpp"

namespace lastbit::device {

struct GemmTile {
  int64_t batch, first_row, first_column;
  int valid_rows;  // the rest, up to `rows`, are a group's padding
  int rows, columns;
};

template <class Tiles>
LASTBIT_DEVICE GemmTile gemm_tile(const Tiles& job, int64_t block) {
  const int64_t across = ceil_div(job.n, Tiles::tile);
  const int64_t down = ceil_div(job.m, Tiles::tile);
  const int64_t batch = block / across / down;
  const int64_t row = block / across % down * Tiles::tile;
  const int64_t column = block % across * Tiles::tile;
  const int64_t valid =
      job.rows.data == nullptr ? job.m : load_count(job.rows, job.rows.at(batch), job.m);
  const auto within_tile = [](int64_t count) {
    return static_cast<int>(smaller<int64_t>(larger<int64_t>(count, 0), Tiles::tile));
  };
  return {batch,
          row,
          column,
          within_tile(valid - row),
          within_tile(job.m - row),
          within_tile(job.n - column)};
}

// A tile's sums pass through shared memory, `height` rows at a time, so that stores coalesce.
template <class Tiles>
struct TileSums {
  static constexpr int height = Tiles::tile < 64 ? Tiles::tile : 64;
  float sums[height][Tiles::tile + 1];
  float a_scales[Tiles::tile];
};

// Scales, adds the bias and stores. That takes three roundings in f32, and one more for an f64
// bias: within the contract's 4u(S + |bias|). `put_sums(row)` fills shared.sums from that row on.
template <class Tiles, class PutSums>
LASTBIT_DEVICE void finish_tile(const Tiles& job, const GemmTile& tile, TileSums<Tiles>& shared,
                                PutSums put_sums) {
  const int thread = thread_index();
  if (thread < tile.valid_rows)
    shared.a_scales[thread] =
        load<float>(job.a_scale, job.a_scale.at(tile.batch, tile.first_row + thread));
  const int column = thread % Tiles::tile;
  const int64_t n = tile.first_column + column;
  F32 b_scale = 0.0F;
  F32 bias = 0.0F;
  if (tile.valid_rows > 0 && column < tile.columns) {
    b_scale = load<float>(job.b_scale, job.b_scale.at(tile.batch, n));
    if (job.bias.data != nullptr) bias = load_any<float>(job.bias, job.bias.at(tile.batch, n));
  }
  const int64_t origin = job.y.at(tile.batch, tile.first_row, n);
  const int rows = job.zero_padding ? tile.rows : tile.valid_rows;
  LASTBIT_KEEP_LOOP
  for (int first = 0; first < rows; first += shared.height) {
    if (first > 0) barrier();
    put_sums(first);
    barrier();
    const int end = column < tile.columns ? smaller(first + shared.height, rows) : 0;
    LASTBIT_KEEP_LOOP
    for (int row = first + thread / Tiles::tile; row < end; row += Tiles::threads / Tiles::tile) {
      F32 value = 0.0F;
      if (row < tile.valid_rows)
        value = shared.sums[row - first][column] * b_scale * shared.a_scales[row] + bias;
      store(job.y, origin + row * job.y.strides[1], value);
    }
  }
}

}  // namespace lastbit::device
