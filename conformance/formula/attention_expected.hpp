#pragma once

#include "conformance/formula/attention_model.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/operation/expected_error.hpp"
#include "reference/formula/attend.hpp"

namespace lastbit {

// Attention's expected error in one row: each key's worst error, added up with its sign.
class WeighedRow {
 public:
  // It weighs the keys, whose scores must be finite, and refers to the other arguments. `scores` is
  // null if the scores come from no product.
  WeighedRow(const AttentionModel& model, const primitive::Scores* scores, const Lines& values,
             Index row, std::vector<ScoredKey> keys);

  double error_of_y(Index column) const;
  double error_of_lse() const;

  // For a row that sees at most that many keys.
  static RowGuess guess_for_y(const AttentionModel& model, Index keys);
  static RowGuess guess_for_lse(Index) { return {.least = 1.0 / 16}; }

 private:
  double underflow_of(const ScoredKey& key) const;
  Row in_clusters(std::span<const double> terms) const;
  double together(std::span<const double> errors) const;
  double of_rounded_query(std::span<const double> values, double y) const;
  double of_rounded_values(std::span<const double> values) const;

  const AttentionModel& model_;
  const primitive::Scores* scores_;
  const Lines& values_;
  Index row_;
  std::vector<ScoredKey> keys_;
  std::vector<std::pair<double, std::size_t>> by_score_;  // each with its place in `keys_`
  double lse_bound_ = infinity;
};

}  // namespace lastbit
