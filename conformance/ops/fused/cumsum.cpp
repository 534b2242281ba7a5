#include "conformance/formula/operation.hpp"

namespace lastbit {
namespace {

Formula cumsum(const Case& problem) {
  Formula formula(problem.input("x"), problem.param<Index>("axis"));
  formula.output("y", formula.input(problem.input("x")).then(primitive::Cumsum{}));
  return formula;
}

}  // namespace

Operation cumsum_operation() {
  static const Signature signature = {
      .axes = {{"rows", AxisRole::independent}, {"n", AxisRole::reduced}},
      .inputs = {{"x", "*rows n", types::activations()}},
      .outputs = {{"y", "*rows n", "out_dtype"}},
      .placed_by = "axis"};
  return from_formula(
      {.name = "cumsum",
       .params = {widening_out_dtype(),
                  {"axis", ParamType::integer, Index{-1}, {}, {Index{0}, Index{1}, Index{-2}}}},
       .signature = &signature,
       .formula = cumsum});
}

}  // namespace lastbit
