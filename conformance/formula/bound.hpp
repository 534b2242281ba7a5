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

struct Arithmetic;
// The errors of a few elements of a node, by the rules under that arithmetic.
std::vector<double> errors_at(const Formula& formula, const Arithmetic& arithmetic, int node,
                              std::span<const Index> flats);

// For each output that rests on a long sum. The result refers to the contract.
ExpectedErrors expected_errors_of(Formula formula, const Contract& contract, DType input,
                                  DType output);

}  // namespace lastbit
