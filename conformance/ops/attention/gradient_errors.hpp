#pragma once

#include "conformance/formula/attention_model.hpp"
#include "conformance/formula/rules.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/operation/expected_error.hpp"
#include "reference/ops/attention/backward.hpp"
#include "reference/ops/attention/whole_head.hpp"

namespace lastbit {

BackwardProblem backward_problem(const Case& problem, bool window_from_end = false);
// These two are for a dense case.
Allowances allow_gradients(const Case& problem, const Truth& truth, const Contract& contract);
ExpectedErrors expect_gradients(const Case& problem, const Contract& contract);
// For a sum of that many terms.
RowGuess guess_for_gradient(DType dtype, Index terms);

// The errors of the terms of one key head's gradients, for a tile of its rows at a time.
class GradientErrors {
 public:
  // Both must outlive it.
  GradientErrors(const BackwardProblem& problem, const Contract& contract, Index index);

  // Each has an entry for each row of the tile and each key that the tile reaches.
  struct Tile {
    Index first;
    Index rows;
    KeyRange keys;
    Row z;
    Row slopes;  // p * c
    // What each term may err by, for each unit of |scale * k|, |scale * q| and |dy|. The first two
    // leave out the error of d.
    Row of_dq;
    Row of_dk;
    Row of_dv;
    // For each row: F, which bounds the error of d, and what that comes to in practice.
    Row of_d;
    Row expected_of_d;

    MatrixView<double> view(Row& entries) const { return {entries.data(), rows, keys.size()}; }
  };
  // The result lasts until the next call.
  Tile& weigh(Index first, Index end);

  const WholeHead head;
  const DecodedRows dy;
  const AttentionModel model;
  // The magnitudes of the operands, as an adder counts them.
  const Row q_sizes;
  const Row k_sizes;
  const Row dy_sizes;
  Rule rule = Rule::bounded;  // of all three gradients, by the rows that have been weighed
  std::string doubt;          // see Allowance

  // What underflow and narrow partial sums may take from a sum of that many terms.
  double least_error(Index terms, Index shares) const;
  Index group() const { return head.problem.query_heads() / head.problem.key_heads(); }

 private:
  struct RowWeights {
    double of_lse;  // L + 4 u_c |lse|
    Index keys;
  };

  std::optional<RowWeights> weigh_row(Index i);
  void bound_row(Index i, const RowWeights& weights, const double* g_sizes);
  double roundings(Index terms, Index shares) const;

  const BackwardProblem& problem_;
  const Arithmetic arithmetic_;
  const AttentionModel of_values_;
  const double scale_;
  const Row v_sizes_;
  SoftmaxRow biases_;
  Row scores_;
  Row errors_;
  Row totals_;
  Row g_sizes_;
  Tile tile_;
};

}  // namespace lastbit
