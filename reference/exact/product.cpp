#include "reference/exact/product.hpp"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <stdexcept>

#include "reference/exact/parallel.hpp"
#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/exact/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

namespace hn = hwy::HWY_NAMESPACE;

// A fused pair is multiplied and added in one instruction, of AVX-512 VNNI.
enum class Word : std::uint8_t { plain, bf16_pair, short_pair, fused_short_pair };

// A tile of c stays in registers, its rows of a in the L1 cache, and a packed block of b in L2.
template <class T, Word word = Word::plain, class Out = T>
struct Blocked {
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr Index lanes = hn::MaxLanes(tag);
  static constexpr Index tile_rows = 6;
  static constexpr Index tile_vectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
  static constexpr Index tile_columns = tile_vectors * lanes;
  static constexpr Index block_depth = 256;
  static_assert(2 * block_depth == short_run);
  static constexpr Index block_columns = (HWY_TARGET == HWY_AVX3 ? 2048 : 768) / sizeof(T);

  using Vector = hn::Vec<decltype(tag)>;

  static constexpr bool sums_integers = word == Word::short_pair || word == Word::fused_short_pair;
  static constexpr hn::ScalableTag<std::conditional_t<sums_integers, std::int32_t, T>> sum_tag{};
  using Sums = hn::Vec<decltype(sum_tag)>;

  static HWY_INLINE Sums add_products(Vector left, Vector right, Sums sums) {
    if constexpr (word == Word::plain) {
      return hn::MulAdd(left, right, sums);
    } else if constexpr (word == Word::short_pair) {
      const hn::ScalableTag<std::int16_t> shorts;
      Sums unused = hn::Zero(sum_tag);  // x86 adds both products of a pair to the first sum
      return hn::ReorderWidenMulAccumulate(sum_tag, hn::BitCast(shorts, left),
                                           hn::BitCast(shorts, right), sums, unused);
    } else if constexpr (word == Word::fused_short_pair) {
      // Highway 1.0 offers neither this instruction nor the next.
      asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
      return sums;
    } else {
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
      return sums;
    }
  }

  static HWY_INLINE void store(Sums sums, Out* to, bool accumulate) {
    const hn::ScalableTag<Out> out_tag;
    const auto put = [&](hn::Vec<decltype(out_tag)> sum, Out* place) {
      hn::StoreU(accumulate ? sum + hn::LoadU(out_tag, place) : sum, out_tag, place);
    };
    if constexpr (!sums_integers) {
      put(sums, to);
    } else if constexpr (std::is_same_v<Out, float>) {
      put(hn::ConvertTo(tag, sums), to);
    } else {
      const hn::Half<decltype(sum_tag)> half;
      put(hn::PromoteTo(out_tag, hn::LowerHalf(half, sums)), to);
      put(hn::PromoteTo(out_tag, hn::UpperHalf(half, sums)), to + lanes / 2);
    }
  }

  // The extra row keeps the panels from sharing the cache's sets.
  static constexpr Index panel_rows(Index depth) { return depth + 1; }

  // Lays a block of b out as panels of [depth, tile_columns], padded with zeros.
  static void pack(MatrixView<const T> b, bool transposed, T* HWY_RESTRICT packed) {
    const Index depth = transposed ? b.columns : b.rows;
    const Index columns = transposed ? b.rows : b.columns;
    // Reading each row from end to end lets the processor prefetch it.
    const Index whole = transposed ? 0 : columns / tile_columns * tile_columns;
    for (Index k = 0; k < depth; ++k)
      for (Index first = 0; first < whole; first += tile_columns)
#pragma GCC unroll 4
        for (Index j = 0; j < tile_columns; j += lanes)
          hn::Store(hn::LoadU(tag, b.row(k) + first + j), tag,
                    packed + first * panel_rows(depth) + k * tile_columns + j);
    for (Index first = whole; first < columns; first += tile_columns) {
      const Index width = std::min(tile_columns, columns - first);
      T* const panel = packed + first * panel_rows(depth);
      if (width < tile_columns) std::fill_n(panel, depth * tile_columns, T{0});
      if (transposed)
        pack_transposed(b.block(first, 0, width, depth), panel);
      else
        for (Index k = 0; k < depth; ++k)
          std::copy_n(b.row(k) + first, width, panel + k * tile_columns);
    }
  }

