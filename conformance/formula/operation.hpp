#pragma once

#include "conformance/generate/needs.hpp"
#include "conformance/operation/operation.hpp"
#include "reference/core/error.hpp"
#include "reference/formula/formula.hpp"

namespace lastbit {

// Completes an operation that has a name, a signature and a formula. The formula throws InputError
// for whatever the signature lets through and it cannot take. Members that are set already stay.
Operation from_formula(Operation operation);

// The members of Operation that have these names, for any operation with a formula.
namespace by_formula {
Truth truth(const Case& problem);
Allowances allow(const Case& problem, const Truth& truth, const Contract& contract);
ExpectedErrors expect(const Case& problem, const Contract& contract);
Variation vary(const Case& problem);
std::string explain(const Case& problem, std::string_view output, Index flat);
// For one that works along the last of its signature's axes.
void design(Suite& suite);
}  // namespace by_formula

// The same for a formula that gives only some of the case's outputs.
Truth truth_in(const Formula& formula, const Case& problem);
std::string explain_in(const Formula& formula, const Case& problem, std::string_view output,
                       Index flat);

// Changes the odd columns of the first input, which the first output's even ones may not notice.
Variation vary_columns(const Case& problem);

// `out_dtype`: null for the input's format, or f32.
ParamSpec widening_out_dtype();
// Throws InputError unless the parameter is finite and at least `least`.
double number_from(const Case& problem, std::string_view name, double least);

// A model fixes the widths, and leaves this to the workload.
inline constexpr Index layer_tokens = 64;

}  // namespace lastbit
