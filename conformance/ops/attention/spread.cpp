#include "conformance/ops/attention/spread.hpp"

#include <algorithm>

#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conformance/ops/attention/spread.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A tile of y and its sums stay in registers while the keys go by.
template <class T>
struct Spreads {
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr Index lanes = hn::MaxLanes(tag);
  static constexpr Index tile_rows = HWY_TARGET == HWY_AVX3 ? 6 : 3;
  static constexpr Index tile_vectors = 2;
  static constexpr Index tile_columns = tile_vectors * lanes;
  static_assert(tile_columns <= spread_overhang);
  // A strip of v is copied first: rows a power of two apart evict one another from the cache.
  static constexpr Index strip_keys = 16384 / sizeof(T) / tile_columns;

  static HWY_NOINLINE void add_tile(MatrixView<const T> influences, const T* strip, const T* y,
                                    MatrixView<T> spreads) {
    hn::Vec<decltype(tag)> centres[tile_rows][tile_vectors];
    hn::Vec<decltype(tag)> sums[tile_rows][tile_vectors];
    const T* rows[tile_rows];
#pragma GCC unroll 6
    for (Index i = 0; i < tile_rows; ++i) {
      const Index row = std::min(i, influences.rows - 1);
      rows[i] = influences.row(row);
#pragma GCC unroll 2
      for (Index j = 0; j < tile_vectors; ++j) {
        centres[i][j] = hn::LoadU(tag, y + row * spreads.stride + j * lanes);
        sums[i][j] = hn::Zero(tag);
      }
    }
    for (Index key = 0; key < influences.columns; ++key, strip += tile_columns) {
#pragma GCC unroll 6
      for (Index i = 0; i < tile_rows; ++i) {
        const auto influence = hn::Set(tag, rows[i][key]);
#pragma GCC unroll 2
        for (Index j = 0; j < tile_vectors; ++j) {
          const auto distance = hn::Abs(hn::Load(tag, strip + j * lanes) - centres[i][j]);
          sums[i][j] = hn::MulAdd(influence, distance, sums[i][j]);
        }
      }
    }
    T tile[tile_rows][tile_columns];
#pragma GCC unroll 6
    for (Index i = 0; i < tile_rows; ++i)
#pragma GCC unroll 2
      for (Index j = 0; j < tile_vectors; ++j) hn::StoreU(sums[i][j], tag, &tile[i][j * lanes]);
    for (Index i = 0; i < spreads.rows; ++i)
      for (Index j = 0; j < spreads.columns; ++j) spreads.row(i)[j] += tile[i][j];
  }

  static void sum(MatrixView<const T> influences, MatrixView<const T> v, const T* y, T* spreads,
                  Reach nonzero) {
    const MatrixView<T> sums = {spreads, influences.rows, v.columns};
    std::fill_n(spreads, sums.rows * sums.columns, T{0});
    HWY_ALIGN T strip[strip_keys * tile_columns];
    for (Index first_key = 0; first_key < v.rows; first_key += strip_keys) {
      const Index keys = std::min(strip_keys, v.rows - first_key);
      for (Index column = 0; column < v.columns; column += tile_columns) {
        for (Index key = 0; key < keys; ++key)
          for (Index j = 0; j < tile_columns; j += lanes)
            hn::Store(hn::LoadU(tag, v.row(first_key + key) + column + j), tag,
                      strip + key * tile_columns + j);
        for (Index row = 0; row < sums.rows; row += tile_rows) {
          const Index height = std::min(tile_rows, sums.rows - row);
          const Index reached = nonzero.from(row, first_key).of(height, keys);
          if (reached == 0) continue;
          add_tile(influences.block(row, first_key, height, reached), strip,
                   y + row * v.columns + column,
                   sums.block(row, column, height, std::min(tile_columns, v.columns - column)));
        }
      }
    }
  }
};

void spread_doubles(MatrixView<const double> influences, MatrixView<const double> v,
                    const double* y, double* spreads, Reach nonzero) {
  Spreads<double>::sum(influences, v, y, spreads, nonzero);
}

void spread_floats(MatrixView<const float> influences, MatrixView<const float> v, const float* y,
                   float* spreads, Reach nonzero) {
  Spreads<float>::sum(influences, v, y, spreads, nonzero);
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(spread_doubles);
HWY_EXPORT(spread_floats);

void sum_spreads(MatrixView<const double> influences, MatrixView<const double> v, const double* y,
                 double* spreads, Reach nonzero) {
  HWY_DYNAMIC_DISPATCH(spread_doubles)(influences, v, y, spreads, nonzero);
}

void sum_spreads(MatrixView<const float> influences, MatrixView<const float> v, const float* y,
                 float* spreads, Reach nonzero) {
  HWY_DYNAMIC_DISPATCH(spread_floats)(influences, v, y, spreads, nonzero);
}

}  // namespace lastbit
#endif
