// The errors of the steps that work along a row. Each bounds a family of algorithms.
#include "conformance/formula/row_sums.hpp"
#include "conformance/graph/kernel_walk.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

// A sum that is no longer than this is charged in proportion to its length, even in practice.
constexpr Index short_sum = 256;

double length_of(const Balls& x) { return static_cast<double>(x.size()); }
Bounded as_bounded(Balls& row) { return {row.centres.data(), row.radii.data(), row.size()}; }

void mark_excused(Balls& out) {
  each(out.size(), [radii = out.radii.data()](Index i) {
    radii[i] = radii[i] < INFINITY ? radii[i] : INFINITY;
  });
}

// The estimates of a softmax and a norm need exact arguments. Their rules carry the radii.
void estimate_at_centres(const GraphNode& node, Balls& x, Balls& out) {
  thread_local std::vector<double> zeros;
  zeros.resize(x.size());
  std::swap(zeros, x.radii);
  estimate_row(node, std::array<const Balls*, 1>{&x}, out);
  std::swap(zeros, x.radii);
}

// A row with no visible score has no value on which kernels agree.
void of_softmax(const Arithmetic& arithmetic, const GraphNode& node, const Balls& x, Balls& out) {
  thread_local Balls scores;
  hide_low_scores(x, scores);
  estimate_at_centres(node, scores, out);
  const double top = greatest_of(scores.centres);
  if (node.step == Step::softmax) {
    bound_softmax(arithmetic, false, as_bounded(scores), as_bounded(out));
    if (std::isinf(top)) std::ranges::fill(out.radii, INFINITY);
    return mark_excused(out);
  }
  if (!is_finite(top)) return std::ranges::fill(out.radii, std::isnan(top) ? 0 : INFINITY), void();
  // The rule gives each log-probability the error of the logsumexp, on top of its score's own.
  thread_local Balls logarithms;
  logarithms = scores;
  const auto leader = std::ranges::find(scores.centres, top) - scores.centres.begin();
  logarithms.centres[leader] = top - out.centres[0];
  bound_softmax(arithmetic, true, as_bounded(scores), as_bounded(logarithms));
  out.radii[0] += logarithms.radii[leader] - scores.radii[leader];
  mark_excused(out);
}

// A reference that is spelt out in a narrow format rounds the squares, their mean, its sum with eps
// and the root, which moves z by 2.5 u of itself. Centring rounds the mean, by u of it, and each
// difference, which moves z by 2 u more.
void of_normalise(const Arithmetic& arithmetic, const GraphNode& node, const Balls& x, Balls& out) {
  thread_local Balls row;
  row = x;
  estimate_at_centres(node, row, out);
  const bool is_estimated = out.radii[0] < INFINITY;
  bound_normalise(arithmetic, {node.value, node.centred}, as_bounded(row), as_bounded(out));
  if (!is_estimated || !is_finite(out.centres[0])) std::ranges::fill(out.radii, INFINITY);
  if (node.format && !arithmetic.contract.intermediates_in_compute) {
    const Format& format = format_of(*node.format);
    const double u = format.unit_roundoff();
    const double mean = node.centred ? sum_of(x.centres).centre / length_of(x) : 0;
    each(row.size(), [=, to = row.centres.data()](Index i) { to[i] -= mean; });
    const double square = profile_of(row.centres).squares / length_of(x) + node.value;
    const double shift = u * std::abs(mean) / std::sqrt(square);
    const double share = (node.centred ? 4.6 : 2.6) * u + shift * shift +
                         2 * arithmetic.underflow_in(format) / square;
    each(out.size(), [=, y = out.view()](Index i) {
      y.radii[i] += share * (std::abs(y.centres[i]) + y.radii[i] + shift) + shift;
    });
  }
  mark_excused(out);
}

// Each of n additions errs by at most u_a of a partial sum, in any order. None errs while the terms
// are multiples of one power of two, and their sizes add up to few enough of it.
double of_sum(const Arithmetic& arithmetic, bool may_be_exact, const Balls& x, Estimate total) {
  const Format& accumulator = arithmetic.accumulator;
  const Profile profile = profile_of(x.centres);
  const double given = rounded_sum_of(x.radii);
  const double size = profile.sum + given;
  const double n = length_of(x);
  if (size > accumulator.max) return INFINITY;
  if (size == 0 || (may_be_exact && given == 0 && profile.finest >= accumulator.min_normal() &&
                    size < profile.finest / accumulator.unit_roundoff()))
    return 0;
  const double bound = (n + 4) * (arithmetic.u_a * size + arithmetic.tiny);
  if (!arithmetic.for_expected) return bound;
  const double reach = std::abs(total.centre) + std::sqrt(profile.squares);
  return std::min(bound, n * arithmetic.tiny +
                             (x.size() <= short_sum
                                  ? (n / 4 + 2) * arithmetic.u_a * reach
                                  : expected_sum_error(x.centres, accumulator.unit_roundoff()) +
                                        4 * arithmetic.u_a * reach));
}

