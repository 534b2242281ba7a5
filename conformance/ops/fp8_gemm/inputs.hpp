#pragma once

#include "conformance/ops/fp8_gemm/shapes.hpp"

// A GEMM's form has these options beside its parameters:
//   bias     none, or its format
//   scales   rowwise, tensorwise, one_for_a or one_for_b
//   formats  same, or mixed for a b in the other format of a's family
//   counts   the type of `rows`

namespace lastbit {

// The other FP8 format of the same family.
DType sibling_of(DType format);

// Tensors of that form, with harmless values.
Tensors plain_gemm_inputs(GemmKind kind, DType format, const Form& form);

// In a grouped GEMM the groups take `rows` in turn, each at most M. Without them the last group
// has about half of its rows, and the others all.
Tensors gemm_inputs(Random& random, GemmKind kind, DType format, const Form& form,
                    GemmDesign design, const std::vector<Index>& rows = {});

}  // namespace lastbit
