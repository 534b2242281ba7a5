// AttentionModel::weigh for a whole row in vectors, where every key's error is small.
#include <algorithm>
#include <cmath>

#include "conformance/ops/attention/error_model.hpp"
#include "conformance/ops/attention/head_sums.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conformance/ops/attention/ordinary_row.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "reference/exact/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

template <class T>
class RowWeigher {
 public:
  // Each dot product and magnitude errs by at most `dot_error` of the magnitude.
  RowWeigher(const DenseRowOf<T>& row, ScoreErrors errors, double dot_error)
      : row_(row), errors_(errors), dot_error_(dot_error), size_(std::ssize(row.biases)) {
    errors_.per_magnitude *= 1 + dot_error;
  }

  std::optional<OrdinarySums> weigh(double limit) {
    if (!survey(limit)) return std::nullopt;
    if (!normalise(exponentiate())) return std::nullopt;
    return sums_;
  }

 private:
  static constexpr bool narrow = std::is_same_v<T, float>;
  static constexpr T hidden = -std::numeric_limits<T>::infinity();
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr Index lanes = hn::MaxLanes(tag);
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

  // Holds copies, which no store through a pointer can change.
  struct Reader {
    DenseRowOf<T> row;
    Vector scale;
    Vector per_magnitude;
    Vector per_size;
    Vector per_biased_score;

    HWY_INLINE Key operator()(Index i) const {
      const Index left = std::ssize(row.biases) - i;
      const Vector bias = load_some(&row.biases[i], left, hidden);
      const Vector score = scale * load_some(row.dots + i, left) + bias;
      const Vector magnitude = load_some(row.magnitudes + i, left);
      return {bias != all(hidden), score, magnitude,
              per_magnitude * magnitude + per_size * (hn::Abs(bias) + hn::Abs(score)) +
                  hn::IfThenZeroElse(bias == all(0), per_biased_score * hn::Abs(score))};
    }
  };

  HWY_INLINE Reader reader() const {
    return {row_, all(row_.scale), all(errors_.per_magnitude * std::abs(row_.scale)),
            all(errors_.per_size), all(errors_.per_biased_score)};
  }

