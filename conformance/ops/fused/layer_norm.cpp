#include "conformance/formula/operation.hpp"

namespace lastbit {
namespace {

Formula layer_norm(const Case& problem) {
  Formula formula(problem.input("x"));
  const Term x = finite(formula.input(problem.input("x")));
  Term y = x.then(primitive::Normalise{number_from(problem, "eps", 0), true});
  if (const Tensor* weight = problem.optional_input("weight"))
    y = storable(y) * finite(formula.shared(*weight));
  if (const Tensor* bias = problem.optional_input("bias"))
    y = storable(y) + finite(formula.shared(*bias));
  formula.output("y", y);
  return formula;
}

std::vector<Layer> layers(const ModelWidths& model) {
  return {{"hidden", {layer_tokens, model.hidden_size}}};
}

}  // namespace

Operation layer_norm_operation() {
  static const Signature signature = {
      .axes = {{"rows", AxisRole::batch}, {"n", AxisRole::reduced}},
      .inputs = {{"x", "*rows n", types::activations()},
                 {.name = "weight", .axes = "n", .types = types::floats(), .optional = true},
                 {.name = "bias", .axes = "n", .types = types::floats(), .optional = true}},
      .outputs = {{"y", "*rows n", "x"}}};
  return from_formula({.name = "layer_norm",
                       .params = {{"eps", ParamType::number, 1e-5, {}, {1e-12, 0.25}}},
                       .signature = &signature,
                       .layers = layers,
                       .formula = layer_norm});
}

}  // namespace lastbit