// The mean errs by d = (n + 8) u_a rms(x), which moves each deviation. That admits two passes and
// Welford's method, but not mean(x^2) - mean^2, which errs by a share of rms(x)^2.
double of_variance(const Arithmetic& arithmetic, const Balls& x, Estimate variance) {
  const double n = length_of(x);
  const double squares = profile_of(x.centres).squares;
  if (squares > arithmetic.accumulator.max / 2) return INFINITY;
  const double rms = std::sqrt(squares / n) + greatest_of(x.radii);
  const double size = variance.centre + variance.radius;
  const double share = (additions_in(arithmetic, n) + 8) * arithmetic.u_a;
  double shift = share * rms;
  if (arithmetic.for_expected)
    shift = std::min(shift, expected_mean_error(x.centres, arithmetic.accumulator.unit_roundoff()) +
                                4 * arithmetic.u_a * rms);
  return share * size + shift * (2 * std::sqrt(size) + shift) + 2 * arithmetic.tiny;
}

void of_cumsum(const Arithmetic& arithmetic, const Balls& x, Balls& out) {
  thread_local Balls row;
  row = x;
  bound_cumsum(arithmetic, as_bounded(row), as_bounded(out));
  mark_excused(out);
  double span = 0;
  double squares = 0;
  for (Index j = 0; arithmetic.for_expected && j < x.size() && out.radii[j] < INFINITY; ++j) {
    span = std::max(span, finite_size(out.centres[j]));
    squares += finite_size(x.centres[j]) * finite_size(x.centres[j]);
    const double additions = static_cast<double>(j) / 4 + 2;
    out.radii[j] = std::min(
        out.radii[j], additions * (arithmetic.u_a * (span + std::sqrt(squares)) + arithmetic.tiny));
  }
}

// Each of j products rounds once, in any order. One that underflows loses `tiny`, which the factors
// above 1 may then enlarge.
void of_cumprod(const Arithmetic& arithmetic, const Balls& x, Balls& out) {
  double growth = 1;
  for (Index j = 0; j < x.size(); ++j) {
    growth *= std::max(1.0, finite_size(x.centres[j]) + x.radii[j]);
    const double size = finite_size(out.centres[j]) + out.radii[j];
    const auto steps = static_cast<double>(j);
    out.radii[j] += growth > arithmetic.compute.max ? INFINITY
                                                    : std::expm1(steps * arithmetic.u_a) * size +
                                                          steps * arithmetic.tiny * growth;
  }
}

// As for a sum, of the terms that meet in each place.
void of_scattered_sums(const Arithmetic& arithmetic, BallArguments arguments, Balls& out) {
  std::vector<double> counts(out.size());
  std::vector<double> sizes(out.size());
  for (Index i = 0; i < arguments[1]->size(); ++i) {
    if (arguments[1]->radii[i] > 0) return;
    const auto at = static_cast<Index>(arguments[1]->centres[i]);
    ++counts[at];
    sizes[at] += finite_size(arguments[2]->centres[i]);
  }
  for (Index i = 0; i < out.size(); ++i)
    if (const double size = sizes[i] + finite_size(arguments[0]->centres[i]) + out.radii[i];
        counts[i] > 0 && size > 0)
      out.radii[i] +=
          (additions_in(arithmetic, counts[i]) + 2) * (arithmetic.u_a * size + arithmetic.tiny);
}

}  // namespace

void bound_row(const Arithmetic& arithmetic, const GraphNode& node, bool may_be_exact,
               BallArguments arguments, Balls& out) {
  const Balls& x = *arguments[0];
  if (node.step == Step::softmax || node.step == Step::logsumexp)
    return of_softmax(arithmetic, node, x, out);
  if (node.step == Step::normalise) return of_normalise(arithmetic, node, x, out);
  estimate_row(node, arguments, out);
  if (node.step == Step::cumsum) return of_cumsum(arithmetic, x, out);
  if (node.step == Step::cumprod) return of_cumprod(arithmetic, x, out);
  if (node.step == Step::scatter_add) return of_scattered_sums(arithmetic, arguments, out);
  const Estimate value = out.view()[0];
  if (!is_finite(value.centre + value.radius)) return;
  if (node.step == Step::sum) out.radii[0] += of_sum(arithmetic, may_be_exact, x, value);
  if (node.step == Step::variance) out.radii[0] += of_variance(arithmetic, x, value);
}

}  // namespace lastbit
