#pragma once

#include "conformance/operation/operation.hpp"
#include "reference/ops/quantile/quantile.hpp"

namespace lastbit {

Operation quantile_operation();

QuantileProblem quantile_problem(const Case& problem);
Allowances allow_quantile(const Case& problem, const Truth& truth, const Contract& contract);
void design_quantile(Suite& suite);

// Where a method looks among n sorted values, counted from 0: q * slope + intercept.
struct IndexLine {
  Wide slope;
  Wide intercept;
};
IndexLine index_line(QuantileMethod method, Index n);

}  // namespace lastbit
