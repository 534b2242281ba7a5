#include "conformance/formula/operation.hpp"

namespace lastbit {
namespace {

Formula rms_norm(const Case& problem) {
  Formula formula(problem.input("x"));
  Term h = formula.input(problem.input("x"));
  if (const Tensor* residual = problem.optional_input("residual")) h = h + formula.input(*residual);
  const Term new_residual = h;
  // vLLM normalises the sum as it has stored it, and FlashInfer the sum itself.
  if (problem.inputs.contains("residual")) h = storable(h);
  Term y = finite(h).then(primitive::Normalise{number_from(problem, "eps", 0), false});
  const double offset = number_from(problem, "weight_offset", 0);
  if (const Tensor* weight = problem.optional_input("weight")) {
    const Term factor = finite(formula.shared(*weight));
    // Llama rounds before the weight. Gemma may not.
    y = offset == 0 ? storable(y) * factor : y * (factor + offset);
  }
  formula.output("y", y);
  if (problem.inputs.contains("residual")) formula.output("new_residual", new_residual, true);
  return formula;
}

std::vector<Layer> layers(const ModelWidths& model) {
  return {{"hidden", {layer_tokens, model.hidden_size}}};
}

}  // namespace

Operation rms_norm_operation() {
  static const Signature signature = {
      .axes = {{"rows", AxisRole::batch}, {"n", AxisRole::reduced}},
      .inputs = {{"x", "*rows n", types::activations()},
                 {.name = "weight", .axes = "n", .types = types::floats(), .optional = true},
                 {.name = "residual", .axes = "*rows n", .type_of = "x", .optional = true}},
      .outputs = {{"y", "*rows n", "x"},
                  {.name = "new_residual", .axes = "*rows n", .type = "x", .needs = "residual"}}};
  return from_formula({.name = "rms_norm",
                       .params = {{"eps", ParamType::number, 1e-6, {}, {1e-5, 0.25, 0.0}},
                                  {"weight_offset", ParamType::number, 0.0, {}, {1.0}}},
                       .signature = &signature,
                       .layers = layers,
                       .quick_limits = "rows=..1200 n=..17000",
                       .formula = rms_norm});
}

}  // namespace lastbit