  // Finds the top score, and whether the row is ordinary.
  bool survey(double limit) {
    const Reader key_at = reader();
    const double scale = std::abs(row_.scale);
    const Vector magnitude_limit = all(limit / std::max(scale, 1.0) / 2);
    const Vector score_limit = all(limit / 2);
    Vector tops = all(hidden);
    Vector arithmetic = all(0);
    Vector magnitudes = all(0);
    Vector scores = all(0);
    Index keys = 0;
    for (Index i = 0; i < size_; i += lanes) {
      const Key key = key_at(i);
      const Mask safe = hn::And(key.magnitude < magnitude_limit, hn::Abs(key.score) < score_limit);
      if (!hn::AllFalse(tag, hn::AndNot(safe, key.visible))) return false;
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
    return keys > 0 && max_of(arithmetic) + for_top_ + errors_.of_exp < ScoreErrors::small;
  }

  // With u = 2^-24, the logarithm of each weight errs by `own`: the dot product and its scale, then
  // u of the score for the bias, 2u for the gap, and 1 ULP for the exponential. So a normalised
  // weight errs by twice that, and by the roundings of a sum in each lane. The 32 more are for the
  // few operations that follow. Proved.
  bool cover_own_errors(double magnitude, double score) {
    constexpr double u = 0x1p-24;
    const double own = dot_error_ * magnitude + u * (4 * score + 8);
    const double roundings = 1.01 * u * static_cast<double>(divide_up(size_, lanes) + lanes + 32);
    slack_ = std::exp(2 * own + roundings);
    sums_.lse_error = own + roundings;
    for_top_ += (2 * errors_.per_size + errors_.per_biased_score) * own;
    return slack_ < 1 + 0x1p-11;
  }

  // Leaves the errors in `dots`, and the weights, not yet normalised. Returns the stretch.
  double exponentiate() {
    const Reader key_at = reader();
    const Vector top = all(sums_.top);
    const Vector for_top = all(for_top_);
    const Vector of_exp = all(errors_.of_exp);
    const Vector zero = all(0);
    Vector total = zero;
    Vector total_error = zero;
    Vector total_gap = zero;
    Vector least_loss = all(-hidden);
    Vector largest = zero;
    for (Index i = 0, size = size_; i < size; i += lanes) {
      const Key key = key_at(i);
      const Vector gap = hn::IfThenElseZero(key.visible, top - key.score);
      const Vector weight = hn::IfThenElseZero(
          key.visible, hn::Exp(tag, hn::Neg(hn::Min(gap, all(narrow ? 60 : 800)))));
      const Vector arithmetic = hn::IfThenElseZero(key.visible, key.arithmetic + for_top);
      const Vector error = arithmetic + of_exp;
      total = total + weight;
      total_error = hn::MulAdd(weight, error, total_error);
      total_gap = hn::MulAdd(weight, gap, total_gap);
      least_loss = hn::Min(least_loss, hn::IfThenElse(key.visible, gap + error, all(-hidden)));
      largest = hn::Max(largest, hn::IfThenElseZero(weight > zero, arithmetic));
      store_some(error, key_at.row.dots + i, size - i);
      store_some(weight, key_at.row.magnitudes + i, size - i);
    }
    sums_.total = sum_of(total);
    sums_.mean_gap = sum_of(total_gap) / sums_.total;
    sums_.largest_arithmetic = max_of(largest) * slack_;
    return slack_ * std::min(1 / (1 - sum_of(total_error) / sums_.total),
                             sums_.total * std::exp(min_of(least_loss)));
  }

  // Returns false if an influence is too small for a sum in float.
  bool normalise(double stretch) {
    const DenseRowOf<T> row = row_;
    const Vector share = all(slack_ / sums_.total);
    Vector growth = all(0);
    Vector least = all(1);
    for (Index i = 0, size = size_; i < size; i += lanes) {
      const Vector r = load_some(row.dots + i, size - i);
      const Vector weight = load_some(row.magnitudes + i, size - i) * share;
      const Vector grown = weight * r * (all(1) + r * (all(0.5) + r));
      growth = growth + grown;
      least = hn::Min(least, hn::IfThenElse(weight > all(0), grown, least));
      store_some(grown * all(stretch), row.dots + i, size - i);
      store_some(weight, row.magnitudes + i, size - i);
    }
    sums_.growth = sum_of(growth) * slack_;
    return !narrow || min_of(least) >= HeadSums::least_narrow;
  }

  DenseRowOf<T> row_;
  ScoreErrors errors_;
  double dot_error_;
  Index size_;
  OrdinarySums sums_;
  double for_top_ = 0;  // the part of each key's error that the top score adds
  double slack_ = 1;    // no normalised weight is short, or long, by more than this factor
};

std::optional<OrdinarySums> weigh_doubles(const DenseRow& row, const ScoreErrors& errors,
                                          double limit) {
  return RowWeigher<double>(row, errors, 0).weigh(limit);
}

std::optional<OrdinarySums> weigh_floats(const DenseRowOf<float>& row, const ScoreErrors& errors,
                                         double limit, Index depth) {
  const double scale = std::abs(row.scale);
  if (!(scale >= HeadSums::least_narrow && scale <= 1 / HeadSums::least_narrow))
    return std::nullopt;
  // Two more roundings are the scale's and its product's.
  const double dot_error = 1.01 * 0x1p-24 * static_cast<double>(depth + 2);
  return RowWeigher<float>(row, errors, dot_error).weigh(std::min(limit, 0x1p126));
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(weigh_doubles);
HWY_EXPORT(weigh_floats);

std::optional<RowErrors> AttentionModel::weigh_if_ordinary(const DenseRow& row) const {
  return errors_of(HWY_DYNAMIC_DISPATCH(weigh_doubles)(row, score_errors_, safe_limit()));
}

std::optional<RowErrors> AttentionModel::weigh_if_ordinary(const DenseRowOf<float>& row) const {
  return errors_of(HWY_DYNAMIC_DISPATCH(weigh_floats)(row, score_errors_, safe_limit(), depth_));
}

std::optional<RowErrors> AttentionModel::errors_of(const std::optional<OrdinarySums>& sums) const {
  if (!sums) return std::nullopt;
  return RowErrors{
      .keys = sums->keys,
      .lse_bound = lse_bound(std::log1p(sums->growth), sums->keys,
                             std::abs(sums->top + std::log(sums->total)) + sums->lse_error),
      .leaning_share = sums->largest_arithmetic / (sums->largest_arithmetic + score_errors_.of_exp),
      .top_weight = 1 / sums->total,
      .mean_gap = sums->mean_gap};
}

}  // namespace lastbit
#endif
