#pragma once

#include "reference/formula/definition.hpp"

// The definitions of attention's primitives.

namespace lastbit {

// One row, by column. The result refers to all its arguments.
using ExactColumns = std::function<Real(Index column)>;

ExactColumns define(const primitive::Scores& scores, Index row, mpfr_prec_t bits);
// `definition` is that row's, and gives the node's arguments.
ExactColumns define(const Formula& formula, const Node& attend, Definition& definition, Index row,
                    mpfr_prec_t bits);

}  // namespace lastbit
