#pragma once

#include "conformance/contract/contract.hpp"
#include "conformance/operation/allowance.hpp"

namespace lastbit {

// What a contract accepts of a case of formula_op. The result refers to all three arguments.
Allowances allowances_of_graph(const Case& problem, const Truth& truth, const Contract& contract);

}  // namespace lastbit
