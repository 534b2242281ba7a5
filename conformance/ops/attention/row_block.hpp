#pragma once

#include "conformance/ops/attention/key_head.hpp"

namespace lastbit {

// By row and column: the sums of influence * |v - y|, of p * |v| and of the visible |v|.
struct ValueSums {
  std::vector<double> spread;
  std::vector<double> mass;
  std::vector<double> total;
};

// Consecutive rows of one key head, with their sums over its keys in T. The matrices have a column
// for each key that any of the rows reach.
template <class T>
class RowBlock {
 public:
  struct Weighed {
    std::optional<RowErrors> errors;
    // 1 or 0 for each column, or empty if the row sees just the first errors->keys.
    std::vector<std::uint8_t> seen;
  };

  // How many rows a block should have.
  static Index rows_for(const AttentionProblem& problem);

  RowBlock(const AttentionProblem& problem, const KeyHead& head, Index first_row, Index rows);

  KeyRange keys() const { return keys_; }

  // These two fail if T is float, and it cannot hold some term.
  bool sum_scores(std::span<const double> q);
  // It needs each row weighed or cleared. `y` has spread_overhang values to spare.
  std::optional<ValueSums> sum_values(std::span<const double> y) const;

  // The columns that the row may see, given the biases of all. It clears the others.
  DenseRowOf<T> row(Index i, std::span<const T> biases, double scale);
  // Notes that the row was weighed, and saw each key whose bias is not -inf.
  void set_weighed(Index i, const RowErrors& errors, std::span<const T> biases);
  const std::optional<RowErrors>& errors(Index i) const { return weighed_[i].errors; }

 private:
  Reach reach_from(Index key) const { return {ends_.data(), key}; }
  std::vector<double> sum_visible(const KeyHead::Run& run) const;

  const KeyHead& head_;
  std::vector<Index> ends_;
  KeyRange keys_ = {0, 0};
  std::unique_ptr<T[]> storage_;
  // Weighing replaces each row's dot products by its influences, and its magnitudes by its weights.
  MatrixView<T> dots_{};
  MatrixView<T> magnitudes_{};
  std::vector<Weighed> weighed_;
};

}  // namespace lastbit
