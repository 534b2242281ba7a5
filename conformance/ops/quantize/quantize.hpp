#pragma once

#include "conformance/generate/needs.hpp"
#include "conformance/operation/operation.hpp"
#include "reference/ops/quantize/quantize.hpp"

namespace lastbit {

// Of a valid case, to which it refers. The contract gives the floors.
QuantizeProblem quantize_problem(const Case& problem, const Contract& contract = {});

// The members of Operation. The first judges the scales, and the second the codes, given those.
Allowances allow_scales(const Case& problem, const Truth& truth, const Contract& contract);
void allow_codes(const Case& problem, const Contract& contract, const Tensors& outputs,
                 Truth& truth, Allowances& allowances);
void design_quantize(Suite& suite);
void legalise_quantize(DType format, Form& form);

}  // namespace lastbit