  static void pack_transposed(MatrixView<const T> b, T* HWY_RESTRICT packed) {
    constexpr Index together = 8;
    Index j = 0;
    for (; j + together <= b.rows; j += together)
      for (Index k = 0; k < b.columns; ++k)
#pragma GCC unroll 8
        for (Index i = 0; i < together; ++i) packed[k * tile_columns + j + i] = b.row(j + i)[k];
    for (; j < b.rows; ++j)
      for (Index k = 0; k < b.columns; ++k) packed[k * tile_columns + j] = b.row(j)[k];
  }

  static HWY_NOINLINE void multiply_tile(MatrixView<const T> a, const T* HWY_RESTRICT panel,
                                         Out* HWY_RESTRICT c, Index c_stride, bool accumulate) {
    Sums sums[tile_rows][tile_vectors];
    const T* a_rows[tile_rows];
#pragma GCC unroll 6
    for (Index i = 0; i < tile_rows; ++i) {
      a_rows[i] = a.row(std::min(i, a.rows - 1));
#pragma GCC unroll 4
      for (Index j = 0; j < tile_vectors; ++j) {
        sums[i][j] = hn::Zero(sum_tag);
        __builtin_prefetch(c + i * c_stride + j * lanes, 1);
      }
    }
    for (Index k = 0; k < a.columns; ++k, panel += tile_columns) {
#pragma GCC unroll 6
      for (Index i = 0; i < tile_rows; ++i) {
        const auto left = hn::Set(tag, a_rows[i][k]);
#pragma GCC unroll 4
        for (Index j = 0; j < tile_vectors; ++j)
          sums[i][j] = add_products(left, hn::Load(tag, panel + j * lanes), sums[i][j]);
      }
    }
#pragma GCC unroll 6
    for (Index i = 0; i < tile_rows; ++i)
#pragma GCC unroll 4
      for (Index j = 0; j < tile_vectors; ++j)
        store(sums[i][j], c + i * c_stride + j * lanes, accumulate);
  }

  static void multiply_block(MatrixView<const T> a, const T* packed, MatrixView<Out> c,
                             ProductOptions options) {
    const bool accumulate = options.accumulate;
    for (Index row = 0; row < c.rows; row += tile_rows) {
      const Index height = std::min(tile_rows, c.rows - row);
      const MatrixView<const T> left =
          a.block(row, 0, height, options.nonzero_a.from(row, 0).of(height, a.columns));
      const Index wanted = options.wanted_c.from(row, 0).of(height, c.columns);
      for (Index column = 0; column < wanted; column += tile_columns) {
        const Index width = std::min(tile_columns, c.columns - column);
        const T* panel = packed + column * panel_rows(a.columns);
        if (height == tile_rows && width == tile_columns) {
          multiply_tile(left, panel, c.row(row) + column, c.stride, accumulate);
          continue;
        }
        Out edge[tile_rows * tile_columns];
        multiply_tile(left, panel, edge, tile_columns, false);
        for (Index i = 0; i < height; ++i) {
          Out* to = c.row(row + i) + column;
          for (Index j = 0; j < width; ++j)
            to[j] = (accumulate ? to[j] : 0) + edge[i * tile_columns + j];
        }
      }
    }
  }

  static void multiply(MatrixView<const T> a, MatrixView<const T> b, MatrixView<Out> c,
                       ProductOptions options) {
    thread_local const auto packed =
        hwy::AllocateAligned<T>(panel_rows(block_depth) * block_columns);
    if (!packed) throw std::bad_alloc();
    for (Index k = 0; k < a.columns; k += block_depth) {
      const Index depth = std::min(block_depth, a.columns - k);
      for (Index column = 0; column < c.columns; column += block_columns) {
        const Index width = std::min(block_columns, c.columns - column);
        pack(options.transpose_b ? b.block(column, k, width, depth)
                                 : b.block(k, column, depth, width),
             options.transpose_b, packed.get());
        multiply_block(a.block(0, k, a.rows, depth), packed.get(),
                       c.block(0, column, c.rows, width),
                       {.accumulate = options.accumulate || k > 0,
                        .nonzero_a = options.nonzero_a.from(0, k),
                        .wanted_c = options.wanted_c.from(0, column)});
      }
    }
  }
};

#else

template <class T>
struct Blocked {
  static void multiply(MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> c,
                       ProductOptions options) {
    multiply_portably(a, b, c, options);
  }
};

#endif

void multiply_doubles(MatrixView<const double> a, MatrixView<const double> b, MatrixView<double> c,
                      ProductOptions options) {
  Blocked<double>::multiply(a, b, c, options);
}

