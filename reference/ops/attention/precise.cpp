// Below, u is 2^-53. If each weight errs by a relative r, the logarithm of their sum errs by at
// most r / (1 - r), and their normalised sum of v by twice that of the same sum of |v|.
#include "reference/ops/attention/precise.hpp"

#include <algorithm>
#include <cmath>

#include "reference/exact/parallel.hpp"
#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/ops/attention/precise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/exact/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
// Weights are scaled by 2^450, so that those down to exp(-cutoff) stay clear of underflow. Dropping
// the others changes y by under 2^-1250 of the largest |v|.
constexpr int weight_exponent = 450;
constexpr double cutoff = 900;
// A column with a value above this is divided by 2^shrink.
constexpr double large_value = 0x1p500;
constexpr int shrink = 524;

// A sum of n products as head + tail. It errs by at most (n u)^2 of sum|a * b|, to first order
// (Ogita, Rump and Oishi, SIAM J. Sci. Comput. 26, 2005).
struct CompensatedSum {
  Lanes head;
  Lanes tail;

  HWY_INLINE CompensatedSum() : head(all(0)), tail(all(0)) {}

  HWY_INLINE void add(Lanes term, Lanes small_term) {
    const Pair sum = two_sum(head, term);
    head = sum.head;
    tail = tail + (sum.tail + small_term);
  }
  HWY_INLINE Double value() const { return number<Double>(two_sum(head, tail)); }
  // Three more terms cover a `small_term` that is below 2u of its term, and rounded twice. Then
  // each run's value is added to the total, which errs by 3u^2 (Joldes, Muller and Popescu).
  static double relative_error(Index terms, Index runs = 0) {
    const double first_order = static_cast<double>(terms + 3) * Single::unit;
    return first_order * first_order + static_cast<double>(runs) * 0x1p-104;
  }
};

Ball top_plus(const PreciseSoftmax& row, double top, Double rest, double error) {
  const Double sum = number<Double>(two_sum(all(row.top_bias), all(top))) + rest;
  const double head = hn::GetLane(sum.head);
  return {head, hn::GetLane(sum.tail),
          error + Double::unit * (20 * std::abs(hn::GetLane(rest.head)) + 2 * std::abs(head))};
}

// Replaces the scores that are less than `reach` below the top by their weights, and the others by
// zeros. Returns the total, and in `widest_gap` the furthest that a kept score lies below the top.
Double exponentiate(PreciseSoftmax& row, double top, double reach, double& widest_gap) {
  const Series& constants = series();
  const Index size = std::ssize(row.biases);
  Double by_lane = number<Double>(0);
  Lanes gaps = all(0);
  for (Index first = 0; first < size; first += PreciseSums::run) {
    CompensatedSum totals;
    for (Index j = first; j < std::min(size, first + PreciseSums::run); j += lane_count) {
      const Double score{load(&row.heads[j]), load(&row.tails[j])};
      const Mask kept = score.head - all(top) > all(-reach);
      const Double gap = choose(kept, score - number<Double>(top), number<Double>(0));
      const auto [fraction, exponent] = exponential(gap, constants, Double::fine_exp_terms);
      const Double weight =
          scaled(fraction, hn::IfThenElseZero(kept, two_to_the(exponent + all(weight_exponent))));
      store(weight.head, &row.heads[j]);
      store(weight.tail, &row.tails[j]);
      totals.add(weight.head, weight.tail);
      gaps = hn::Max(gaps, hn::Abs(gap.head));
    }
    by_lane = by_lane + totals.value();
  }
  widest_gap = max_of(gaps);
  Double total = number<Double>(0);
  for (Index lane = 0; lane < lane_count; ++lane)
    total =
        total + number<Double>(Constant{lane_of(by_lane.head, lane), lane_of(by_lane.tail, lane)});
  return scaled(total, all(std::ldexp(1.0, -weight_exponent)));
}

bool wants_any(const PreciseSums& sums, Index column) {
  const Index end = std::min(column + lane_count, std::ssize(sums.wanted));
  return std::any_of(sums.wanted.begin() + column, sums.wanted.begin() + end, std::identity());
}

