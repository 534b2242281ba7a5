// What the GEMM kernels share: finding a block's tile, reading its operands and their scales, and
// finishing its elements.
#pragma once

#include "device/ops/gemm/gemm.hpp"
#include "device/ops/spans.hpp"

namespace lastbit::device {

struct GemmTile {
  int64_t group, first_row, first_column;
  int valid_rows;  // the rest, up to `rows`, are padding
  int rows, columns;
};

// The rows from a tile's first to the end of its group.
struct GroupRows {
  int64_t group, first, valid_end, end;
};

// Group g's tiles start at the slot offsets[g] / tile + g, which leaves room for each short last
// tile. The padding after the last offset is one more group.
LASTBIT_DEVICE GroupRows packed_rows(const Gemm& job, int64_t slot, int tile) {
  const auto start = [&](int64_t g) { return load_count(job.offsets, job.offsets.at(g), job.m); };
  const int64_t group =
      last_where(job.groups, [&](int64_t g) { return start(g) / tile + g <= slot; });
  const int64_t first = start(group) % tile + (slot - group) * tile;
  if (group == job.groups) return {group, first, 0, job.m};
  const int64_t end = start(group + 1);
  return {group, first, end, end};
}

LASTBIT_DEVICE GroupRows batched_rows(const Gemm& job, int64_t slot, int tile) {
  const int64_t down = ceil_div(job.m, tile);
  const int64_t group = slot / down;
  const int64_t valid =
      job.rows.data == nullptr ? job.m : load_count(job.rows, job.rows.at(group), job.m);
  return {group, slot % down * tile, valid, job.m};
}

template <class Tiles>
LASTBIT_DEVICE GemmTile gemm_tile(const Tiles& job, int64_t block) {
  const int64_t across = ceil_div(job.n, Tiles::tile);
  const int64_t column = block % across * Tiles::tile;
  const GroupRows rows = job.offsets.data != nullptr
                             ? packed_rows(job, block / across, Tiles::tile)
                             : batched_rows(job, block / across, Tiles::tile);
  const auto within_tile = [](int64_t count) {
    return static_cast<int>(smaller<int64_t>(larger<int64_t>(count, 0), Tiles::tile));
  };
  return {rows.group,
          rows.first,
          column,
          within_tile(rows.valid_end - rows.first),
          within_tile(rows.end - rows.first),
          within_tile(job.n - column)};
}

// An element less its zero. f32 holds that exactly.
LASTBIT_DEVICE float load_element(const GemmOperand& from, int64_t group, int64_t row, int64_t k) {
  const float value = load_quantized(from.values, from.values.at(group, row, k));
  if (from.zero.data == nullptr) return value;
  const int64_t offset = from.zero.at(group, row / from.block_rows, k / from.block_depth);
  return value - static_cast<float>(load_integer(from.zero, offset));
}

// The product of those of a row's scales that do not vary along K.
LASTBIT_DEVICE float row_scale(const GemmOperand& of, int64_t group, int64_t row) {
  float scale = 1;
  if (of.scale.data != nullptr && !of.scales_runs)
    scale = load_quantized(of.scale, of.scale.at(group, row / of.block_rows, 0));
  if (of.global_scale.data != nullptr)
    scale *= load<float>(of.global_scale, of.global_scale.at(group, 0));
  return scale;
}

// The scales of a run of K: those of the tile's rows, and then those of its columns.
struct RunScales {
  float of[2 * MediumTiles::tile];

  // Two roundings a run, of the contract's six.
  LASTBIT_DEVICE float add_run(float total, float run, int row, int column) const {
    return fma(run, of[row] * of[MediumTiles::tile + column], total);
  }
};

// The row of a scale tensor from which a thread fills its place in RunScales.
class RunScaleReader {
 public:
  static_assert(MediumTiles::threads == 2 * MediumTiles::tile);

  LASTBIT_DEVICE RunScaleReader(const Gemm& job, const GemmTile& tile) {
    const int line = thread_index() % MediumTiles::tile;
    if (thread_index() < MediumTiles::tile) {
      if (line < tile.valid_rows) point_to(job.a, tile.group, tile.first_row + line);
    } else if (line < tile.columns) {
      point_to(job.b, tile.group, tile.first_column + line);
    }
  }

  // For the run that holds `k`.
  LASTBIT_DEVICE void fill(RunScales& scales, int64_t k) const {
    scales.of[thread_index()] =
        scale_.data == nullptr ? 1.0F : load_quantized(scale_, origin_ + scale_.at(k / depth_));
  }

 private:
  LASTBIT_DEVICE void point_to(const GemmOperand& of, int64_t group, int64_t row) {
    if (!of.scales_runs) return;
    scale_ = {of.scale, {of.scale.strides[2]}};
    origin_ = of.scale.at(group, row / of.block_rows, 0);
    depth_ = of.block_depth;
  }

  View<1> scale_{};
  int64_t origin_ = 0;
  int64_t depth_ = 1;
};

// A tile's sums pass through shared memory, `height` rows at a time, so that stores coalesce.
template <class Tiles>
struct TileSums {
  static constexpr int height = Tiles::tile < 64 ? Tiles::tile : 64;
  float sums[height][Tiles::tile + 1];
  float a_scales[Tiles::tile];
};

// Scales, adds the bias and stores. That takes one rounding in f32 for each scale and the bias, and
// one more for an f64 bias. `put_sums(row)` fills shared.sums from that row on.
template <class Tiles, class PutSums>
LASTBIT_DEVICE void finish_tile(const Tiles& job, const GemmTile& tile, TileSums<Tiles>& shared,
                                PutSums put_sums) {
  const int thread = thread_index();
  if (thread < tile.valid_rows)
    shared.a_scales[thread] = row_scale(job.a, tile.group, tile.first_row + thread);
  const int column = thread % Tiles::tile;
  const int64_t n = tile.first_column + column;
  F32 b_scale = 0.0F;
  F32 bias = 0.0F;
  if (tile.valid_rows > 0 && column < tile.columns) {
    b_scale = row_scale(job.b, tile.group, n);
    if (job.bias.data != nullptr) bias = load_any<float>(job.bias, job.bias.at(tile.group, n));
  }
  const int64_t origin = job.y.at(tile.group, tile.first_row, n);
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
