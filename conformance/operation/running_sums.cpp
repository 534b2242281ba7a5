#include "conformance/operation/running_sums.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lastbit {
namespace {

// A fold's period is one of these times a power of two.
constexpr std::size_t odd_factors[] = {1, 3, 5, 7};

// A split sum deals out tiles of at least this many terms, to at most this many splits.
constexpr std::size_t least_tile = 8;
constexpr std::size_t most_splits = 16;

struct Sizes {
  double norm;
  double span;
};

struct RunningSum {
  double sum = 0;
  double lowest = 0;
  double highest = 0;

  void add(double term) {
    sum += term;
    lowest = std::min(lowest, sum);
    highest = std::max(highest, sum);
  }
  double range() const { return highest - lowest; }
};

Sizes sizes_of(std::span<const double> terms) {
  RunningSum running;
  double squares = 0;
  for (const double term : terms) {
    running.add(term);
    squares += term * term;
  }
  if (!std::isfinite(running.sum)) return {INFINITY, INFINITY};
  const double range = running.range();
  if (std::isnormal(squares) || range == 0) return {std::sqrt(squares), range};
  // An f64's square can leave double's range, and no term is greater than the range.
  squares = 0;
  for (const double term : terms) squares += (term / range) * (term / range);
  return {range * std::sqrt(squares), range};
}

double span_of_folds(std::span<const double> terms) {
  double span = 0;
  std::vector<double> folded;
  for (const std::size_t factor : odd_factors) {
    if (factor >= terms.size()) break;
    std::size_t period = factor;
    while (2 * period < terms.size()) period *= 2;
    for (folded.assign(terms.begin(), terms.end()); period >= factor; period /= 2) {
      for (std::size_t i = period; i < folded.size(); ++i) folded[i - period] += folded[i];
      folded.resize(period);
      span = std::max(span, span_of(folded));
    }
  }
  return span;
}

// A fold sees only what each split ends with, and its sum may rise and fall again on the way.
double span_of_splits(std::span<const double> terms) {
  std::vector<double> tiles(terms.begin(), terms.end());
  double span = 0;
  for (std::size_t tile = 2; tiles.size() > 4; tile *= 2) {
    if (tiles.size() % 2 == 1) tiles.push_back(0);
    for (std::size_t i = 0; i < tiles.size() / 2; ++i) tiles[i] = tiles[2 * i] + tiles[2 * i + 1];
    tiles.resize(tiles.size() / 2);
    if (tile < least_tile) continue;
    for (std::size_t splits = 2; splits <= std::min(most_splits, tiles.size() - 1); ++splits)
      for (std::size_t split = 0; split < splits; ++split) {
        RunningSum running;
        for (std::size_t i = split; i < tiles.size(); i += splits) running.add(tiles[i]);
        span = std::max(span, running.range());
      }
  }
  return span;
}

}  // namespace

double norm_of(std::span<const double> terms) { return sizes_of(terms).norm; }

double span_of(std::span<const double> terms) {
  const auto [norm, span] = sizes_of(terms);
  return std::max(norm, span);
}

double reach_of(std::span<const double> terms) {
  return std::max({span_of(terms), span_of_folds(terms), span_of_splits(terms)});
}

}  // namespace lastbit
