#pragma once

#include "reference/core/signature.hpp"
#include "reference/core/true_tensor.hpp"

namespace lastbit {

// Refers to its tensors, which must outlive it.
struct BetaProblem {
  const Tensor& a;
  const Tensor& b;
};

// Of beta and betaln.
const Signature& beta_signature();
// The shape of y. Throws InputError if the problem is not valid.
Shape validate(const BetaProblem& problem);

// The rows of the table in docs/operations.md. The first that matches either order applies.
enum class BetaRule : std::uint8_t {
  nan_argument,
  negative_infinity,
  integer_limit,  // integers a = -m and 1 <= b <= m
  negative_integer,
  opposite_zeros,
  zero,
  infinity_and_positive,
  infinity_and_negative,
  sum_at_pole,
  regular
};

BetaRule beta_rule(double a, double b);

TrueTensor beta(const BetaProblem& problem);
TrueTensor betaln(const BetaProblem& problem);

// The same from the plain definition, which is slow. They are the oracles for the functions above.
TrueTensor beta_by_definition(const BetaProblem& problem);
TrueTensor betaln_by_definition(const BetaProblem& problem);

}  // namespace lastbit