void add_columns(PreciseSums& sums, const PreciseSums::Terms& terms, Index column) {
  const Lanes factor = load(&sums.factors[column]);
  CompensatedSum sum;
  Lanes magnitude = load(&sums.magnitudes[column]);
  Lanes least = load(&sums.least[column]);
  Lanes greatest = load(&sums.greatest[column]);
  for (Index j = 0; j < terms.values.rows; ++j) {
    if (terms.biases[j] == -infinity) continue;
    const Lanes stored = load(terms.values.row(j) + column);
    const Lanes value = stored * factor;
    const Pair product = two_product(all(terms.heads[j]), value);
    sum.add(product.head, hn::MulAdd(all(terms.tails[j]), value, product.tail));
    magnitude = magnitude + hn::Abs(product.head);
    least = hn::Min(least, stored);
    greatest = hn::Max(greatest, stored);
  }
  Double total = {load(&sums.heads[column]), load(&sums.tails[column])};
  const Mask too_large =
      hn::And(hn::Max(greatest, hn::Neg(least)) > all(large_value), factor == all(1));
  const bool again = !hn::AllFalse(tag, too_large);
  if (again) {
    const Lanes change = hn::IfThenElse(too_large, all(std::ldexp(1.0, -shrink)), all(1));
    total = scaled(total, change);
    magnitude = load(&sums.magnitudes[column]) * change;
    store(factor * change, &sums.factors[column]);
  } else {
    total = total + sum.value();
  }
  store(total.head, &sums.heads[column]);
  store(total.tail, &sums.tails[column]);
  store(magnitude, &sums.magnitudes[column]);
  store(least, &sums.least[column]);
  store(greatest, &sums.greatest[column]);
  if (again) add_columns(sums, terms, column);
}

}  // namespace

// Leaves each score less the largest bias, so that a huge bias on every key costs no accuracy.
void score_precisely(PreciseSoftmax& row, Index first, MatrixView<const double> keys) {
  const double* const query = row.query.data();
  Lanes magnitudes = all(0);
  Lanes nan_if_any_is_not_finite = all(row.magnitude * 0);
  for (Index j = 0; j < keys.columns; j += lane_count) {
    CompensatedSum dot;
    Lanes magnitude = all(0);
    for (Index d = 0; d < keys.rows; ++d) {
      const Pair product = two_product(all(query[d]), load(keys.row(d) + j));
      dot.add(product.head, product.tail);
      magnitude = hn::MulAdd(hn::Abs(product.head), all(1), magnitude);
    }
    const Lanes bias = load_some(&row.biases[first + j], keys.columns - j, -infinity);
    const Mask hidden = bias == all(-infinity);
    const Double score =
        dot.value() * number<Double>(row.scale) + number<Double>(two_sum(bias, all(-row.top_bias)));
    nan_if_any_is_not_finite =
        nan_if_any_is_not_finite + hn::IfThenZeroElse(hidden, score.head * all(0));
    store(hn::IfThenElse(hidden, bias, score.head), &row.heads[first + j]);
    store(score.tail, &row.tails[first + j]);
    magnitudes = hn::Max(magnitudes, hn::IfThenZeroElse(hidden, magnitude));
  }
  row.magnitude = std::max(row.magnitude, max_of(magnitudes)) + sum_of(nan_if_any_is_not_finite);
}

Ball weigh_precisely(PreciseSoftmax& row) {
  // For a score near the top, which is at most the magnitude: the dot product and its underflow,
  // then the scale, the product and the sum, at 2^-100 each. A lower score errs more only by 2^-100
  // of its distance from the top.
  const double scale = std::abs(row.scale.head);
  const double score_error =
      first_order_margin *
      ((CompensatedSum::relative_error(std::ssize(row.query)) + 4 * Double::rounding) *
           (scale * row.magnitude) +
       (scale + 1) * 0x1p-1000);
  if (!std::isfinite(score_error) || row.top_bias == -infinity) return {.error = infinity};

  const std::span<double> scores(row.heads.data(), row.biases.size());
  const double top = std::ranges::max(scores);
  const double reach = cutoff + 2 * score_error + 0x1p-50 * std::abs(top);
  const auto is_kept = [&](double score) { return score - top > -reach; };
  if (std::ranges::count_if(scores, is_kept) == 1) {
    // A lone key has all the weight, however roughly its score is known.
    const Index key = std::ranges::find_if(scores, is_kept) - scores.begin();
    const double score_tail = row.tails[key];
    std::ranges::fill(row.heads, 0);
    std::ranges::fill(row.tails, 0);
    row.heads[key] = std::ldexp(1.0, weight_exponent);
    row.total = {1, 0};
    return top_plus(row, top, number<Double>(score_tail), score_error);
  }
  if (score_error > weight_error_limit || reach > cutoff + 1) return {.error = infinity};

  double widest_gap = 0;
  const Double total = exponentiate(row, top, reach, widest_gap);
  row.total = {hn::GetLane(total.head), hn::GetLane(total.tail)};
  // The score's distance from the top and the subtraction; the exponential; and the total.
  const Index runs = divide_up(std::ssize(scores), PreciseSums::run) + lane_count;
  row.weight_error =
      score_error +
      first_order_margin * (Double::rounding * 5 * (widest_gap + 1) + Double::fine_exp_error +
                            CompensatedSum::relative_error(PreciseSums::run, runs));
  return top_plus(row, top, logarithm(total, total - number<Double>(1), series()),
                  row.weight_error);
}

