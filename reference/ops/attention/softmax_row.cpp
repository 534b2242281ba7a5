// Below, r is the relative error of one operation. The bounds are first-order, and hold with the
// usual margin while a weight's error is below the limit.
#include "reference/ops/attention/softmax_row.hpp"

#include <algorithm>
#include <cmath>

#include "reference/exact/targets.hpp"
#include "reference/ops/attention/estimate.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/ops/attention/softmax_row.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/exact/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
// Past this, tanh is taken for 1 and its slope for 0. The slope is then below `flat`.
constexpr double saturated = 600;
constexpr double flat = 0x1p-850;

template <Tier T>
struct Steps {
  static constexpr bool precise = std::is_same_v<T, Double>;
  static constexpr double r = precise ? Double::rounding : Single::unit;
  static constexpr double of_exp = precise ? Double::fine_exp_error : 16 * r;
  static constexpr int exponent = precise ? SoftmaxRow::precise_exponent : 0;
  static constexpr double unscale = precise ? 0x1p-450 : 1;
  // A key this far below the top is dropped. Its scaled weight is below `dropped`.
  static constexpr double cutoff = precise ? 900 : 200;
  static constexpr double dropped = precise ? 0x1p-845 : 0x1p-285;

  static HWY_INLINE T get(const EnclosedTerms& from, Index j) {
    return T::from(load(&from.heads[j]), precise ? load(&from.tails[j]) : all(0));
  }
  static HWY_INLINE void put(T value, EnclosedTerms& to, Index j) {
    store(value.head, &to.heads[j]);
    if constexpr (precise) store(value.rest(), &to.tails[j]);
  }
  // exp(x) * 2^shift where `kept`, and otherwise 0.
  static HWY_INLINE T exp_of(Mask kept, T x, double shift, const Series& constants) {
    const auto [fraction, power] = exponential(choose(kept, x, number<T>(0)), constants,
                                               precise ? Double::fine_exp_terms : T::exp_terms);
    return scaled(fraction, hn::IfThenElseZero(kept, two_to_the(power + all(shift))));
  }
  static HWY_INLINE Double widened(T x) { return Double::from(x.head, x.rest()); }
  static HWY_INLINE T total_of(Double by_lane) {
    Double total = number<Double>(0);
    for (Index lane = 0; lane < lane_count; ++lane)
      total = total +
              number<Double>(Constant{lane_of(by_lane.head, lane), lane_of(by_lane.tail, lane)});
    return T::from(total.head, total.tail);
  }
  static double of_sum(Index count) { return static_cast<double>(count + 16) * Double::rounding; }

  // With e = exp(-2|y|), tanh(|y|) is (1 - e) / (1 + e) and its slope is 4e / (1 + e)^2. The error
  // of e moves the first by at most of_exp + 2r, and the other steps by 4r.
  static HWY_INLINE T cap(SoftmaxRow& row, Index j, T product, const Series& constants) {
    const Lanes sign = hn::CopySign(all(1), product.head);
    const T less_twice = scaled(product / number<T>(row.softcap), sign * all(-2));
    const T e = exp_of(less_twice.head > all(-saturated), less_twice, 0, constants);
    const T sum = number<T>(1) + e;
    put(scaled(e, all(4)) / (sum * sum), row.slopes, j);
    return scaled((number<T>(1) - e) / sum, sign) * number<T>(row.softcap);
  }

  // Leaves the scores in `p`, and returns the largest scaled product, or a NaN.
  static double score(SoftmaxRow& row, double& top) {
    const Series& constants = series();
    Lanes tops = all(-infinity);
    Lanes sizes = all(0);
    Lanes nan_if_any_is_not_finite = all(0);
    for (Index j = 0; j < row.count; j += lane_count) {
      const Lanes bias = load(&row.biases[j]);
      const Mask hidden = bias == all(-infinity);
      T product = choose(hidden, number<T>(0), get(row.p, j)) * number<T>(row.scale);
      sizes = hn::Max(sizes, hn::Abs(product.head));
      nan_if_any_is_not_finite = nan_if_any_is_not_finite + product.head * all(0);
      if (row.softcap > 0) product = cap(row, j, product, constants);
      const T own =
          product + number<T>(two_sum(hn::IfThenZeroElse(hidden, bias), load(&row.shifts[j])));
      nan_if_any_is_not_finite = nan_if_any_is_not_finite + own.head * all(0);
      put(choose(hidden, T::from(bias), own), row.p, j);
      tops = hn::Max(tops, load(&row.p.heads[j]));
    }
    top = max_of(tops);
    return max_of(sizes) + sum_of(nan_if_any_is_not_finite);
  }

