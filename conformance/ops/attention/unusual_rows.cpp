#include "conformance/ops/attention/unusual_rows.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

void excuse(Rule& rule, Rule how) {
  rule = rule == Rule::replaced ? Rule::excused : std::max(rule, how);
}

}  // namespace

std::optional<UnusualRows::Weighed> UnusualRows::weigh(const KeyHead& head, Index row,
                                                       bool finite_query, Index first_key,
                                                       const DenseRow& scores) {
  const Index size = std::ssize(scores.biases);
  const double scale = std::abs(scores.scale);
  const double safe_limit = model_.safe_limit();
  std::vector<ScoredKey> keys;
  keys.reserve(size);
  bool poisoned = false;
  bool may_overflow = false;
  bool vanishing_keys = false;
  for (Index j = 0; j < size && !poisoned; ++j) {
    const double bias = scores.biases[j];
    if (bias == -infinity) continue;
    const double score = scores.scale * scores.dots[j] + bias;
    const double magnitude = scores.magnitudes[j];
    if (!finite_query || !std::isfinite(bias) ||
        std::ranges::binary_search(head.non_finite_k, first_key + j))
      poisoned = score != -infinity;
    else if (!(magnitude * std::max(scale, 1.0) <= safe_limit && score <= safe_limit))
      may_overflow = true;
    else if (score < -safe_limit)
      vanishing_keys = true;
    else
      keys.push_back({first_key + j, score, bias, scale * magnitude});
  }
  std::fill_n(scores.dots, size, 0);
  std::fill_n(scores.magnitudes, size, 0);
  // The truth is NaN, which needs no bound.
  if (poisoned) return std::nullopt;
  if (may_overflow || (vanishing_keys && keys.empty())) {
    excuse_row(row, Rule::excused);
    return std::nullopt;
  }

  std::optional<Weighed> weighed;
  if (keys.empty())
    fill_empty_row(head, row);
  else
    weighed = {model_.weigh(keys), Row(size, -infinity)};
  for (const ScoredKey& key : keys) {
    scores.dots[key.position - first_key] = key.influence;
    scores.magnitudes[key.position - first_key] = key.weight;
    weighed->biases[key.position - first_key] = key.bias;
  }
  // A bias of -max stands for a mask. It may overflow into a NaN, but not into a wrong number.
  if (vanishing_keys || (!finite_query && conventions_.masked_nan != MaskedNan::all))
    excuse_row(row, Rule::nan_excused);
  excuse_leaks(head, row, keys);
  return weighed;
}

void UnusualRows::fill_empty_row(const KeyHead& head, Index row) {
  const std::scoped_lock lock(alternatives_mutex_);
  if (conventions_.empty_lse != Row{-infinity}) {
    lse_.rules[row] = Rule::replaced;
    for (const double value : conventions_.empty_lse)
      lse_.alternatives[row].push_back({value, value});
  }
  if (conventions_.empty_row_is_mean && problem_.keys() > 0) allow_mean(head, row);
}

// Masked keys all get one finite score, and keys hidden only by the bias keep -inf.
void UnusualRows::allow_mean(const KeyHead& head, Index row) {
  AttentionProblem unbiased = problem_;
  unbiased.bias = nullptr;
  Row masks(problem_.keys());
  unbiased.key_biases(problem_.row_at(row), masks);
  const Index n = std::ranges::count(masks, -infinity);
  std::vector<Wide> sums(depth_);
  Row totals(depth_);
  Row values(depth_);
  for (Index key = 0; key < problem_.keys(); ++key) {
    if (masks[key] == 0) continue;
    head.read_values(key, values);
    for (Index column = 0; column < depth_; ++column) {
      if (values[column] == 0) continue;
      sums[column] += values[column];
      totals[column] += std::max(std::abs(values[column]), model_.operand_floor());
    }
  }
  lse_.rules[row] = Rule::excused;
  for (Index column = 0; column < depth_; ++column) {
    const Wide mean = n == 0 ? not_a_number : sums[column] / n;
    const double total = totals[column];
    const double error =
        model_.value_error(n).of(total / static_cast<double>(std::max<Index>(n, 1)), total);
    y_.rules[row * depth_ + column] = Rule::replaced;
    y_.alternatives[row * depth_ + column] = {{mean - error, mean + error}};
  }
  for (const auto& [key, column] : head.non_finite_v)
    y_.rules[row * depth_ + column] = Rule::excused;
}

void UnusualRows::excuse_leaks(const KeyHead& head, Index row, std::span<const ScoredKey> keys) {
  const KeyRange stored = problem_.stored_keys(problem_.row_at(row).batch);
  const auto visible = [&](Index key) {
    const auto found = std::ranges::lower_bound(keys, key, {}, &ScoredKey::position);
    return found != keys.end() && found->position == key ? &*found : nullptr;
  };
  const auto may_leak = [&](Index key) {
    return conventions_.masked_nan == MaskedNan::none ||
           (conventions_.masked_nan == MaskedNan::range && key >= stored.first && key < stored.end);
  };
  if (std::ranges::any_of(head.non_finite_k, may_leak)) excuse_row(row, Rule::nan_excused);
  for (const auto& [key, column] : head.non_finite_v) {
    // A weight that underflows turns a visible infinity into a NaN.
    const ScoredKey* seen = visible(key);
    if (seen != nullptr ? seen->weight <= model_.weight_underflow() : may_leak(key))
      excuse(y_.rules[row * depth_ + column], Rule::nan_excused);
  }
}

void UnusualRows::excuse_row(Index row, Rule how) {
  excuse(lse_.rules[row], how);
  for (Rule& rule : std::span(y_.rules).subspan(row * depth_, depth_)) excuse(rule, how);
}

}  // namespace lastbit
