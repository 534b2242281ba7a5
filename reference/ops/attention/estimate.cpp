// Softmax in doubles, with a proved bound. Below, u is 2^-53.
//
// If each weight errs by a relative r, their normalised mean of v errs by at most 2r / (1 - r) of
// the weighted mean of |v|, and the logarithm of their sum by r / (1 - r).
#include "reference/ops/attention/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/ops/attention/estimate.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/exact/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

constexpr double infinity = std::numeric_limits<double>::infinity();
// A key this far below the top is dropped, or has too little weight for its error to matter. That
// changes y by under 2^-240 of the largest |v|.
constexpr double cutoff = 200;

HWY_INLINE Lanes weight_at(Lanes gap, const Series& constants) {
  const Mask kept = gap > all(-cutoff);
  const auto [fraction, exponent] = exponential(Single{hn::IfThenElseZero(kept, gap)}, constants);
  return hn::IfThenElseZero(kept, fraction.head * two_to_the(exponent));
}

double weigh_run(RunningSoftmax& row, std::span<double> scores, const double* biases,
                 const double* key_norms, double scale) {
  double* const dots = scores.data();
  const Index size = std::ssize(scores);
  Lanes tops = all(row.top);
  Lanes norms = all(0);
  Lanes nan_if_any_is_not_finite = all(row.key_norm * 0);
  for (Index j = 0; j < size; j += lane_count) {
    const Lanes bias = load_some(biases + j, size - j, -infinity);
    const Mask hidden = bias == all(-infinity);
    const Lanes score = hn::MulAdd(load_some(dots + j, size - j), all(scale), bias);
    nan_if_any_is_not_finite =
        nan_if_any_is_not_finite + hn::IfThenZeroElse(hidden, score * all(0));
    const Lanes visible_score = hn::IfThenElse(hidden, bias, score);
    store_some(visible_score, dots + j, size - j);
    tops = hn::Max(tops, visible_score);
    norms = hn::Max(norms, hn::IfThenZeroElse(hidden, load(key_norms + j)));
  }
  const double top = max_of(tops);

  const Series& constants = series();
  Lanes totals = all(0);
  Lanes squares = all(0);
  for (Index j = 0; j < size; j += lane_count) {
    const Lanes weight = weight_at(load_some(dots + j, size - j, -infinity) - all(top), constants);
    store_some(weight, dots + j, size - j);
    totals = totals + weight;
    squares = hn::MulAdd(weight, weight, squares);
  }
  const bool rescales = top != row.top && row.total != 0;
  const double factor = rescales ? hn::GetLane(weight_at(all(row.top - top), constants)) : 1;
  row = {.top = top,
         .total = row.total * factor + sum_of(totals),
         .squares = row.squares * factor * factor + sum_of(squares),
         .key_norm = std::max(row.key_norm, max_of(norms)) + sum_of(nan_if_any_is_not_finite),
         .longest_run = std::max(row.longest_run, size),
         .runs = row.runs + 1,
         .rescalings = row.rescalings + (rescales ? 1 : 0)};
  return factor;
}

Softmax finish_row(const RunningSoftmax& row, std::span<const double> query, double scale) {
  // It bounds |scale| * sum|q * k| for every visible key, by Cauchy and Schwarz.
  const double magnitude = std::abs(scale) * (norm_bound(query) * row.key_norm);
  // In u: the dot product and the scale; adding the bias, subtracting the top and the exponential,
  // for a key that is kept; each later factor, whose gaps and that key's add up to its last one;
  // and a sum over a run, and then over the runs.
  const double weight_error =
      first_order_margin * Single::unit *
      ((std::ssize(query) + 3) * magnitude + (std::abs(row.top) + 4 * cutoff + 16) +
       17 * row.rescalings + (row.longest_run + row.runs + 16));
  if (!(weight_error < weight_error_limit)) return {row.total, infinity, {.error = infinity}};
  const double log_total = hn::GetLane(
      logarithm(number<Single>(row.total), number<Single>(row.total - 1), series()).head);
  const double lse = row.top + log_total;
  return {row.total,
          2 * weight_error,
          {.head = lse,
           .error = weight_error + Single::unit * (20 * std::abs(log_total) + 2 * std::abs(lse))},
          // The margin covers the weights' errors, and the roundings of both sums of squares.
          first_order_margin * std::sqrt(row.squares) / row.total};
}

// The factor covers the roundings for any length up to 2^40, and the last term underflow.
double bound_norm(std::span<const double> vector) {
  // Two sums halve the wait for the one before.
  Lanes squares = all(0);
  Lanes others = all(0);
  for (Index i = 0; i < std::ssize(vector); i += lane_count) {
    const Lanes values = load_some(&vector[i], std::ssize(vector) - i);
    others = std::exchange(squares, hn::MulAdd(values, values, others));
  }
  const double norm = std::sqrt(sum_of(squares + others)) * 1.001 + 0x1p-490;
  return std::isnan(norm) ? infinity : norm;
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(bound_norm);
HWY_EXPORT(weigh_run);
HWY_EXPORT(finish_row);

double norm_bound(std::span<const double> vector) {
  return HWY_DYNAMIC_DISPATCH(bound_norm)(vector);
}

double RunningSoftmax::weigh(std::span<double> dots, const double* biases, const double* key_norms,
                             double scale) {
  return HWY_DYNAMIC_DISPATCH(weigh_run)(*this, dots, biases, key_norms, scale);
}

Softmax RunningSoftmax::finish(std::span<const double> query, double scale) const {
  return HWY_DYNAMIC_DISPATCH(finish_row)(*this, query, scale);
}

Softmax weigh_in_doubles(const QueryInput& input, const DecodedHead& head, double* dots) {
  RunningSoftmax softmax;
  softmax.weigh({dots, dots + (input.end - input.first)}, input.biases + input.first,
                head.key_norms.data() + input.first, input.scale.head);
  return softmax.finish(input.query, input.scale.head);
}

}  // namespace lastbit
#endif