void add_precisely(PreciseSums& sums, const PreciseSums::Terms& terms) {
  ++sums.runs;
  sums.longest_run = std::max(sums.longest_run, terms.values.rows);
  for (Index column = 0; column < terms.values.columns; column += lane_count)
    if (wants_any(sums, column)) add_columns(sums, terms, column);
}

void divide_precisely(const PreciseSums& sums, const PreciseSoftmax& softmax, std::span<Ball> y) {
  const Double total = number<Double>(softmax.total);
  // The weights, the sum and the quotient.
  const double share =
      first_order_margin * (2 * softmax.weight_error + Double::rounding +
                            CompensatedSum::relative_error(sums.longest_run, sums.runs));
  for (Index first = 0; first < std::ssize(y); first += lane_count) {
    if (!wants_any(sums, first)) continue;
    const Double mean = Double{load(&sums.heads[first]), load(&sums.tails[first])} / total;
    for (Index column = first; column < std::min(first + lane_count, std::ssize(y)); ++column) {
      if (!sums.wanted[column]) continue;
      const double low = sums.least[column];
      const double high = sums.greatest[column];
      const double factor = sums.factors[column];
      // The last two terms are the dropped keys, and underflow.
      const double error = share * sums.magnitudes[column] / softmax.total.head +
                           std::max(high, -low) * factor * 0x1p-800 +
                           (factor == 1 ? 0x1p-1000 : 0x1p-580);
      const int known_sign = low >= 0 ? 1 : high <= 0 ? -1 : 0;
      y[column] = low == high
                      ? Ball{.head = low}
                      : Ball{lane_of(mean.head, column - first), lane_of(mean.tail, column - first),
                             error, (factor == 1 ? 0 : shrink) - weight_exponent, known_sign};
    }
  }
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(score_precisely);
HWY_EXPORT(weigh_precisely);
HWY_EXPORT(add_precisely);
HWY_EXPORT(divide_precisely);

PreciseSoftmax::PreciseSoftmax(std::span<const double> own_query, Constant own_scale,
                               std::vector<double> own_biases)
    : query(own_query),
      scale(own_scale),
      biases(std::move(own_biases)),
      heads(biases.size() + DecodedHead::padding, -INFINITY),
      tails(heads.size()),
      top_bias(biases.empty() ? -INFINITY : std::ranges::max(biases)) {}

void PreciseSoftmax::score(Index first, MatrixView<const double> keys) {
  HWY_DYNAMIC_DISPATCH(score_precisely)(*this, first, keys);
}

Ball PreciseSoftmax::weigh() { return HWY_DYNAMIC_DISPATCH(weigh_precisely)(*this); }

PreciseSums::PreciseSums(std::vector<bool> columns)
    : wanted(std::move(columns)),
      heads(wanted.size() + DecodedHead::padding),
      tails(heads.size()),
      magnitudes(heads.size()),
      factors(heads.size(), 1),
      least(heads.size(), INFINITY),
      greatest(heads.size(), -INFINITY) {}

void PreciseSums::add(const Terms& terms) { HWY_DYNAMIC_DISPATCH(add_precisely)(*this, terms); }

void PreciseSums::divide(const PreciseSoftmax& softmax, std::span<Ball> y) const {
  HWY_DYNAMIC_DISPATCH(divide_precisely)(*this, softmax, y);
}

Ball estimate_in_double_doubles(const QueryInput& input, const DecodedHead& head,
                                std::span<Ball> y) {
  const Index keys = input.end - input.first;
  PreciseSoftmax softmax(input.query, input.scale,
                         {input.biases + input.first, input.biases + input.end});
  softmax.score(0, head.keys.block(0, input.first, head.keys.rows, keys));
  const Ball lse = softmax.weigh();
  std::ranges::fill(y, lse);
  if (!std::isfinite(lse.error)) return lse;
  PreciseSums sums(std::vector<bool>(y.size(), true));
  sums.add({head.values.block(input.first, 0, keys, std::ssize(y)), softmax.biases.data(),
            softmax.heads.data(), softmax.tails.data()});
  sums.divide(softmax, y);
  return lse;
}

}  // namespace lastbit
#endif
