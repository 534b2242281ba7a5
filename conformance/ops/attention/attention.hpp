#pragma once

#include "conformance/operation/operation.hpp"
#include "reference/ops/attention/attention.hpp"

namespace lastbit {

Operation attention_operation();

AttentionProblem attention_problem(const Case& problem, bool window_from_end = false);
double scale_of(const AttentionProblem& problem);
Allowances allow_attention(const Case& problem, const Truth& truth, const Contract& contract);
ExpectedErrors expect_attention(const Case& problem, const Contract& contract);
void design_attention(Suite& suite);

}  // namespace lastbit
