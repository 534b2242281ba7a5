#include "conformance/ops/operation.hpp"

#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/beta/beta.hpp"
#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"
#include "conformance/ops/quantile/quantile.hpp"
#include "conformance/ops/rankdata/rankdata.hpp"
#include "reference/core/error.hpp"

namespace lastbit {

const std::vector<Operation>& operations() {
  static const std::vector<Operation> table = {
      quantile_operation(),
      rankdata_operation(),
      beta_operation(),
      betaln_operation(),
      gemm_operation(GemmKind::single),
      gemm_operation(GemmKind::batched),
      gemm_operation(GemmKind::grouped),
      attention_operation(),
  };
  return table;
}

const Operation& operation_named(std::string_view name) {
  Names names;
  for (const Operation& operation : operations()) names.push_back(operation.name);
  return operations()[position_of("op", name, names)];
}

void complete(Case& problem) {
  const Operation& operation = operation_named(problem.op);
  problem.params = checked_params(problem.params, operation.params);
  for (const ParamSpec& spec : operation.params)
    problem.params.try_emplace(std::string(spec.name), spec.initial);

  for (const std::string_view name : operation.required_inputs)
    if (!problem.inputs.contains(name))
      reject("tensor '{}' is missing; {} needs it", name, problem.op);
  // A misspelt optional input would otherwise be dropped in silence. One dump may hold the outputs
  // too.
  Names known = operation.required_inputs;
  known.insert(known.end(), operation.optional_inputs.begin(), operation.optional_inputs.end());
  for (const OutputSpec& output : operation.outputs(problem)) problem.inputs.erase(output.name);
  for (const auto& [name, tensor] : problem.inputs) position_of("tensor", name, known);
}

DType first_format(const Case& problem) {
  return problem.input(operation_named(problem.op).required_inputs[0]).dtype();
}

std::vector<OutputSpec> outputs_of(const Case& problem) {
  return operation_named(problem.op).outputs(problem);
}

Truth truth_of(const Case& problem) { return operation_named(problem.op).truth(problem); }

Tensor leading_part(const Tensor& tensor, int axes) {
  Region region = Region::all_of(tensor.shape());
  for (Index& extent : std::span(region.shape).first(axes)) extent = std::min<Index>(extent, 1);
  return cut(tensor, region);
}

Truth only_y(TrueTensor y) {
  Truth truth;
  truth["y"] = std::move(y);
  return truth;
}

}  // namespace lastbit
