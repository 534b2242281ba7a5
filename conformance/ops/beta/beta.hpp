#pragma once

#include "conformance/operation/operation.hpp"
#include "reference/ops/beta/beta.hpp"

namespace lastbit {

Operation beta_operation();
Operation betaln_operation();

// These serve both operations.
Allowances allow_beta(const Case& problem, const Truth& truth, const Contract& contract);
void design_beta(Suite& suite);

}  // namespace lastbit
