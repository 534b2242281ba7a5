#pragma once

#include <limits>
#include <span>

#include "reference/exact/product.hpp"
#include "reference/exact/series.hpp"
#include "reference/exact/true_value.hpp"

namespace lastbit {

// The stored keys and values of one head, in double. A value that is not finite is 0 here.
struct DecodedHead {
  // This many elements follow each row and the norms, so that vectors can run past their ends.
  static constexpr Index padding = 32;

  MatrixView<const double> keys;    // [D, keys]
  MatrixView<const double> values;  // [keys, D]
  std::span<const double> key_norms;
};

// The estimates' bounds are first-order. They hold, with this margin, while a weight's error is
// below the limit.
inline constexpr double first_order_margin = 1.01;
inline constexpr double weight_error_limit = 0x1p-20;

// An upper bound on the Euclidean norm, which is infinite unless every element is finite.
double norm_bound(std::span<const double> vector);

// One query. Its keys are [first, end) of the head's; those whose bias is -inf are hidden.
struct QueryInput {
  std::span<const double> query;
  Constant scale;  // to a relative 2^-100
  const double* biases;
  Index first;
  Index end;
};

// What a row of plain softmax weights adds up to.
struct Softmax {
  double total;
  // Each element of (weights * values) / total errs by at most this much of its column's largest
  // |v|. It is not finite if the row needs the other tier.
  double relative_error;
  Ball lse;
  // By Cauchy and Schwarz, this times the column's 2-norm may stand in for that largest |v|.
  double weight_norm = 1;
};

// One query's softmax in doubles, taken a run of keys at a time. For 16-bit inputs.
struct RunningSoftmax {
  // Turns each q . k of a run into a weight, in place. Returns the factor that brings sums over
  // earlier runs to the scale of these weights. `key_norms` is padded as a DecodedHead's are.
  double weigh(std::span<double> dots, const double* biases, const double* key_norms, double scale);
  // Its error assumes that each run's sums were multiplied by that factor and added to the next.
  Softmax finish(std::span<const double> query, double scale) const;

  double top = -std::numeric_limits<double>::infinity();
  double total = 0;
  double squares = 0;   // of the weights
  double key_norm = 0;  // the largest of a visible key; NaN if a score is not finite
  Index longest_run = 0;
  Index runs = 0;
  Index rescalings = 0;
};

// The same for keys [first, end) as one run.
Softmax weigh_in_doubles(const QueryInput& input, const DecodedHead& head, double* dots);

// Encloses the row's y, and returns its lse, in double-doubles. It needs a visible key.
Ball estimate_in_double_doubles(const QueryInput& input, const DecodedHead& head,
                                std::span<Ball> y);

}  // namespace lastbit
