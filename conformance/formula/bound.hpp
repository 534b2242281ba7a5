#pragma once

#include "conformance/contract/contract.hpp"
#include "conformance/operation/allowance.hpp"
#include "conformance/operation/expected_error.hpp"
#include "reference/formula/formula.hpp"

namespace lastbit {

// What a contract accepts of each output of a formula. The formats are those of the operation's
// first input and first output.
Allowances allowances_of(const Formula& formula, const Contract& contract, DType input,
                         DType output);

// For each output that is a sum of terms of both signs. Other bounds are nearly attained. The
// result refers to the contract.
ExpectedErrors expected_errors_of(Formula formula, const Contract& contract, DType input,
                                  DType output);

}  // namespace lastbit
