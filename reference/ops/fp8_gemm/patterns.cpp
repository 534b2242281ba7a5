#include "reference/ops/fp8_gemm/patterns.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

Index rows_per_task(Patterns patterns) { return divide_up(1 << 18, patterns.columns + 1); }

}  // namespace

PatternTable<Index> census_of(Patterns patterns) {
  PatternTable<Index> total = {};
  if (patterns.columns == 0) return total;
  std::mutex mutex;
  for_each_block(patterns.rows, rows_per_task(patterns), [&](Index first, Index end) {
    // With one table, each count would wait for the one before it.
    constexpr Index together = 4;
    std::array<PatternTable<Index>, together> own = {};
    for (Index row = first; row < end; ++row) {
      const std::byte* const from = patterns.row(row);
      Index k = 0;
      for (const Index last = patterns.columns - together; k <= last; k += together)
#pragma GCC unroll 4
        for (Index i = 0; i < together; ++i) ++own[i][static_cast<int>(from[k + i])];
      for (; k < patterns.columns; ++k) ++own[0][static_cast<int>(from[k])];
    }
    const std::scoped_lock lock(mutex);
    for (const PatternTable<Index>& part : own)
      std::ranges::transform(total, part, total.begin(), std::plus());
  });
  return total;
}

double largest_norm(Patterns patterns, const PatternTable<float>& values) {
  PatternTable<double> squares;
  std::ranges::transform(values, squares.begin(), [](double value) { return value * value; });
  const auto square = [&](std::byte pattern) { return squares[static_cast<int>(pattern)]; };
  std::vector<double> of_row(patterns.rows);
  for_each_block(patterns.rows, rows_per_task(patterns), [&](Index first, Index end) {
    for (Index row = first; row < end; ++row)
      for (Index k = 0; k < patterns.columns; k += short_run) {
        const std::byte* run = patterns.row(row) + k;
        const std::byte* stop = run + std::min(short_run, patterns.columns - k);
        of_row[row] =
            std::max(of_row[row], std::transform_reduce(run, stop, 0.0, std::plus(), square));
      }
  });
  return of_row.empty() ? 0 : std::sqrt(std::ranges::max(of_row));
}

}  // namespace lastbit
