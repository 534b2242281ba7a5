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
    PatternTable<Index> own = {};
    for (Index row = first; row < end; ++row)
      for (const std::byte pattern : std::span(patterns.row(row), patterns.columns))
        ++own[static_cast<int>(pattern)];
    const std::scoped_lock lock(mutex);
    std::ranges::transform(total, own, total.begin(), std::plus());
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
