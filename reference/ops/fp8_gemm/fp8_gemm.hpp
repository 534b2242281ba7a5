#pragma once

#include "reference/core/signature.hpp"
#include "reference/core/true_tensor.hpp"

namespace lastbit {

enum class GemmKind : std::uint8_t { single, batched, grouped };

// Refers to its tensors, which must outlive it.
struct GemmProblem {
  GemmKind kind;
  const Tensor& a;
  const Tensor& b;
  const Tensor& a_scale;
  const Tensor& b_scale;
  const Tensor* bias = nullptr;
  const Tensor* rows = nullptr;  // grouped only
  DType out_dtype = DType::bf16;

  // These hold for a valid problem. A single GEMM is one group.
  Index groups() const { return kind == GemmKind::single ? 1 : a.extent(0); }
  Index m() const { return a.extent(-2); }
  Index n() const { return b.extent(-2); }
  Index k() const { return a.extent(-1); }
  Index valid_rows(Index group) const {
    return rows != nullptr ? static_cast<Index>(rows->at(group)) : m();
  }
  double row_scale(Index group, Index row) const { return broadcast(a_scale, group, row); }
  double column_scale(Index group, Index column) const { return broadcast(b_scale, group, column); }
  double column_bias(Index group, Index column) const {
    return bias != nullptr ? bias->at(group * n() + column) : 0;
  }

 private:
  static double broadcast(const Tensor& scale, Index group, Index position) {
    const Index length = scale.extent(-1);
    return scale.at(group * length + (length == 1 ? 0 : position));
  }
};

const Signature& gemm_signature(GemmKind kind);
// The shape of y. Throws InputError if the problem is not valid.
Shape validate(const GemmProblem& problem);

// Padding rows are zero.
TrueTensor fp8_gemm(const GemmProblem& problem);
// The same from the plain definition, which is slow. It is the oracle for the function above.
TrueTensor fp8_gemm_by_definition(const GemmProblem& problem);

}  // namespace lastbit
