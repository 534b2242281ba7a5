#pragma once

#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// The truth of a problem that is not plain.
AttentionTruth featured_attention(const AttentionProblem& problem);

}  // namespace lastbit
