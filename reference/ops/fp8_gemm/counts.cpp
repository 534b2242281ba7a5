// With a = A + r and b = B + s, where A and B are the multiples: a*b = A*B + r*b + A*s. A multiple
// is its value cut toward zero, so these three have the product's sign and last place, and no
// partial sum exceeds sum|a*b|. Proved.
#include "reference/ops/fp8_gemm/counts.hpp"

#include <algorithm>
#include <cmath>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// By Cauchy and Schwarz, the products of two runs with such norms add up to under 2^31.
constexpr double largest_count_norm = 46000;
// A remainder's product costs about as much as 40 products of counts save.
constexpr Index values_per_remainder = 96;

}  // namespace

Counts::Counts(Patterns patterns, const PatternTable<double>& values, double unit)
    : patterns_(patterns), unit_(unit), values_(values) {
  for (std::size_t pattern = 0; pattern < values.size(); ++pattern) {
    counts_[pattern] = static_cast<std::int16_t>(values[pattern] / unit);
    multiples_[pattern] = counts_[pattern] * unit;
  }
}

std::optional<Counts> Counts::of(Patterns patterns, const PatternTable<double>& values,
                                 const PatternTable<Index>& census) {
  if (!has_fast_shorts() || patterns.columns > INT32_MAX) return std::nullopt;
  PatternTable<float> sizes;
  std::ranges::transform(values, sizes.begin(),
                         [](double value) { return static_cast<float>(std::abs(value)); });
  const double least_unit = std::max(largest_norm(patterns, sizes) / largest_count_norm,
                                     std::ranges::max(sizes) / double{INT16_MAX});
  Counts counts(patterns, values, least_unit > 0 ? std::ldexp(2.0, std::ilogb(least_unit)) : 1);
  Index remainders = 0;
  for (std::size_t pattern = 0; pattern < values.size(); ++pattern)
    if (counts.multiples_[pattern] != values[pattern]) remainders += census[pattern];
  if (remainders * values_per_remainder > patterns.rows * patterns.columns) return std::nullopt;
  counts.remainders_.resize(patterns.rows);
  if (remainders > 0) counts.collect_remainders();
  return counts;
}

void Counts::collect_remainders() {
  PatternTable<bool> has_one;
  std::ranges::transform(values_, multiples_, has_one.begin(), std::not_equal_to());
  for_each_block(patterns_.rows, 128, [&, has_one](Index first, Index end) {
    for (Index row = first; row < end; ++row) {
      const std::span patterns(patterns_.row(row), patterns_.columns);
      const auto next = [&](auto from) {
        return std::find_if(from, patterns.end(),
                            [&](std::byte pattern) { return has_one[static_cast<int>(pattern)]; });
      };
      for (auto found = next(patterns.begin()); found != patterns.end(); found = next(found + 1)) {
        const int pattern = static_cast<int>(*found);
        remainders_[row].push_back({static_cast<std::int32_t>(found - patterns.begin()),
                                    static_cast<float>(values_[pattern] - multiples_[pattern])});
      }
    }
  });
}

// A few of the other rows at a time stay in the cache, and share the cost of finding each
// remainder.
template <class Sum>
void Counts::add_remainders(Index first_row, Index rows, Patterns others,
                            const PatternTable<double>& factors, Sum sum_of) const {
  constexpr Index together = 8;
  for (Index first = 0; first < others.rows; first += together) {
    std::array<const std::byte*, together> patterns;
    for (Index j = 0; j < together; ++j)
      patterns[j] = others.row(std::min(first + j, others.rows - 1));
    for (Index i = 0; i < rows; ++i) {
      __builtin_prefetch(&sum_of(std::min(i + 4, rows - 1), first), 1);
      std::array<double, together> parts = {};
      for (const auto [k, value] : remainders_[first_row + i])
#pragma GCC unroll 8
        for (Index j = 0; j < together; ++j)
          parts[j] += value * factors[static_cast<int>(patterns[j][k])];
#pragma GCC unroll 8
      for (Index j = 0; j < together; ++j)
        if (first + j < others.rows) sum_of(i, first + j) += parts[j];
    }
  }
}

void Counts::multiply(const Counts& a, Index first_row, const Counts& b, Index first_column,
                      MatrixView<double> sums) {
  const Index depth = a.patterns_.columns;
  const auto pairs = uninitialised_array<float>((sums.rows + sums.columns) * short_run / 2);
  float* const left = pairs.get();
  float* const right = left + sums.rows * short_run / 2;
  for (Index k = 0; k < depth; k += short_run) {
    const Index run = std::min(short_run, depth - k);
    const Index words = divide_up(run, 2);
    decode(a.patterns_.block(first_row, k, sums.rows, run), a.counts_, left, 2 * words);
    decode(b.patterns_.block(first_column, k, sums.columns, run), b.counts_, right, 2 * words);
    multiply_short_pairs({left, sums.rows, words}, {right, sums.columns, words}, sums,
                         {.transpose_b = true, .accumulate = true});
  }
  const double unit = a.unit_ * b.unit_;
  for (Index i = 0; i < sums.rows; ++i)
    for (double& sum : std::span(sums.row(i), sums.columns)) sum *= unit;
  a.add_remainders(first_row, sums.rows, b.patterns_.block(first_column, 0, sums.columns, depth),
                   b.values_, [=](Index i, Index j) -> double& { return sums.row(i)[j]; });
  b.add_remainders(first_column, sums.columns, a.patterns_.block(first_row, 0, sums.rows, depth),
                   a.multiples_, [=](Index j, Index i) -> double& { return sums.row(i)[j]; });
}

}  // namespace lastbit
