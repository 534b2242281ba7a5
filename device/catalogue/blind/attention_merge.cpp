// Kernels for attention_merge.
#include <algorithm>
#include <cmath>
#include <vector>

#include "device/catalogue/blind/sequences.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  two_pass,
  normalised_first,
  online,
  tree,
  // This is sound only where a masked NaN may leak.
  empty_part_leaks,
  // Each of these is one mistake.
  plus_infinity_counts,
  maximum_of_32,
  maximum_from_zero,
  weights_in_16_bits,
  weights_from_lse,
  parts_past_128,
};

template <class T>
class Merge {
 public:
  Merge(const lastbit_call& call, Way way) : call_(call), way_(way) {}

  void run() {
    const lastbit_tensor& scores = tensor_of(call_, "partial_lse");
    const lastbit_tensor& y = tensor_of(call_, "y");
    const lastbit_tensor* lse = lastbit_find_tensor(&call_, "lse");
    int64_t rows = 1;
    for (int axis = 1; axis < scores.ndim; ++axis) rows *= scores.shape[axis];
    for (int64_t row = 0; row < rows; ++row) {
      load_run(scores, offset_of(scores, row, 0), scores.strides[0], parts_, scores_.data());
      first_value_ = offset_of(values_, row * width_of(values_), 0);
      const T log_sum = merge_row();
      store_line(y, offset_of(y, row, y.ndim - 1), result_.data());
      if (lse) store(*lse, offset_of(*lse, row), log_sum);
    }
  }

 private:
  void add(int64_t part, T weight) {
    load_line(values_, first_value_ + part * values_.strides[0], value_.data());
    add_scaled(result_.data(), weight, value_.data(), pitch_);
  }

  // A weight that underflowed is still positive, so an infinity under it must not become NaN.
  void restore_infinities() {
    for (int64_t d = 0; d < width_of(values_); ++d) {
      if (!std::isnan(result_[d])) continue;
      const int64_t first = first_value_ + d * values_.strides[values_.ndim - 1];
      double sum = 0;
      for (int64_t part = 0; part < parts_; ++part) {
        const double x = load(values_, first + part * values_.strides[0]);
        if (scores_[part] != -infinity && !std::isfinite(x)) sum += x;
      }
      if (sum != 0) result_[d] = sum;
    }
  }

  // The result stays normalised, as when states are merged two at a time.
  T merge_online() {
    T top = -infinity;
    T sum = 0;
    for (int64_t part = parts_ - 1; part >= 0; --part) {
      if (scores_[part] == -infinity) continue;
      const T raised = std::max(top, scores_[part]);
      const T before = sum * weight_of(top - raised, true);
      const T weight = weight_of(scores_[part] - raised, true);
      top = raised;
      sum = before + weight;
      for (T& x : result_) x *= before / sum;
      add(part, weight / sum);
    }
    return top + std::log(sum);
  }

  // Merges each half of the parts, and then the halves by their lse. `to` gets a normalised result.
  T merge_tree(int64_t first, int64_t count, std::vector<T>& to) const {
    if (count == 1) {
      if (scores_[first] != -infinity)
        load_line(values_, first_value_ + first * values_.strides[0], to.data());
      return scores_[first];
    }
    std::vector<T> other(pitch_);
    const T left = merge_tree(first, count / 2, to);
    const T right = merge_tree(first + count / 2, count - count / 2, other);
    const T top = std::max(left, right);
    if (top == -infinity) return top;
    const T a = weight_of(left - top);
    const T b = weight_of(right - top);
    for (int64_t d = 0; d < pitch_; ++d) to[d] = (a * to[d] + b * other[d]) / (a + b);
    return top + std::log(a + b);
  }