void multiply_floats(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                     ProductOptions options) {
  Blocked<float>::multiply(a, b, c, options);
}

bool bf16_is_fast() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

void multiply_pairs([[maybe_unused]] MatrixView<const float> a,
                    [[maybe_unused]] MatrixView<const float> b,
                    [[maybe_unused]] MatrixView<float> c, [[maybe_unused]] ProductOptions options) {
#if HWY_TARGET == HWY_AVX3
  if (bf16_is_fast()) return Blocked<float, Word::bf16_pair>::multiply(a, b, c, options);
#endif
  throw std::logic_error("this processor has no fast bf16 product");
}

bool shorts_are_fast() { return HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3; }

template <class Out>
void multiply_shorts_into([[maybe_unused]] MatrixView<const float> a,
                          [[maybe_unused]] MatrixView<const float> b,
                          [[maybe_unused]] MatrixView<Out> c,
                          [[maybe_unused]] ProductOptions options) {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni"))
    return Blocked<float, Word::fused_short_pair, Out>::multiply(a, b, c, options);
#endif
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  Blocked<float, Word::short_pair, Out>::multiply(a, b, c, options);
#else
  throw std::logic_error("this processor has no fast product of 16-bit integers");
#endif
}

void multiply_shorts(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                     ProductOptions options) {
  multiply_shorts_into(a, b, c, options);
}

void multiply_shorts_exactly(MatrixView<const float> a, MatrixView<const float> b,
                             MatrixView<double> c, ProductOptions options) {
  multiply_shorts_into(a, b, c, options);
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(multiply_doubles);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_pairs);
HWY_EXPORT(bf16_is_fast);
HWY_EXPORT(multiply_shorts);
HWY_EXPORT(multiply_shorts_exactly);
HWY_EXPORT(shorts_are_fast);

namespace {

template <class T, class Out, class Kernel>
void multiply_in_parts(MatrixView<const T> a, MatrixView<const T> b, MatrixView<Out> c,
                       ProductOptions options, Kernel kernel) {
  const Index depth = a.columns;
  const bool transposed = options.transpose_b;
  if (a.rows != c.rows || (transposed ? b.columns : b.rows) != depth ||
      (transposed ? b.rows : b.columns) != c.columns)
    throw std::invalid_argument("the shapes of a matrix product disagree");
  if (depth == 0) {
    for (Index i = 0; i < c.rows && !options.accumulate; ++i)
      std::fill_n(c.row(i), c.columns, Out{0});
    return;
  }
  constexpr Index part = 1024;
  const Index across = divide_up(c.columns, part);
  for_each_index(divide_up(c.rows, part) * across, [&](Index index) {
    const Index row = index / across * part;
    const Index column = index % across * part;
    const Index height = std::min(part, c.rows - row);
    const Index width = std::min(part, c.columns - column);
    kernel(a.block(row, 0, height, depth),
           transposed ? b.block(column, 0, width, depth) : b.block(0, column, depth, width),
           c.block(row, column, height, width),
           {transposed, options.accumulate, options.nonzero_a.from(row, 0),
            options.wanted_c.from(row, column)});
  });
}

}  // namespace

void multiply(MatrixView<const double> a, MatrixView<const double> b, MatrixView<double> c,
              ProductOptions options) {
  multiply_in_parts(a, b, c, options, HWY_DYNAMIC_DISPATCH(multiply_doubles));
}

void multiply(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
              ProductOptions options) {
  multiply_in_parts(a, b, c, options, HWY_DYNAMIC_DISPATCH(multiply_floats));
}

bool has_fast_bf16() { return HWY_DYNAMIC_DISPATCH(bf16_is_fast)(); }

void multiply_bf16_pairs(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                         ProductOptions options) {
  multiply_in_parts(a, b, c, options, HWY_DYNAMIC_DISPATCH(multiply_pairs));
}

bool has_fast_shorts() { return HWY_DYNAMIC_DISPATCH(shorts_are_fast)(); }

void multiply_short_pairs(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                          ProductOptions options) {
  multiply_in_parts(a, b, c, options, HWY_DYNAMIC_DISPATCH(multiply_shorts));
}

void multiply_short_pairs(MatrixView<const float> a, MatrixView<const float> b,
                          MatrixView<double> c, ProductOptions options) {
  multiply_in_parts(a, b, c, options, HWY_DYNAMIC_DISPATCH(multiply_shorts_exactly));
}

}  // namespace lastbit
#endif
