#include "conformance/formula/attention_expected.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "conformance/operation/running_sums.hpp"

namespace lastbit {
namespace {

// The most that TF32 takes from a value when it truncates, and when it rounds to nearest.
std::array<double, 2> lost_to_tf32(double value) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return {value - std::bit_cast<float>(bits & ~0x1fffU),
          value - std::bit_cast<float>((bits + 0x1000U) & ~0x1fffU)};
}

}  // namespace

WeighedRow::WeighedRow(const AttentionModel& model, const primitive::Scores* scores,
                       const Lines& values, Index row, std::vector<ScoredKey> keys)
    : model_(model), scores_(scores), values_(values), row_(row), keys_(std::move(keys)) {
  if (keys_.empty()) return;
  lse_bound_ = model_.weigh(keys_).lse_bound;
  by_score_.reserve(keys_.size());
  for (const ScoredKey& key : keys_) by_score_.emplace_back(key.score, by_score_.size());
  std::ranges::sort(by_score_);
}

// The norm of n terms is at least their sum of magnitudes over sqrt(n).
RowGuess WeighedRow::guess_for_y(const AttentionModel& model, Index keys) {
  const Index n = std::max<Index>(keys, 1);
  const double share = 1 / std::sqrt(static_cast<double>(n));
  return {share / model.value_error(n).per_mass, share / 2};
}

double WeighedRow::error_of_y(Index column) const {
  const auto n = std::ssize(keys_);
  Row values(n);
  double y = 0;
  for (Index j = 0; j < n; ++j) {
    const double value = values_.at(row_, keys_[j].position, column);
    values[j] = std::isfinite(value) ? value : 0;
    y += keys_[j].weight * values[j];
  }

  Row of_scores(n);
  Row of_weights(n);
  Row products(n);
  double denominator = 0;
  double largest = 0;
  const double floor = model_.operand_floor();
  for (Index j = 0; j < n; ++j) {
    const ScoredKey& key = keys_[j];
    const double rounding = model_.weight_roundoff() * key.weight + underflow_of(key);
    of_scores[j] = key.influence * (values[j] - y);
    of_weights[j] = rounding * values[j];
    products[j] = key.weight * values[j];
    denominator += rounding;
    if (products[j] != 0)
      largest =
          std::max(largest, std::max(key.weight, floor) * std::max(std::abs(values[j]), floor));
  }
  const ValueError sum = model_.leaning_value_error(n);
  // The denominator may add up the rounded weights, whose errors then move all of y.
  return together(of_scores) + std::max(together(of_weights), denominator * std::abs(y)) +
         sum.per_mass * std::max(reach_of(products), largest) + sum.constant +
         of_rounded_query(values, y) + of_rounded_values(values) +
         model_.unnormalised_by(lse_bound_) * std::abs(y);
}

// Every term of lse's sum has one sign, so its bound is nearly attained. Only the roundings of
// the weights cancel, unless they truncate.
double WeighedRow::error_of_lse() const {
  if (keys_.empty() || model_.has_tf32_operands()) return lse_bound_;
  Row weights;
  double underflow = 0;
  for (const ScoredKey& key : keys_) {
    weights.push_back(key.weight);
    underflow += underflow_of(key);
  }
  const double cancelled = 1 - std::min(1.0, 2 * norm_of(in_clusters(weights)));
  return lse_bound_ - cancelled * model_.weight_roundoff() -
         (static_cast<double>(keys_.size()) * model_.weight_underflow() - underflow);
}

// A kernel may divide its weights before it rounds them, so it is p_j itself that underflows.
double WeighedRow::underflow_of(const ScoredKey& key) const {
  return std::clamp(key.weight, std::numeric_limits<double>::denorm_min(),
                    model_.weight_underflow());
}

// Adds up the terms of keys whose weights are so close that they round alike.
Row WeighedRow::in_clusters(std::span<const double> terms) const {
  Row sums;
  double start = -infinity;
  for (const auto& [score, j] : by_score_) {
    if (score - start > model_.weight_roundoff() / 2) {
      start = score;
      sums.push_back(0);
    }
    sums.back() += terms[j];
  }
  return sums;
}

// Errors cancel, except as far as they go together with the keys' positions or their scores.
double WeighedRow::together(std::span<const double> errors) const {
  Row sorted;
  sorted.reserve(errors.size());
  for (const auto& [score, j] : by_score_) sorted.push_back(errors[j]);
  return std::max({reach_of(errors), span_of(sorted), 2 * norm_of(in_clusters(errors))});
}

// One rounding of q moves every score at once, and so moves y by how far v goes with that
// column of k.
double WeighedRow::of_rounded_query(std::span<const double> values, double y) const {
  if (scores_ == nullptr || model_.query_roundoff() == 0) return 0;
  const double scale = scores_->rounded_scale();
  const Index depth = scores_->depth();
  Row query(depth);
  scores_->read_query(row_, query);
  Row moves(depth);
  Row key(depth);
  for (std::size_t j = 0; j < keys_.size(); ++j) {
    scores_->keys.read(row_, keys_[j].position, key);
    const double pull = keys_[j].weight * (values[j] - y);
    for (Index d = 0; d < depth; ++d) moves[d] += pull * key[d];
  }
  for (Index d = 0; d < depth; ++d)
    moves[d] *= scale * std::max(std::abs(query[d]), model_.query_floor(scale));
  return model_.query_roundoff() * norm_of(moves);
}

// Equal values round alike, whatever their keys' scores.
double WeighedRow::of_rounded_values(std::span<const double> values) const {
  if (!model_.has_tf32_operands()) return 0;
  double truncated = 0;
  double rounded = 0;
  for (std::size_t j = 0; j < keys_.size(); ++j) {
    const auto [by_truncation, by_rounding] = lost_to_tf32(values[j]);
    truncated += keys_[j].weight * by_truncation;
    rounded += keys_[j].weight * by_rounding;
  }
  return std::max(std::abs(truncated), std::abs(rounded));
}

}  // namespace lastbit
