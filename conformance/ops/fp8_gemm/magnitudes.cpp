#include "conformance/ops/fp8_gemm/magnitudes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/ops/fp8_gemm/shorts.hpp"

namespace lastbit {
namespace {

// The bits of a bf16, which holds every FP8 value.
using Bf16 = std::uint16_t;

template <class Value>
std::array<Value, 256> table_of(const Magnitudes& operand) {
  std::array<Value, 256> table = {};
  std::ranges::transform(operand.of_pattern, table.begin(), [](float magnitude) -> Value {
    if constexpr (std::is_same_v<Value, Bf16>)
      return std::bit_cast<std::uint32_t>(magnitude) >> 16;
    else
      return static_cast<Value>(magnitude);
  });
  return table;
}

// A function like `decode`, with the operand's table.
template <class Value>
auto decoder_of(const Magnitudes& operand) {
  if constexpr (sizeof(Value) == 2) {
    std::array<std::uint16_t, 128> sizes;
    std::copy_n(table_of<Value>(operand).begin(), sizes.size(), sizes.begin());
    return ShortDecoder(sizes, false);
  } else {
    return [table = table_of<Value>(operand)](Patterns patterns, void* out, Index stride) {
      decode(patterns, table, out, stride);
    };
  }
}

// The operands are decoded to Value, of which each T holds one or two.
template <class Value, class T>
void add_in_steps(const Magnitudes& a, Index first_row, const Magnitudes& b, Index first_column,
                  MatrixView<T> sums,
                  void (*product)(MatrixView<const T>, MatrixView<const T>, MatrixView<T>,
                                  ProductOptions)) {
  constexpr Index per_word = sizeof(Value) == 2 ? 2 : 1;
  const Index most_words = std::min<Index>(short_run / 2, divide_up(a.patterns.columns, per_word));
  const auto values = uninitialised_array<T>((sums.rows + sums.columns) * most_words);
  T* const left = values.get();
  T* const right = left + sums.rows * most_words;
  const auto decode_a = decoder_of<Value>(a);
  const auto decode_b = decoder_of<Value>(b);
  for (Index k = 0; k < a.patterns.columns; k += most_words * per_word) {
    const Index depth = std::min(most_words * per_word, a.patterns.columns - k);
    const Index words = divide_up(depth, per_word);
    decode_a(a.patterns.block(first_row, k, sums.rows, depth), left, words * per_word);
    decode_b(b.patterns.block(first_column, k, sums.columns, depth), right, words * per_word);
    product({left, sums.rows, words}, {right, sums.columns, words}, sums,
            {.transpose_b = true, .accumulate = true});
  }
}

}  // namespace

Magnitudes::Magnitudes(const Tensor& tensor, Index group, double floor)
    : format(tensor.format()),
      patterns{tensor.bytes().data() + group * tensor.extent(-2) * tensor.extent(-1),
               tensor.extent(-2), tensor.extent(-1)} {
  for (std::size_t pattern = 0; pattern < of_pattern.size(); ++pattern)
    if (const double value = std::abs(format.decode(pattern)); std::isfinite(value) && value != 0)
      of_pattern[pattern] = static_cast<float>(std::max(value, floor));
}

template <class T>
void add_magnitudes(const Magnitudes& a, Index first_row, const Magnitudes& b, Index first_column,
                    MatrixView<T> sums) {
  if constexpr (std::is_same_v<T, float>)
    if (has_fast_bf16())
      return add_in_steps<Bf16>(a, first_row, b, first_column, sums, multiply_bf16_pairs);
  add_in_steps<T, T>(a, first_row, b, first_column, sums, multiply);
}

template void add_magnitudes(const Magnitudes&, Index, const Magnitudes&, Index, MatrixView<float>);
template void add_magnitudes(const Magnitudes&, Index, const Magnitudes&, Index,
                             MatrixView<double>);

// Rounding up adds under sqrt(short_run) < 23 units to a run's norm, which so stays below 2^15.
// Then each count fits, and by Cauchy and Schwarz a run's products add up to under 2^30.
ShortMagnitudes::Operand::Operand(const Magnitudes& exact)
    : counts(exact), norm(largest_norm(exact.patterns, exact.of_pattern)) {
  constexpr double largest_count = 32700;
  if (norm > 0) unit = std::ldexp(1.0, std::ilogb(norm / largest_count) + 1);
  std::array<float, 256> added = {};
  for (std::size_t pattern = 0; pattern < added.size(); ++pattern) {
    const double magnitude = exact.of_pattern[pattern];
    // A pattern above the norm does not occur.
    const double count = std::min(std::ceil(magnitude / unit), largest_count);
    counts.of_pattern[pattern] = static_cast<float>(count);
    added[pattern] = static_cast<float>(count * unit - magnitude);
  }
  excess = largest_norm(exact.patterns, added);
}

ShortMagnitudes::ShortMagnitudes(const Magnitudes& a, const Magnitudes& b) : a_(a), b_(b) {}

bool ShortMagnitudes::fill(Index first_row, Index first_column, MatrixView<float> sums) const {
  // The same inequality limits what the rounding adds to any sum. Sums this large can bear it.
  const auto runs = static_cast<double>(divide_up(a_.counts.patterns.columns, short_run));
  const double least = 1025 * runs * (a_.excess * (b_.norm + b_.excess) + a_.norm * b_.excess);
  if (!has_fast_shorts() || least > runs * a_.norm * b_.norm / 2) return false;

  add_in_steps<std::int16_t>(a_.counts, first_row, b_.counts, first_column, sums,
                             multiply_short_pairs);
  const auto unit = static_cast<float>(a_.unit * b_.unit);
  const auto limit = static_cast<float>(least);
  int too_small = 0;
  for (Index i = 0; i < sums.rows; ++i)
    for (float& sum : std::span(sums.row(i), sums.columns)) {
      sum *= unit;
      too_small |= static_cast<int>(sum < limit);
    }
  for (Index i = 0; too_small != 0 && i < sums.rows; ++i) std::fill_n(sums.row(i), sums.columns, 0);
  return too_small == 0;
}

}  // namespace lastbit
