// softmax, log_softmax and cross_entropy.
#include "conformance/formula/operation.hpp"

namespace lastbit {
namespace {

using enum AxisRole;

const Signature& signature() {
  static const Signature own = {.axes = {{"rows", batch}, {"n", reduced}},
                                .inputs = {{"x", "*rows n", types::activations()}},
                                .outputs = {{"y", "*rows n", "out_dtype"}}};
  return own;
}

template <bool logarithm>
Formula softmax(const Case& problem) {
  Formula formula(problem.input("x"));
  formula.output("y", formula.input(problem.input("x")).then(primitive::Softmax{logarithm}));
  return formula;
}

Formula cross_entropy(const Case& problem) {
  const Tensor& x = problem.input("x");
  const Tensor& target = problem.input("target");
  const Index ignored = problem.param<Index>("ignore_index");
  for (Index row = 0; row < target.size(); ++row)
    if (const Index own = target.index_at(row); own != ignored && (own < 0 || own >= x.extent(1)))
      reject("target[{}] is {}, which is outside [0, {}) and is not ignore_index, {}", row, own,
             x.extent(1), ignored);
  Formula formula(x);
  const Term logarithms = formula.input(x).then(primitive::Softmax{.logarithm = true});
  const primitive::Pick pick = {[&target, ignored](Index row) {
    return target.index_at(row) == ignored ? -1 : target.index_at(row);
  }};
  formula.output("y", formula.add(pick, 1, {-logarithms}));
  return formula;
}

void ignore_some_rows(Random&, const Form& form, Tensors& inputs) {
  Tensor& target = inputs["target"];
  for (Index row = 0; row < target.size(); ++row)
    if (row % 7 == 6 || form.size("n") == 0)
      target.set(row, static_cast<double>(std::get<Index>(form.option("ignore_index"))));
}

Operation softmax_named(std::string_view name, Formula (*formula)(const Case&)) {
  return from_formula({.name = name,
                       .params = {widening_out_dtype()},
                       .signature = &signature(),
                       .quick_limits = "rows=..1200 n=..17000",
                       .formula = formula});
}

}  // namespace

Operation softmax_operation() { return softmax_named("softmax", softmax<false>); }
Operation log_softmax_operation() { return softmax_named("log_softmax", softmax<true>); }

Operation cross_entropy_operation() {
  static const Signature own = {
      .axes = {{"T", batch}, {"n", reduced}},
      .inputs = {{"x", "T n", types::activations()},
                 {.name = "target", .axes = "T", .types = types::counts(), .indexes = "n"}},
      .outputs = {{"y", "T", "out_dtype"}}};
  return from_formula(
      {.name = "cross_entropy",
       .params = {widening_out_dtype(),
                  {"ignore_index", ParamType::integer, Index{-100}, {}, {Index{-1}, Index{0}}}},
       .signature = &own,
       .formula = cross_entropy,
       .finish_inputs = ignore_some_rows});
}

}  // namespace lastbit
