#include "conformance/operation/running_sums.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace lastbit {
namespace {

// A fold's period is one of these times a power of two.
constexpr std::size_t odd_factors[] = {1, 3, 5, 7};

struct Sizes {
  double norm;
  double span;
};

Sizes sizes_of(std::span<const double> terms) {
  double sum = 0;
  double lowest = 0;
  double highest = 0;
  double squares = 0;
  for (const double term : terms) {
    sum += term;
    lowest = std::min(lowest, sum);
    highest = std::max(highest, sum);
    squares += term * term;
  }
  if (!std::isfinite(sum)) return {INFINITY, INFINITY};
  const double range = highest - lowest;
  if (std::isnormal(squares) || range == 0) return {std::sqrt(squares), range};
  // An f64's square can leave double's range, and no term is greater than the range.
  squares = 0;
  for (const double term : terms) squares += (term / range) * (term / range);
  return {range * std::sqrt(squares), range};
}

}  // namespace

double norm_of(std::span<const double> terms) { return sizes_of(terms).norm; }

double span_of(std::span<const double> terms) {
  const auto [norm, span] = sizes_of(terms);
  return std::max(norm, span);
}

double reach_of(std::span<const double> terms) {
  double reach = span_of(terms);
  std::vector<double> folded;
  for (const std::size_t factor : odd_factors) {
    if (factor >= terms.size()) break;
    std::size_t period = factor;
    while (2 * period < terms.size()) period *= 2;
    for (folded.assign(terms.begin(), terms.end()); period >= factor; period /= 2) {
      for (std::size_t i = period; i < folded.size(); ++i) folded[i - period] += folded[i];
      folded.resize(period);
      reach = std::max(reach, span_of(folded));
    }
  }
  return reach;
}

}  // namespace lastbit
