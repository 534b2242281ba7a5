#pragma once

#include "conformance/ops/fp8_gemm/designs.hpp"
#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"

namespace lastbit {

struct GemmRequest {
  GemmDesign design;
  GemmKind kind;
  Index groups;
  GemmSize size;
  DType operands;
  DType out;
  std::optional<DType> bias;
  bool rowwise;
};

// As the generated cases are made.
Tensors gemm_inputs(Random& random, const GemmRequest& request);

}  // namespace lastbit
