#pragma once

#include "reference/ops/attention/attention.hpp"
#include "reference/ops/attention/softmax_row.hpp"

namespace lastbit {

Constant precise_scale(const AttentionProblem& problem);

// Consecutive rows of a tensor, along its last axis, in doubles.
class DecodedRows {
 public:
  DecodedRows(const Tensor& tensor, Index first, Index rows, double scale = 1);

  // A value that is not finite is 0 here.
  MatrixView<const double> all() const { return {values_.data(), count, width}; }
  MatrixView<const double> rows(Index first, Index end) const {
    return all().block(first, 0, end - first, width);
  }
  std::span<const double> row(Index i) const { return {all().row(i), all().row(i + 1)}; }
  // Those rows as columns, for precise_dots().
  MatrixView<const double> columns(Index first, Index end);
  // The most that the dot product of a line with any row errs by.
  double dot_error(std::span<const double> line, bool precise) const;
  // The most that errors of these sizes in the rows' factors move a column's sum.
  double moved_by(double sum, double norm, Index column) const {
    return std::min(sum * largest_[column], norm * norms_[column]);
  }

  const Index count;
  const Index width;
  std::vector<Index> nonfinite;  // the rows that had such a value

 private:
  std::vector<double> values_;
  std::vector<double> transposed_;
  std::vector<double> largest_;  // by column, as are the norms
  std::vector<double> norms_;
  double longest_ = 0;
  double finest_;
};

// The stored keys and values of one batch and key head, with the queries that share them. Rows and
// keys count from its own first ones.
struct WholeHead {
  // `index` counts the key heads of all batches. The problem must outlive it.
  WholeHead(const AttentionProblem& own, Index index);

  KeyRange reach(Index row) const;
  KeyRange reach(Index first, Index end) const;
  // How many rows should share a matrix product.
  Index tile_rows() const { return std::clamp<Index>((Index{1} << 17) / (k.count + 1), 8, 96); }
  // Sets the row's count, biases and shifts for those keys, with the sink after them.
  void set_biases(Index row, KeyRange keys, SoftmaxRow& softmax) const;
  // Whether the row with those biases meets a NaN or an infinity.
  bool meets_nonfinite(Index row, KeyRange keys, const SoftmaxRow& softmax) const;
  SoftmaxRow softmax(bool precise) const {
    return {k.count + 1, precise, precise_scale(problem), problem.softcap.value_or(0)};
  }

  const AttentionProblem& problem;
  const KeyRange stored;
  const Index rows;
  const Index first_row;  // among those of q
  const Index first_key;  // among the rows of k
  DecodedRows q;
  DecodedRows k;
  DecodedRows v;
};

// The sum of those errors, and their Euclidean norm.
std::array<double, 2> sum_and_norm(std::span<const double> errors);

}  // namespace lastbit
