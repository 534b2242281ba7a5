#include "conformance/formula/attention_conventions.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

void excuse(Rule& rule, Rule how) {
  rule = rule == Rule::replaced ? Rule::excused : std::max(rule, how);
}

}  // namespace

void VisibleKeys::add(Index position, double product, double bias, double magnitude,
                      bool finite_operands, bool product_may_overflow) {
  if (bias == -infinity) return;
  const double score = product + bias;
  if (!finite_operands || !std::isfinite(bias))
    poisoned = poisoned || score != -infinity;
  else if (product_may_overflow || !(score <= safe_limit))
    may_overflow = true;
  else if (score < -safe_limit)
    some_vanish = true;
  else
    keys.push_back({position, score, bias, magnitude});
}

std::optional<RowErrors> UnusualRows::weigh(Index row, const RowContents& contents,
                                            VisibleKeys& visible) {
  // The truth is NaN, which needs no bound.
  if (visible.poisoned) return std::nullopt;
  if (visible.may_overflow || (visible.some_vanish && visible.keys.empty())) {
    excuse_row(row, Rule::excused);
    return std::nullopt;
  }
  std::optional<RowErrors> errors;
  if (visible.keys.empty())
    fill_empty_row(row, contents);
  else
    errors = model_.weigh(visible.keys);
  // A bias of -max stands for a mask. It may overflow into a NaN, but not into a wrong number.
  if (visible.some_vanish || (!contents.finite_query && conventions_.masked_nan != MaskedNan::all))
    excuse_row(row, Rule::nan_excused);
  excuse_leaks(row, contents, visible.keys);
  return errors;
}

void UnusualRows::fill_empty_row(Index row, const RowContents& contents) {
  const std::scoped_lock lock(alternatives_mutex_);
  if (conventions_.empty_lse != Row{-infinity}) {
    lse_.rules[row] = Rule::replaced;
    for (const double value : conventions_.empty_lse)
      lse_.alternatives[row].push_back({value, value});
  }
  if (conventions_.empty_row_is_mean && contents.keys > 0) allow_mean(row, contents);
}

// Masked keys all get one finite score, and keys hidden only by the bias keep -inf.
void UnusualRows::allow_mean(Index row, const RowContents& contents) {
  const std::vector<Index> masked = contents.masked_keys();
  const Index n = std::ssize(masked);
  std::vector<Wide> sums(width_);
  Row totals(width_);
  Row values(width_);
  for (const Index key : masked) {
    contents.read_values(key, values);
    for (Index column = 0; column < width_; ++column) {
      sums[column] += values[column];
      totals[column] += raised_to(model_.operand_floor(), values[column]);
    }
  }
  lse_.rules[row] = Rule::excused;
  for (Index column = 0; column < width_; ++column) {
    const Wide mean = n == 0 ? not_a_number : sums[column] / n;
    const double total = totals[column];
    const double error =
        model_.value_error(n).of(total / static_cast<double>(std::max<Index>(n, 1)), total);
    y_.rules[row * width_ + column] = Rule::replaced;
    y_.alternatives[row * width_ + column] = {{mean - error, mean + error}};
  }
  for (const auto& [key, column] : contents.non_finite_v)
    y_.rules[row * width_ + column] = Rule::excused;
}

void UnusualRows::excuse_leaks(Index row, const RowContents& contents,
                               std::span<const ScoredKey> keys) {
  const auto visible = [&](Index key) {
    const auto found = std::ranges::lower_bound(keys, key, {}, &ScoredKey::position);
    return found != keys.end() && found->position == key ? &*found : nullptr;
  };
  const auto may_leak = [&](Index key) {
    return conventions_.masked_nan == MaskedNan::none ||
           (conventions_.masked_nan == MaskedNan::range && contents.is_stored(key));
  };
  if (std::ranges::any_of(contents.non_finite_k, may_leak)) excuse_row(row, Rule::nan_excused);
  for (const auto& [key, column] : contents.non_finite_v) {
    // A weight that underflows turns a visible infinity into a NaN.
    const ScoredKey* seen = visible(key);
    if (seen != nullptr ? seen->weight <= model_.weight_underflow() : may_leak(key))
      excuse(y_.rules[row * width_ + column], Rule::nan_excused);
  }
}

void UnusualRows::excuse_row(Index row, Rule how) {
  excuse(lse_.rules[row], how);
  for (Rule& rule : std::span(y_.rules).subspan(row * width_, width_)) excuse(rule, how);
}

}  // namespace lastbit
