// What the errors of a row's scores do to its weights, in float or in double. This is the one place
// where that part of docs/bounds.md is worked out.
#include <algorithm>
#include <cmath>
#include <vector>

#include "conformance/formula/attention_model.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conformance/formula/attention_weights.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "reference/exact/lanes-inl.hpp"

#ifndef LASTBIT_ATTENTION_WEIGHTS_ONCE
#define LASTBIT_ATTENTION_WEIGHTS_ONCE
namespace lastbit {

struct Weighing {
  ScoreErrors errors;
  // The row is refused unless its scores and magnitudes are well below this.
  double limit = 0;
  bool only_small_errors = false;
  // Each dot product and magnitude errs by at most this much of the magnitude.
  double dot_error = 0;
  // If it is set, the dots are whole scores, no row is refused, and each r_j is written here.
  double* errors_of_scores = nullptr;
};

}  // namespace lastbit
#endif

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

template <class T>
class RowWeigher {
 public:
  RowWeigher(const DenseRowOf<T>& row, const Weighing& how)
      : row_(row), how_(how), errors_(how.errors), size_(std::ssize(row.biases)) {
    errors_.per_magnitude *= 1 + how.dot_error;
  }

  std::optional<OrdinarySums> weigh() {
    if (!survey()) return std::nullopt;
    if (largest_error_ < ScoreErrors::small) return weigh_surveyed<false>();
    if constexpr (!narrow)
      if (!how_.only_small_errors) return weigh_surveyed<true>();
    return std::nullopt;
  }

 private:
  static constexpr bool narrow = std::is_same_v<T, float>;
  static constexpr T hidden = -std::numeric_limits<T>::infinity();
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr Index lanes = hn::MaxLanes(tag);
  // Sums move into double after this many keys, so that a long row loses no more than a short one.
  static constexpr Index stretch_keys = 1024;
  // Keeps products of exponentials finite. An influence this large is capped by the values' range.
  static constexpr double largest_log = 300;
  // Any lower exponential is 0, or in float too small to be accepted.
  static constexpr double least_log = narrow ? -60 : -800;
  using Vector = hn::Vec<decltype(tag)>;
  using Mask = hn::Mask<decltype(tag)>;

  struct Key {
    Mask visible;
    Vector score;
    Vector magnitude;
    Vector arithmetic;  // but for the term in the top score
  };

  static HWY_INLINE Vector all(double value) { return hn::Set(tag, static_cast<T>(value)); }
  static HWY_INLINE double min_of(Vector x) { return -max_of(hn::Neg(x)); }
  // For x <= largest_log.
  static HWY_INLINE Vector exp(Vector x) { return hn::Exp(tag, hn::Max(x, all(least_log))); }
  static HWY_INLINE Mask is_small(Vector r) { return r < all(ScoreErrors::small); }

  // Holds copies, which no store through a pointer can change.
  struct Reader {
    DenseRowOf<T> row;
    Mask adds_bias;
    Vector scale;
    Vector per_magnitude;
    Vector per_size;
    Vector per_biased_score;

    HWY_INLINE Key operator()(Index i) const {
      const Index left = std::ssize(row.biases) - i;
      const Vector bias = load_some(&row.biases[i], left, hidden);
      const Vector score = scale * load_some(row.dots + i, left) +
                           (narrow ? bias : hn::IfThenElseZero(adds_bias, bias));
      const Vector magnitude = load_some(row.magnitudes + i, left);
      return {bias != all(hidden), score, magnitude,
              per_magnitude * magnitude + per_size * (hn::Abs(bias) + hn::Abs(score)) +
                  hn::IfThenZeroElse(bias == all(0), per_biased_score * hn::Abs(score))};
    }
  };

  HWY_INLINE Reader reader() const {
    return {row_,
            hn::FirstN(tag, how_.errors_of_scores == nullptr ? lanes : 0),
            all(row_.scale),
            all(errors_.per_magnitude * std::abs(row_.scale)),
            all(errors_.per_size),
            all(errors_.per_biased_score)};
  }