  static bool weigh(SoftmaxRow& row, double dot_error, Index roundings) {
    const Series& constants = series();
    std::fill_n(&row.biases[row.count], EnclosedTerms::padding, -infinity);
    double top = 0;
    const double largest = score(row, top);
    if (!std::isfinite(largest + top)) return false;
    row.leader = std::ranges::find(row.p.heads, top) - row.p.heads.begin();

    Double by_lane = number<Double>(0);
    Lanes gaps = all(0);
    for (Index j = 0; j < row.count; j += lane_count) {
      const T own = get(row.p, j);
      const Mask kept = own.head - all(top) > all(-cutoff);
      const T gap = choose(kept, own, number<T>(top)) - number<T>(top);
      const T weight = exp_of(kept, gap, exponent, constants);
      put(weight, row.p, j);
      by_lane = by_lane + widened(weight);
      gaps = hn::Max(gaps, hn::Abs(gap.head));
    }
    // The product errs by the dot, the scale, and the division by the cap. A kept key's bias is at
    // most its product, the top and its gap; then come the sums, the subtraction and exp.
    const double of_product = std::abs(row.scale.head) * dot_error + 3 * r * largest + 0x1p-1000;
    const double of_score = of_product + row.softcap * (of_exp + 8 * r) + of_exp +
                            r * (largest + 2 * std::abs(top) + 5 * max_of(gaps));
    row.weight_error = first_order_margin * (2 * of_score + 4 * r + of_sum(row.count));
    row.slope_error =
        row.softcap == 0
            ? 0
            : first_order_margin * (2 * of_product / row.softcap + 2 * of_exp +
                                    r * (4 * std::min(2 * largest / row.softcap, saturated) + 8));
    if (!(row.weight_error + row.slope_error < weight_error_limit)) return false;

    const T total = scaled(total_of(by_lane), all(unscale));
    const T share = number<T>(1) / total;
    const Lanes relative = all(row.weight_error + r * static_cast<double>(roundings));
    for (Index j = 0; j < row.count; j += lane_count) {
      const T weight = get(row.p, j) * share;
      put(weight, row.p, j);
      store(hn::IfThenZeroElse(load(&row.biases[j]) == all(-infinity),
                               hn::MulAdd(weight.head, relative, all(dropped))),
            &row.p.errors[j]);
    }
    const T log_total = logarithm(total, total - number<T>(1), constants);
    const T lse = number<T>(top) + log_total;
    row.lse = {hn::GetLane(lse.head), hn::GetLane(lse.rest()),
               row.weight_error + T::unit * (20 * std::abs(hn::GetLane(log_total.head)) +
                                             2 * std::abs(hn::GetLane(lse.head)))};
    return true;
  }

  // Each g is taken less the leading key's. Then g - d keeps its accuracy however much of the
  // weight that key has, and is exactly 0 where it is alone.
  static void differentiate(SoftmaxRow& row, double dot_error, Index roundings) {
    const T lead =
        number<T>(Constant{row.z.heads[row.leader], precise ? row.z.tails[row.leader] : 0});
    const Lanes places = hn::Iota(tag, 0);
    Double by_lane = number<Double>(0);
    Lanes mean_errors = all(0);
    Lanes sizes = all(0);
    const Lanes of_mean = all(row.weight_error + 3 * r + of_sum(row.count));
    for (Index j = 0; j < row.count; j += lane_count) {
      const Mask idle = hn::Or(load(&row.biases[j]) == all(-infinity),
                               places == all(static_cast<double>(row.leader - j)));
      const T g = choose(idle, number<T>(0), get(row.z, j) - lead);
      const Lanes size = hn::Abs(g.head);
      const Lanes error = hn::IfThenZeroElse(idle, hn::MulAdd(size, all(r), all(2 * dot_error)));
      const T weight = get(row.p, j);
      put(g, row.z, j);
      store(error, &row.z.errors[j]);
      by_lane = by_lane + widened(weight * g);
      mean_errors = hn::MulAdd(weight.head, hn::MulAdd(size, of_mean, error), mean_errors);
      sizes = sizes + (size + error);
    }
    const T mean = scaled(total_of(by_lane), all(unscale));
    // The last two terms are the dropped keys, and underflow.
    const double all_sizes = sum_of(sizes);
    const Lanes mean_error = all((sum_of(mean_errors) + all_sizes * dropped) * unscale +
                                 (all_sizes == 0 ? 0 : 0x1p-1000));
    const Lanes relative =
        all(row.weight_error + row.slope_error + r * static_cast<double>(roundings + 4));
    for (Index j = 0; j < row.count; j += lane_count) {
      const T excess = get(row.z, j) - mean;
      const Lanes size = hn::Abs(excess.head);
      const Lanes given = load(&row.z.errors[j]) + mean_error;
      T weight = get(row.p, j);
      Lanes lost = all(dropped);
      if (row.softcap > 0) {
        lost = hn::MulAdd(weight.head, all(flat), lost);
        weight = weight * get(row.slopes, j);
      }
      const Lanes error = weight.head * hn::MulAdd(size, relative, given) + lost * (size + given);
      const Mask hidden = load(&row.biases[j]) == all(-infinity);
      put(choose(hidden, number<T>(0), weight * excess), row.z, j);
      store(hn::IfThenZeroElse(hidden, hn::MulAdd(error, all(first_order_margin),
                                                  all(all_sizes == 0 ? 0 : 0x1p-1000))),
            &row.z.errors[j]);
    }
  }
};

}  // namespace

