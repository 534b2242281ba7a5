#pragma once

#include "reference/exact/truth_builder.hpp"
#include "reference/ops/attention/precise.hpp"

namespace lastbit {

// Settles the elements of a row that its estimates `y` left `open` because values cancel among keys
// of equal score, and takes them off that list. The softmax must be weighed, with a finite error,
// and each visible value of an open column finite.
void settle_ties(const AttentionProblem& problem, Index row, const PreciseSoftmax& softmax,
                 std::span<const Ball> y, std::vector<bool>& open, TruthBuilder& truth);

}  // namespace lastbit