  // Finds the top score and the largest error, and whether the row can be weighed.
  bool survey() {
    const Reader key_at = reader();
    const double scale = std::abs(row_.scale);
    const bool has_limit = how_.errors_of_scores == nullptr;
    const Vector magnitude_limit = all(how_.limit / std::max(scale, 1.0) / 2);
    const Vector score_limit = all(how_.limit / 2);
    Vector tops = all(hidden);
    Vector arithmetic = all(0);
    Vector magnitudes = all(0);
    Vector scores = all(0);
    Index keys = 0;
    for (Index i = 0; i < size_; i += lanes) {
      const Key key = key_at(i);
      const Mask safe = hn::And(key.magnitude < magnitude_limit, hn::Abs(key.score) < score_limit);
      if (!hn::AllFalse(tag, hn::AndNot(safe, key.visible)) && has_limit) return false;
      keys += static_cast<Index>(hn::CountTrue(tag, key.visible));
      tops = hn::Max(tops, hn::IfThenElse(key.visible, key.score, all(hidden)));
      arithmetic = hn::Max(arithmetic, hn::IfThenElseZero(key.visible, key.arithmetic));
      if constexpr (narrow) {
        magnitudes = hn::Max(magnitudes, hn::IfThenElseZero(key.visible, key.magnitude));
        scores = hn::Max(scores, hn::IfThenElseZero(key.visible, hn::Abs(key.score)));
      }
    }
    sums_.keys = keys;
    sums_.top = max_of(tops);
    for_top_ = errors_.per_size * std::abs(sums_.top);
    if (narrow && !cover_own_errors(scale * max_of(magnitudes), max_of(scores))) return false;
    largest_error_ = max_of(arithmetic) + for_top_ + errors_.of_exp;
    return keys > 0;
  }

  // With u = 2^-24, the logarithm of each weight errs by `own`: the dot product and its scale, then
  // u of the score for the bias, 2u for the gap, and 1 ULP for the exponential. So a normalised
  // weight errs by twice that, and by the roundings of a stretch's sum in each lane. The 32 more
  // are for the few operations that follow. Proved.
  bool cover_own_errors(double magnitude, double score) {
    constexpr double u = 0x1p-24;
    const double own = how_.dot_error * magnitude + u * (4 * score + 8);
    const Index terms = divide_up(std::min(size_, stretch_keys), lanes);
    const double roundings = 1.01 * u * static_cast<double>(terms + lanes + 32);
    slack_ = std::exp(2 * own + roundings);
    sums_.lse_error = own + roundings;
    for_top_ += (2 * errors_.per_size + errors_.per_biased_score) * own;
    return slack_ < 1 + 0x1p-11;
  }

  // `large` tells whether any error may be.
  template <bool large>
  std::optional<OrdinarySums> weigh_surveyed() {
    const double log_shrunk = exponentiate<large>();
    if (how_.errors_of_scores != nullptr) std::copy_n(row_.dots, size_, how_.errors_of_scores);
    if (!normalise<large>(log_shrunk)) return std::nullopt;
    return sums_;
  }

  // Leaves the errors in `dots`, and the weights, not yet normalised, in `magnitudes`. A large
  // error can revive a weight that underflowed, so then the gaps stand there instead. Returns a
  // lower bound on the logarithm of sum p_j * exp(-r_j).
  template <bool large>
  double exponentiate() {
    const Reader key_at = reader();
    const Vector top = all(sums_.top);
    const Vector for_top = all(for_top_);
    const Vector of_exp = all(errors_.of_exp);
    const Vector zero = all(0);
    Vector least_loss = all(-hidden);
    Vector largest = zero;
    double shrunk = 0;
    for (Index first = 0, size = size_; first < size; first += stretch_keys) {
      Vector total = zero;
      Vector total_gap = zero;
      Vector total_shrunk = zero;  // less the total, unless `large`
      for (Index i = first, end = std::min(size, first + stretch_keys); i < end; i += lanes) {
        const Key key = key_at(i);
        const Vector gap = hn::IfThenElse(key.visible, top - key.score, all(-hidden));
        const Vector weight = hn::IfThenElseZero(key.visible, exp(hn::Neg(gap)));
        const Vector arithmetic = hn::IfThenElseZero(key.visible, key.arithmetic + for_top);
        const Vector r = arithmetic + of_exp;
        Vector shrinkage = hn::Neg(r);
        if constexpr (large) shrinkage = hn::IfThenElse(is_small(r), all(1) - r, exp(shrinkage));
        total = total + weight;
        total_shrunk = hn::MulAdd(weight, shrinkage, total_shrunk);
        total_gap = hn::MulAdd(weight, hn::IfThenElseZero(key.visible, gap), total_gap);
        least_loss = hn::Min(least_loss, gap + r);
        largest = hn::Max(largest, hn::IfThenElseZero(weight > zero, arithmetic));
        store_some(r, key_at.row.dots + i, size - i);
        store_some(large ? gap : weight, key_at.row.magnitudes + i, size - i);
      }
      sums_.total += sum_of(total);
      sums_.mean_gap += sum_of(total_gap);
      shrunk += sum_of(total_shrunk) + (large ? 0 : sum_of(total));
    }
    sums_.mean_gap /= sums_.total;
    sums_.largest_arithmetic = max_of(largest) * slack_;
    return std::max(std::log(shrunk), -min_of(least_loss)) - std::log(sums_.total);
  }

