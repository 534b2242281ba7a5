#pragma once

#include <span>
#include <vector>

#include "reference/ops/attention/attention.hpp"
#include "reference/ops/attention/estimate.hpp"

// Attention for one query in double-doubles. Keys and values come a run at a time, and are followed
// by DecodedHead::padding elements.

namespace lastbit {

// Keys count from the query's first reachable one.
struct PreciseSoftmax {
  // A bias of -inf hides a key. The query must outlive this.
  PreciseSoftmax(std::span<const double> own_query, Constant own_scale,
                 std::vector<double> own_biases);

  // Scores the columns of `keys`, which start at key `first`. The runs must come in order.
  void score(Index first, MatrixView<const double> keys);
  // Turns the scores into weights and returns lse, whose error is infinite if no bound applies.
  Ball weigh();

  std::span<const double> query;
  Constant scale;
  std::vector<double> biases;
  std::vector<double> heads;  // of the scores, and then of the weights
  std::vector<double> tails;
  double top_bias;
  double magnitude = 0;  // the largest sum|q * k| of a visible key; NaN if a score is not finite
  Constant total = {0, 0};
  double weight_error = 0;  // relative
};

// The weighted sums of some columns of v.
struct PreciseSums {
  // A sum gathers rounding errors with the square of its length, so runs should be no longer.
  static constexpr Index run = 128;

  // Rows of v, each with its key's bias and weight.
  struct Terms {
    MatrixView<const double> values;
    const double* biases;
    const double* heads;
    const double* tails;
  };

  explicit PreciseSums(std::vector<bool> columns);

  void add(const Terms& terms);
  // Encloses each wanted sum over the softmax's total, and leaves the rest of `y` alone.
  void divide(const PreciseSoftmax& softmax, std::span<Ball> y) const;

  std::vector<bool> wanted;
  Index runs = 0;
  Index longest_run = 0;
  // By column. The first three hold v times `factors`, which keep them from overflow.
  std::vector<double> heads;
  std::vector<double> tails;
  std::vector<double> magnitudes;
  std::vector<double> factors;
  std::vector<double> least;
  std::vector<double> greatest;
};

}  // namespace lastbit