  T merge_at_once(T top) {
    if (way_ == Way::maximum_from_zero) top = std::max(top, T{0});
    if (way_ == Way::maximum_of_32 && parts_ > 32) {
      top = *std::max_element(scores_.begin(), scores_.begin() + 32);
      if (top == -infinity) top = 0;
    }
    T sum = 0;
    for (const T score : scores_) sum += weight_of(score - top);
    const T log_sum = top + std::log(sum);
    const bool divides_last = way_ != Way::normalised_first && way_ != Way::weights_from_lse &&
                              way_ != Way::weights_in_16_bits;
    const int64_t added = way_ == Way::parts_past_128 ? std::min<int64_t>(parts_, 128) : parts_;
    for (int64_t part = 0; part < added; ++part) {
      if (scores_[part] == -infinity && way_ != Way::empty_part_leaks) continue;
      T weight = weight_of(scores_[part] - top) / (divides_last ? 1 : sum);
      if (way_ == Way::weights_from_lse) weight = weight_of(scores_[part] - log_sum);
      if (way_ == Way::weights_in_16_bits) weight = round_if_16_bit(values_.dtype, weight);
      add(part, weight);
    }
    if (divides_last)
      for (T& x : result_) x /= sum;
    return log_sum;
  }

  T merge_row() {
    T top = -infinity;
    bool is_number = true;
    for (T& score : scores_) {
      if (score == infinity && way_ != Way::plus_infinity_counts) score = -infinity;
      is_number = is_number && score < infinity;
      top = std::max(top, score);
    }
    std::fill(result_.begin(), result_.end(), is_number ? 0 : not_a_number);
    if (!is_number) return not_a_number;
    if (top == -infinity) return top;
    const T log_sum = way_ == Way::online ? merge_online()
                      : way_ == Way::tree ? merge_tree(0, parts_, result_)
                                          : merge_at_once(top);
    restore_infinities();
    return log_sum;
  }

  const lastbit_call& call_;
  Way way_;
  const lastbit_tensor& values_ = tensor_of(call_, "partial_y");
  int64_t parts_ = values_.shape[0];
  int64_t pitch_ = padded(width_of(values_));
  int64_t first_value_ = 0;
  std::vector<T> scores_ = std::vector<T>(parts_);
  std::vector<T> value_ = std::vector<T>(pitch_);
  std::vector<T> result_ = std::vector<T>(pitch_);
};

void compute(const lastbit_call& call, Way way) {
  if (is_f64(tensor_of(call, "partial_y")) || is_f64(tensor_of(call, "partial_lse"))) {
    Merge<double>(call, way).run();
  } else {
    Merge<float>(call, way).run();
  }
}

constexpr const char* op = "attention_merge";

constexpr Variant<Way> variants[] = {
    {op, "sound/merge-two-pass", wide_formats, Way::two_pass,
     "Finds the maximum, adds the weighted parts, and divides."},
    {op, "sound/merge-normalised-first", wide_formats, Way::normalised_first,
     "Divides the weights by their sum before it uses them."},
    {op, "sound/merge-online", wide_formats, Way::online,
     "Merges one part at a time from the last, with exp2, into a result that stays normalised."},
    {op, "sound/merge-tree", wide_formats, Way::tree,
     "Merges pairs of states up a tree, and keeps only a normalised result and an lse for each."},
    {op, "sound/merge-empty-part-leaks", half_formats, Way::empty_part_leaks,
     "Multiplies what an empty part holds by zero, which the default contract allows."},
    {op, "faulty/blind-merge-plus-infinity-counts", "bf16", Way::plus_infinity_counts,
     "Knows only -inf as the mark of an empty part."},
    {op, "faulty/blind-merge-empty-part-leaks", "f16", Way::empty_part_leaks,
     "Multiplies what an empty part holds by zero, though it promises that no NaN leaks.",
     "strict"},
    {op, "faulty/blind-merge-maximum-of-32", "bf16", Way::maximum_of_32,
     "Takes the maximum over the first 32 parts, so a far higher one after them overflows."},
    {op, "faulty/blind-merge-maximum-from-zero", "f16", Way::maximum_from_zero,
     "Starts the maximum at 0, so very low parts all underflow."},
    {op, "faulty/blind-merge-weights-in-16-bits", "bf16", Way::weights_in_16_bits,
     "Rounds the normalised weights to the parts' format."},
    {op, "sound/merge-weights-from-lse", "f32", Way::weights_from_lse,
     "Takes the weights from the rounded lse, as FlashAttention's combining kernel does."},
    {op, "faulty/blind-merge-parts-past-128", "f16", Way::parts_past_128,
     "Keeps 128 weights in shared memory, and adds the values of no later part."},
};

}  // namespace

void add_attention_merge(std::vector<lastbit_kernel>& kernels) {
  add_variants<compute>(kernels, variants, LASTBIT_KERNEL_WRITES_LSE);
}

}  // namespace lastbit::blind
