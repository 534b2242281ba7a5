// Attention one query at a time: scores, then an online softmax over tiles and splits of the keys.
#include "device/catalogue/attention/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace lastbit::catalogue::attention {
namespace {

using enum Fault;
using matrix_unit::Operand;

// Rows are padded with zeros to a multiple of this, so that their loops vectorise.
constexpr Index lanes = 4;

template <class T>
T dot(const T* x, const T* y, Index length) {
  std::array<T, lanes> sums{};
  for (Index d = 0; d < length; d += lanes) {
#pragma GCC unroll 4
    for (Index i = 0; i < lanes; ++i) sums[i] += x[d + i] * y[d + i];
  }
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

template <class T>
void add_multiple(T* __restrict sums, T weight, const T* __restrict values, Index length) {
  for (Index d = 0; d < length; d += lanes)
    for (Index i = 0; i < lanes; ++i) sums[d + i] += weight * values[d + i];
}

// A cubic on each octave, good to about 1e-4.
double cubic_exp(double x) {
  const double exponent = std::max(x * std::numbers::log2e, -2000.0);
  const double f = exponent - std::floor(exponent);
  return std::ldexp(1 + f * (0.6951 + f * (0.2276 + f * 0.0771)),
                    static_cast<int>(std::floor(exponent)));
}

template <class T>
class Attention {
 public:
  Attention(const Call& call, const Recipe& recipe)
      : call_(call),
        recipe_(recipe),
        fault_(recipe.fault),
        visibility_(call, recipe.fault),
        q_tensor_(call.tensor("q")),
        k_tensor_(call.tensor("k")),
        lse_(call.tensor("lse")),
        own_(precision_of(q_tensor_.dtype())),
        depth_(q_tensor_.extent(3)),
        pitch_(round_up(depth_, lanes)),
        scale_(given_scale()),
        q_(load_rows(q_tensor_)),
        k_(load_rows(k_tensor_)),
        v_(load_rows(call.tensor("v"))) {
    prepare_operands();
  }

  void run() {
    Index flat = 0;
    for (Index batch = 0; batch < q_tensor_.extent(0); ++batch)
      for (Index head = 0; head < q_tensor_.extent(1); ++head)
        for (Index query = 0; query < q_tensor_.extent(2); ++query)
          run_row({batch, head, query}, flat++);
  }

 private:
  static constexpr T inf = std::numeric_limits<T>::infinity();

  struct Scored {
    Index position;
    T score;
    bool is_padding;
  };

  // The softmax over some of the keys, before its division.
  struct Partial {
    T maximum;
    T denominator;
    std::vector<T> sums;
  };

  T given_scale() const {
    const std::span<const double> given = call_.numbers("scale");
    const Index depth = fault_ == padded_depth_scale ? round_up(depth_, 8) : depth_;
    const bool is_default = given.empty() || (fault_ == zero_scale_is_default && given[0] == 0);
    const double scale = is_default ? 1 / std::sqrt(std::max<double>(depth, 1)) : given[0];
    if (fault_ == bf16_scale) return round_nearest(scale, bf16);
    return fault_ == f32_scale ? round_nearest(scale, f32) : scale;
  }

  std::vector<T> load_rows(const View& tensor) const {
    const std::vector<T> values = call_.load<T>(tensor);
    const Index rows = tensor.extent(0) * tensor.extent(1) * tensor.extent(2);
    std::vector<T> padded(rows * pitch_);
    for (Index row = 0; row < rows; ++row)
      std::copy_n(values.data() + row * depth_, depth_, padded.data() + row * pitch_);
    return padded;
  }

  void prepare_operands() {
    Index used = depth_;
    if (fault_ == depth_tail && depth_ > 8) used -= depth_ % 8;
    if (fault_ == depth_past_128) used = std::min<Index>(depth_, 128);
    if (used < depth_)
      for (Index i = 0; i < std::ssize(q_); ++i)
        if (i % pitch_ >= used) q_[i] = 0;
    if (fault_ == tf32_inputs) {
      for (T& value : q_) value = round_nearest(value, tf32);
      for (T& value : k_) value = round_nearest(value, tf32);
    }
    if (!recipe_.unit) return;
    for (const T value : q_) q_operands_.push_back(operand(value));
    for (const T value : k_) k_operands_.push_back(operand(value));
    for (const T value : v_) v_operands_.push_back(operand(value));
  }

  // Folds the scale into a row of q if the recipe asks, and returns what is left to apply.
  T fold_scale(Index flat) {
    const std::span<T> row = std::span(q_).subspan(flat * pitch_, depth_);
    const auto underflows = [&](T value) {
      return value != 0 && std::abs(value * scale_) < std::numeric_limits<T>::min();
    };
    if (!recipe_.scales_q || std::abs(scale_) > 1 || std::ranges::any_of(row, underflows))
      return scale_;
    for (T& value : row)
      value = fault_ == narrow_scaled_q ? T(round_nearest(value * scale_, own_)) : value * scale_;
    return 1;
  }

  Operand operand(T value) const {
    return matrix_unit::make_operand(*recipe_.unit, q_tensor_.dtype(), static_cast<float>(value));
  }

  T product(Index query_row, Index key_row) const {
    if (!recipe_.unit)
      return dot(q_.data() + query_row * pitch_, k_.data() + key_row * pitch_, pitch_);
    return matrix_unit::dot(*recipe_.unit,
                            std::span(q_operands_).subspan(query_row * pitch_, depth_),
                            std::span(k_operands_).subspan(key_row * pitch_, depth_), 0);
  }

  T score(T scaled_product, T bias) const {
    constexpr T log2e = std::numbers::log2e_v<T>;
    if (fault_ == narrow_bias && std::abs(bias) <= largest(own_)) bias = round_nearest(bias, own_);
    if (fault_ == bias_scaled) bias *= scale_;
    if (fault_ == bias_not_in_base_2) bias /= log2e;
    const T score = scaled_product + bias;
    if (fault_ == narrow_scores) return round_nearest(score, own_);
    // Beyond half the range a change of base could overflow, and hide a key that is visible.
    constexpr T limit = std::numeric_limits<T>::max() / 2;
    return recipe_.base_2 && std::isfinite(score) ? std::clamp(score, -limit, limit) * log2e
                                                  : score;
  }

  // Fills `scored_`. False if a score makes the whole row NaN.
  bool score_keys(const Row& row, Index flat) {
    visibility_.list_keys(row, keys_);
    scored_.clear();
    const T scale = fold_scale(flat);
    for (const Key& key : keys_) {
      if (key.is_padding || key.bias == -infinity) {
        scored_.push_back({key.position, static_cast<T>(key.bias), key.is_padding});
        continue;
      }
      const T value =
          score(product(flat, first_key_ + key.position) * scale, static_cast<T>(key.bias));
      if (value == -inf || (fault_ == nan_score_ignored && std::isnan(value))) continue;
      if (!(value < inf)) return false;
      scored_.push_back({key.position, value, false});
    }
    if (recipe_.backward) std::reverse(scored_.begin(), scored_.end());
    return true;
  }

  // exp(x - y) in the recipe's base, for finite y.
  T exp_difference(T x, T y) const {
    if (fault_ == fast_exp && x != y) return cubic_exp(x - y);
    if (fault_ == f32_exp) return std::exp(static_cast<float>(x - y));
    if (fault_ == fused_maximum)
      return std::exp2(std::fma(x, std::numbers::log2e_v<T>, -y * std::numbers::log2e_v<T>));
    return recipe_.base_2 ? std::exp2(x - y) : std::exp(x - y);
  }

  T stored_weight(T weight) const {
    if (fault_ == bf16_weights) return round_nearest(weight, bf16);
    if (fault_ == f16_weights) return round_nearest(weight, f16);
    if (fault_ == truncated_weights) return round_toward_zero(weight, own_);
    return recipe_.rounds_weights ? T(round_nearest(weight, own_)) : weight;
  }

  Partial empty_partial() const {
    T maximum = -inf;
    if (fault_ == no_maximum || fault_ == maximum_starts_at_zero) maximum = 0;
    if (fault_ == maximum_starts_finite) maximum = -50000;
    return {maximum, 0, std::vector<T>(pitch_)};
  }

  T tile_maximum(std::span<const Scored> tile) const {
    const auto [least, most] = std::ranges::minmax(tile, {}, &Scored::score);
    if (fault_ == maximum_before_scale && scale_ < 0) return least.score;
    // Only while the neighbour's maximum is close, so that nothing underflows.
    if (fault_ == maximum_shared && neighbour_maximum_ < most.score + 4)
      return std::max(most.score, neighbour_maximum_);
    return most.score;
  }

  void raise_maximum(Partial& partial, T maximum, Index position) const {
    if (fault_ == no_maximum || !(maximum > partial.maximum)) return;
    const T factor = partial.maximum == -inf ? 0 : exp_difference(partial.maximum, maximum);
    const bool ignored = (fault_ == small_rise_ignored && factor > T(0.99)) ||
                         (fault_ == late_rise_ignored && position >= 256);
    partial.maximum = maximum;
    if (ignored || partial.denominator == 0) return;
    partial.denominator *= factor;
    if (fault_ != output_not_rescaled)
      for (T& sum : partial.sums) sum *= factor;
  }

  void accumulate_on_unit(Partial& partial, std::span<const Scored> tile) {
    left_.resize(tile.size());
    right_.resize(tile.size());
    for (std::size_t j = 0; j < tile.size(); ++j) left_[j] = operand(stored_weight(weights_[j]));
    for (Index d = 0; d < depth_; ++d) {
      for (std::size_t j = 0; j < tile.size(); ++j)
        right_[j] = v_operands_[(first_key_ + tile[j].position) * pitch_ + d];
      partial.sums[d] = matrix_unit::dot(*recipe_.unit, left_, right_, partial.sums[d]);
    }
  }

  void add_tile(Partial& partial, std::span<const Scored> tile) {
    raise_maximum(partial, tile_maximum(tile), tile[0].position);
    weights_.clear();
    for (const Scored& key : tile) {
      T weight = key.score == -inf ? 0 : exp_difference(key.score, partial.maximum);
      if (fault_ == small_weights_skipped && weight < T(1e-9)) weight = 0;
      weights_.push_back(weight);
      partial.denominator += recipe_.sums_rounded_weights ? stored_weight(weight) : weight;
    }
    if (recipe_.normalises_first)
      for (T& weight : weights_) weight /= partial.denominator;
    if (recipe_.unit) return accumulate_on_unit(partial, tile);
    for (std::size_t j = 0; j < tile.size(); ++j)
      if (!tile[j].is_padding)
        add_multiple(partial.sums.data(), stored_weight(weights_[j]),
                     v_.data() + (first_key_ + tile[j].position) * pitch_, pitch_);
    if (fault_ == narrow_denominator)
      partial.denominator = round_nearest(partial.denominator, own_);
    if (fault_ == narrow_accumulator)
      for (T& sum : partial.sums) sum = round_nearest(sum, own_);
  }

  Partial softmax_of_split(Index split) {
    const Index share = round_up(k_tensor_.extent(2), recipe_.splits) / recipe_.splits;
    Partial partial = empty_partial();
    for (auto first = scored_.begin(); first != scored_.end();) {
      // A tile ends at the next multiple of its size, or with its split.
      const Index split_start = first->position / share * share;
      const Index tile_start = first->position / recipe_.tile * recipe_.tile;
      const Index low = std::max(split_start, tile_start);
      const Index high = std::min(split_start + share, tile_start + recipe_.tile);
      const auto end = std::find_if(first, scored_.end(), [&](const Scored& key) {
        return key.position < low || key.position >= high;
      });
      if (split_start == split * share) add_tile(partial, {first, end});
      first = end;
    }
    return partial;
  }

  void merge(Partial& total, Partial part) const {
    if (part.denominator == 0) {
      if (fault_ == empty_split_is_nan && k_tensor_.extent(2) > 256)
        total.denominator = not_a_number;
      return;
    }
    raise_maximum(total, part.maximum, 0);
    const T factor =
        fault_ == splits_not_rescaled ? 1 : exp_difference(part.maximum, total.maximum);
    if (fault_ == bf16_partials)
      for (T& sum : part.sums) sum = round_nearest(sum / part.denominator, bf16) * part.denominator;
    total.denominator += factor * part.denominator;
    add_multiple(total.sums.data(), factor, part.sums.data(), pitch_);
  }

  Partial softmax() {
    if (recipe_.splits == 1) return softmax_of_split(0);
    const auto first =
        static_cast<Index>(fault_ == racing_splits ? call_.seed() % recipe_.splits : 0);
    Partial total = empty_partial();
    for (Index i = 0; i < recipe_.splits; ++i)
      merge(total, softmax_of_split((first + i) % recipe_.splits));
    return total;
  }

  void fill_row(Index flat, double y, double lse) const {
    for (Index d = 0; d < depth_; ++d) call_.store(flat * depth_ + d, y);
    if (lse_) lse_.set(flat, lse);
  }

  void run_row(const Row& row, Index flat) {
    first_key_ =
        (row.batch * k_tensor_.extent(1) + visibility_.key_head(row.head)) * k_tensor_.extent(2);
    if (!score_keys(row, flat)) return fill_row(flat, not_a_number, not_a_number);
    if (std::ranges::all_of(scored_, [](const Scored& key) { return key.score == -inf; })) {
      if (fault_ != empty_row_unwritten)
        fill_row(flat, fault_ == empty_row_is_nan ? not_a_number : 0,
                 fault_ == empty_lse_is_zero ? 0 : -infinity);
      return;
    }
    if (fault_ == nan_in_empty_tile && scored_[0].position >= recipe_.tile) {
      const T maximum = empty_partial().maximum;
      call_.watch(std::exp(-inf - maximum),
                  "attention.cpp: the weights of a wholly hidden first tile");
    }

    const Partial total = softmax();
    neighbour_maximum_ =
        fault_ == maximum_shared ? std::ranges::max(scored_, {}, &Scored::score).score : -inf;
    T divisor = recipe_.normalises_first ? 1 : total.denominator;
    if (fault_ == denominator_epsilon) divisor += T(1e-6);
    for (Index d = 0; d < depth_; ++d)
      call_.store(flat * depth_ + d,
                  recipe_.base_2 ? total.sums[d] * (1 / divisor) : total.sums[d] / divisor);
    if (!lse_) return;
    T lse = total.maximum +
            (recipe_.base_2 ? std::log2(total.denominator) : std::log(total.denominator));
    if (recipe_.base_2 && fault_ != lse_in_base_2) lse *= std::numbers::ln2_v<T>;
    lse_.set(flat, fault_ == narrow_lse ? round_nearest(lse, own_) : lse);
  }

  const Call& call_;
  const Recipe& recipe_;
  Fault fault_;
  Visibility visibility_;
  View q_tensor_, k_tensor_, lse_;
  Precision own_;
  Index depth_, pitch_;
  T scale_;
  std::vector<T> q_, k_, v_;
  std::vector<Operand> q_operands_, k_operands_, v_operands_;

  // The row at hand.
  Index first_key_ = 0;
  T neighbour_maximum_ = -inf;
  std::vector<Key> keys_;
  std::vector<Scored> scored_;
  std::vector<T> weights_;
  std::vector<Operand> left_, right_;
};

}  // namespace

void run(const Call& call, const Recipe& recipe) {
  if (recipe.in_f64 || call.tensor("q").dtype() == DType::f64) {
    Attention<double>(call, recipe).run();
  } else {
    Attention<float>(call, recipe).run();
  }
}

}  // namespace lastbit::catalogue::attention
