// gelu, silu_and_mul and gelu_and_mul.
#include "conformance/formula/operation.hpp"

namespace lastbit {
namespace {

using primitive::Activation;

ParamSpec approximate() { return {"approximate", ParamType::choice, "none", {"none", "tanh"}}; }

Activation activation_of(const Case& problem) {
  if (!problem.params.contains("approximate")) return Activation::silu;
  return problem.param<std::string>("approximate") == "tanh" ? Activation::gelu_tanh
                                                             : Activation::gelu;
}

Formula gelu(const Case& problem) {
  Formula formula(problem.input("x"));
  formula.output("y", finite(formula.input(problem.input("x"))).then(activation_of(problem)));
  return formula;
}

Formula gated(const Case& problem) {
  Formula formula(problem.input("x"));
  const Term x = finite(formula.input(problem.input("x")));
  const Index half = x.width() / 2;
  const Term gate = storable(columns(x, 0, half).then(activation_of(problem)));
  formula.output("y", gate * columns(x, half, half));
  return formula;
}

Operation gated_operation(std::string_view name, std::vector<ParamSpec> params) {
  static const Signature signature = {.axes = {{"rows", AxisRole::batch}, {"n", AxisRole::sorted}},
                                      .inputs = {{"x", "*rows n", types::activations()}},
                                      .outputs = {{"y", "*rows n/2", "x"}}};
  return from_formula(
      {.name = name,
       .params = std::move(params),
       .signature = &signature,
       .layers =
           [](const ModelWidths& model) {
             return std::vector<Layer>{{"mlp", {layer_tokens, 2 * model.intermediate_size}}};
           },
       .formula = gated,
       .legalise = [](DType, Form& form) { form.sizes["n"] += form.size("n") % 2; }});
}

}  // namespace

Operation gelu_operation() {
  static const Signature signature = {
      .axes = {{"rows", AxisRole::batch}, {"n", AxisRole::independent}},
      .inputs = {{"x", "*rows n", types::activations()}},
      .outputs = {{"y", "*rows n", "x"}}};
  return from_formula(
      {.name = "gelu", .params = {approximate()}, .signature = &signature, .formula = gelu});
}

Operation silu_and_mul_operation() { return gated_operation("silu_and_mul", {}); }
Operation gelu_and_mul_operation() { return gated_operation("gelu_and_mul", {approximate()}); }

}  // namespace lastbit
