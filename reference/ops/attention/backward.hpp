#pragma once

#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// Refers to its tensors, which must outlive it. The forward problem must be valid, with no scales
// and with k in q's format, and dy must be like its y.
struct BackwardProblem {
  AttentionProblem forward;
  const Tensor& dy;
  // As the forward pass stored them. Only a NaN in lse changes the truth.
  const Tensor* y = nullptr;
  const Tensor* lse = nullptr;
};

// dq, dk and dv. One that is too small for its format may be a zero of either sign.
using Gradients = std::array<TrueTensor, 3>;

Gradients attention_backward(const BackwardProblem& problem);
// The same from the plain definition, which is slow.
Gradients attention_backward_by_definition(const BackwardProblem& problem);

}  // namespace lastbit
