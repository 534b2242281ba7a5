#pragma once

#include "conformance/operation/operation.hpp"
#include "reference/ops/attention/attention.hpp"

namespace lastbit {

Operation attention_operation();

// What the forward and the backward pass share.
std::vector<ParamSpec> attention_params(bool opt_in);
std::vector<Layer> attention_layers(const ModelWidths& model);
// Whether the contract puts the case's window elsewhere, which changes its truth.
bool moves_window(const Case& problem, const Contract& contract);

// Its shapes mean something only for a dense case.
AttentionProblem attention_problem(const Case& problem, bool window_from_end = false);
double scale_of(const AttentionProblem& problem);
// These two are for a plain, dense case.
Allowances allow_attention(const Case& problem, const Truth& truth, const Contract& contract);
ExpectedErrors expect_attention(const Case& problem, const Contract& contract);
void design_attention(Suite& suite);
void design_attention_backward(Suite& suite);

}  // namespace lastbit