  // Returns false if an influence is too small for a sum in float.
  template <bool large>
  bool normalise(double log_shrunk) {
    const DenseRowOf<T> row = row_;
    const Vector share = all(slack_ / sums_.total);
    const Vector stretch = all(slack_ * std::exp(std::min(-log_shrunk, largest_log)));
    const Vector log_total = all(large ? std::log(sums_.total) : 0);
    Vector least = all(1);
    Vector log_most_grown = all(hidden);
    for (Index first = 0, size = size_; first < size; first += stretch_keys) {
      Vector growth = all(0);
      for (Index i = first, end = std::min(size, first + stretch_keys); i < end; i += lanes) {
        const Vector r = load_some(row.dots + i, size - i);
        const Vector stored = load_some(row.magnitudes + i, size - i, large ? -hidden : 0);
        const Vector weight = (large ? exp(hn::Neg(stored)) : stored) * share;
        // p_j * expm1(r_j)
        Vector grown = weight * r * (all(1) + r * (all(0.5) + r));
        Vector influence = grown * stretch;
        if constexpr (large) {
          const Vector log_grown = (hn::Neg(stored) - log_total) + r;
          const Vector part = hn::Neg(hn::Expm1(tag, hn::Max(hn::Neg(r), all(least_log))));
          const Vector log_influence = hn::Min(log_grown - all(log_shrunk), all(largest_log));
          grown =
              hn::IfThenElse(is_small(r), grown, part * exp(hn::Min(log_grown, all(largest_log))));
          influence = hn::IfThenElse(is_small(r), influence, part * exp(log_influence));
          log_most_grown = hn::Max(log_most_grown, log_grown);
        }
        growth = growth + grown;
        least = hn::Min(least, hn::IfThenElse(weight > all(0), grown, least));
        store_some(influence, row.dots + i, size - i);
        store_some(weight, row.magnitudes + i, size - i);
      }
      sums_.growth += sum_of(growth) * slack_;
    }
    const double log_most = max_of(log_most_grown);
    sums_.log_growth = log_most < largest_log
                           ? std::log1p(sums_.growth)
                           : log_most + std::log(static_cast<double>(sums_.keys));
    return !narrow || min_of(least) >= AttentionModel::least_narrow;
  }

  DenseRowOf<T> row_;
  const Weighing& how_;
  ScoreErrors errors_;
  Index size_;
  OrdinarySums sums_;
  double largest_error_ = 0;
  double for_top_ = 0;  // the part of each key's error that the top score adds
  double slack_ = 1;    // no normalised weight is short, or long, by more than this factor
};

std::optional<OrdinarySums> weigh_doubles(const DenseRow& row, const Weighing& how) {
  return RowWeigher<double>(row, how).weigh();
}

std::optional<OrdinarySums> weigh_floats(const DenseRowOf<float>& row, const Weighing& how) {
  return RowWeigher<float>(row, how).weigh();
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(weigh_doubles);
HWY_EXPORT(weigh_floats);

RowErrors AttentionModel::weigh(std::span<ScoredKey> keys) const {
  const std::size_t size = keys.size();
  std::vector<double> columns(4 * size);
  double* const biases = columns.data();
  double* const scores = biases + size;
  double* const magnitudes = scores + size;
  double* const errors = magnitudes + size;
  for (std::size_t i = 0; i < size; ++i) {
    biases[i] = keys[i].bias;
    scores[i] = keys[i].score;
    magnitudes[i] = keys[i].magnitude;
  }
  const std::optional<OrdinarySums> sums =
      HWY_DYNAMIC_DISPATCH(weigh_doubles)({{biases, size}, scores, magnitudes, 1},
                                          {.errors = score_errors_, .errors_of_scores = errors});
  for (std::size_t i = 0; i < size; ++i) {
    keys[i].weight = magnitudes[i];
    keys[i].error = errors[i];
    keys[i].influence = scores[i];
  }
  return errors_of(sums).value();
}

std::optional<RowErrors> AttentionModel::weigh_if_safe(const DenseRow& row) const {
  return errors_of(HWY_DYNAMIC_DISPATCH(weigh_doubles)(row, {score_errors_, safe_limit()}));
}

std::optional<RowErrors> AttentionModel::weigh_if_ordinary(const DenseRow& row) const {
  return errors_of(HWY_DYNAMIC_DISPATCH(weigh_doubles)(row, {score_errors_, safe_limit(), true}));
}

std::optional<RowErrors> AttentionModel::weigh_if_ordinary(const DenseRowOf<float>& row) const {
  const double scale = std::abs(row.scale);
  if (!(scale >= least_narrow && scale <= 1 / least_narrow)) return std::nullopt;
  // Two more roundings are the scale's and its product's.
  const double dot_error = 1.01 * 0x1p-24 * static_cast<double>(depth_ + 2);
  return errors_of(HWY_DYNAMIC_DISPATCH(weigh_floats)(
      row, {score_errors_, std::min(safe_limit(), 0x1p126), true, dot_error}));
}

}  // namespace lastbit
#endif