bool weigh_softmax(SoftmaxRow& row, double dot_error, Index roundings) {
  return row.precise ? Steps<Double>::weigh(row, dot_error, roundings)
                     : Steps<Single>::weigh(row, dot_error, roundings);
}

void differentiate_softmax(SoftmaxRow& row, double dot_error, Index roundings) {
  if (row.precise)
    Steps<Double>::differentiate(row, dot_error, roundings);
  else
    Steps<Single>::differentiate(row, dot_error, roundings);
}

// As Ogita, Rump and Oishi's Dot2 (SIAM J. Sci. Comput. 26, 2005).
void dot_columns(std::span<const double> line, MatrixView<const double> columns,
                 EnclosedTerms& out) {
  for (Index j = 0; j < columns.columns; j += lane_count) {
    Lanes head = all(0);
    Lanes tail = all(0);
    for (Index d = 0; d < columns.rows; ++d) {
      const Pair product = two_product(all(line[d]), load(columns.row(d) + j));
      const Pair sum = two_sum(head, product.head);
      head = sum.head;
      tail = tail + (sum.tail + product.tail);
    }
    Steps<Double>::put(number<Double>(two_sum(head, tail)), out, j);
  }
}

void add_line(const EnclosedTerms& factors, Index i, std::span<const double> line,
              EnclosedTerms& sums, Index first) {
  const Double factor = number<Double>(Constant{factors.heads[i], factors.tails[i]});
  const Lanes error = all(factors.errors[i] * first_order_margin);
  for (Index c = 0; c < std::ssize(line); c += lane_count) {
    const Lanes value = load_some(&line[c], std::ssize(line) - c);
    Steps<Double>::put(Steps<Double>::get(sums, first + c) + factor * Double::from(value), sums,
                       first + c);
    const Lanes own = hn::MulAdd(error, hn::Abs(value), all(0x1p-1000));
    store(load(&sums.errors[first + c]) + hn::IfThenZeroElse(value == all(0), own),
          &sums.errors[first + c]);
  }
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(weigh_softmax);
HWY_EXPORT(differentiate_softmax);
HWY_EXPORT(dot_columns);
HWY_EXPORT(add_line);

bool SoftmaxRow::weigh(double dot_error, Index roundings) {
  return HWY_DYNAMIC_DISPATCH(weigh_softmax)(*this, dot_error, roundings);
}

void SoftmaxRow::differentiate(double dot_error, Index roundings) {
  HWY_DYNAMIC_DISPATCH(differentiate_softmax)(*this, dot_error, roundings);
}

void precise_dots(std::span<const double> line, MatrixView<const double> columns,
                  EnclosedTerms& out) {
  HWY_DYNAMIC_DISPATCH(dot_columns)(line, columns, out);
}

void add_precisely(const EnclosedTerms& factors, Index i, std::span<const double> line,
                   EnclosedTerms& sums, Index first) {
  if (factors.errors[i] != 0) HWY_DYNAMIC_DISPATCH(add_line)(factors, i, line, sums, first);
}

}  // namespace lastbit
#endif
