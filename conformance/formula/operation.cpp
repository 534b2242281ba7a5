#include "conformance/formula/operation.hpp"

#include "conformance/formula/bound.hpp"
#include "conformance/operation/axes.hpp"
#include "reference/formula/truth.hpp"

namespace lastbit {
namespace {

Formula formula_of(const Case& problem) { return operation_named(problem.op).formula(problem); }

void check_inputs(const Case& problem) {
  bound_axes(problem);
  formula_of(problem);
}

}  // namespace

Truth by_formula::truth(const Case& problem) { return truth_in(formula_of(problem), problem); }

Truth truth_in(const Formula& formula, const Case& problem) {
  const std::vector<OutputSpec> specs = outputs_of(problem);
  std::vector<OutputType> types;
  for (const Formula::Output& output : formula.outputs()) {
    const OutputSpec& spec = *std::ranges::find(specs, output.name, &OutputSpec::name);
    types.push_back({spec.dtype, spec.shape});
  }
  Truth truth;
  for (TrueTensor& own : truths_of(formula, types))
    truth.emplace(formula.outputs()[truth.size()].name, std::move(own));
  return truth;
}

Allowances by_formula::allow(const Case& problem, const Truth&, const Contract& contract) {
  return allowances_of(formula_of(problem), contract, first_format(problem),
                       outputs_of(problem).front().dtype);
}

ExpectedErrors by_formula::expect(const Case& problem, const Contract& contract) {
  return expected_errors_of(formula_of(problem), contract, first_format(problem),
                            outputs_of(problem).front().dtype);
}

// Changes the odd rows of the first input.
Variation by_formula::vary(const Case& problem) {
  const Formula formula = formula_of(problem);
  Case changed = problem;
  Random random(0, "other rows");
  Tensor& x = changed.inputs.at(std::string(operation_named(problem.op).required_inputs[0]));
  for (Index flat = 0; flat < x.size(); ++flat)
    if (formula.place_of(flat, x.size() / formula.rows())[0] % 2 == 1)
      x.set(flat, is_float(x.dtype()) ? x.format().saturate(100 * random.bell())
                                      : std::rint(40 * random.bell()));
  return {changed, [formula](std::string_view name, Index flat) {
            const int node =
                std::ranges::find(formula.outputs(), name, &Formula::Output::name)->node;
            return formula.place_of(flat, formula.nodes()[node].width)[0] % 2 == 0;
          }};
}

Variation vary_columns(const Case& problem) {
  Case changed = problem;
  Random random(0, "other columns");
  Tensor& x = changed.inputs.at(std::string(operation_named(problem.op).required_inputs[0]));
  const Index width = x.extent(-1);
  for (Index flat = 0; flat < x.size(); ++flat)
    if (flat % width % 2 == 1) x.set(flat, 100 * random.bell());
  return {changed, [width, first = first_output(problem.op)](std::string_view name, Index flat) {
            return name == first && flat % width % 2 == 0;
          }};
}

Operation from_formula(Operation operation) {
  const auto keep_or = [](auto& member, auto general) {
    if (member == nullptr) member = general;
  };
  keep_or(operation.truth, by_formula::truth);
  keep_or(operation.allow, by_formula::allow);
  keep_or(operation.expect, by_formula::expect);
  keep_or(operation.design, by_formula::design);
  keep_or(operation.vary, by_formula::vary);
  keep_or(operation.explain, by_formula::explain);
  keep_or(operation.check_params, check_inputs);
  if (operation.formats.empty()) operation.formats = operation.signature->inputs[0].types;
  return derive(std::move(operation));
}

ParamSpec widening_out_dtype() {
  return {"out_dtype", ParamType::optional_choice, Null{}, {"f32"}};
}

double number_from(const Case& problem, std::string_view name, double least) {
  const double value = problem.param<double>(name);
  if (!(value >= least && std::isfinite(value)))
    reject("parameter '{}' must be finite and at least {}, not {}", name, least, value);
  return value;
}

}  // namespace lastbit
