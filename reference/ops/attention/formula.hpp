#pragma once

#include "reference/formula/formula.hpp"
#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// These take a valid problem, and refer to its tensors.
primitive::Scores scores_of(const AttentionProblem& problem);
// Its outputs are y and lse.
Formula attention_formula(const AttentionProblem& problem);

}  // namespace lastbit
