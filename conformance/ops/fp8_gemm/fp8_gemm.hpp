#pragma once

#include "conformance/operation/operation.hpp"
#include "reference/ops/fp8_gemm/fp8_gemm.hpp"

namespace lastbit {

inline constexpr std::array<std::string_view, 3> gemm_names = {"fp8_gemm", "fp8_gemm_batched",
                                                               "fp8_gemm_grouped"};

Operation gemm_operation(GemmKind kind);

// These serve all three operations.
GemmProblem gemm_problem(const Case& problem);
Allowances allow_gemm(const Case& problem, const Truth& truth, const Contract& contract);
ExpectedErrors expect_gemm(const Case& problem, const Contract& contract);
void design_gemm(Suite& suite);

}  // namespace lastbit
