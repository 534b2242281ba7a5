#include "reference/ops/fp8_gemm/definition.hpp"

#include <cmath>

#include "reference/core/error.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/rounding.hpp"
#include "reference/exact/truth_builder.hpp"

namespace lastbit {

const Signature& gemm_signature(GemmKind kind) {
  using enum AxisRole;
  static const auto signatures = [] {
    const Signature batched = {
        .axes = {{"B", batch}, {"M", batch}, {"N", independent}, {"K", reduced}},
        .inputs = {{"a", "B M K", types::fp8()},
                   {"b", "B N K", types::fp8()},
                   {"a_scale", "B M|1", {DType::f32}},
                   {"b_scale", "B N|1", {DType::f32}},
                   {.name = "bias", .axes = "B N", .types = types::floats(), .optional = true}},
        .outputs = {{"y", "B M N", "out_dtype"}}};
    Signature single = batched;
    single.axes.erase(single.axes.begin());
    for (InputSpec& input : single.inputs) input.axes.remove_prefix(2);
    single.outputs[0].axes.remove_prefix(2);
    Signature grouped = batched;
    grouped.inputs.push_back(
        {.name = "rows", .axes = "B", .types = types::counts(), .counts = "M"});
    return std::array{single, batched, grouped};
  }();
  return signatures[static_cast<std::size_t>(kind)];
}

Shape validate(const GemmProblem& problem) {
  if (problem.kind != GemmKind::grouped && problem.rows != nullptr)
    reject("tensor 'rows' belongs only to a grouped GEMM");
  const DType out = problem.out_dtype;
  if (out != DType::bf16 && out != DType::f16 && out != DType::f32)
    reject("out_dtype must be bf16, f16 or f32, not {}", name_of(out));
  return gemm_signature(problem.kind)
      .bind({{"a", &problem.a},
             {"b", &problem.b},
             {"a_scale", &problem.a_scale},
             {"b_scale", &problem.b_scale},
             {"bias", problem.bias},
             {"rows", problem.rows}})
      .shape_of("y");
}

TrueValue GemmEpilogue::apply(const Rational& sum, const Format& format) const {
  // Beside an infinite scale only the sum's sign matters, and no finite term can overflow here.
  if (!std::isfinite(scale) || !std::isfinite(bias)) return {scale * sum.sign() + bias};
  return round_exact(sum * scale + bias, format);
}

TrueTensor fp8_gemm_by_definition(const GemmProblem& problem) {
  TruthBuilder y(problem.out_dtype, validate(problem));
  const Index m = problem.m();
  const Index n = problem.n();
  const Index k = problem.k();
  for_each_index(y.size(), [&](Index flat) {
    const Index group = flat / n / m;
    const Index row = flat / n % m;
    const Index column = flat % n;
    if (row >= problem.valid_rows(group)) return;
    std::vector<double> a(k);
    std::vector<double> b(k);
    problem.a.read((group * m + row) * k, a);
    problem.b.read((group * n + column) * k, b);
    const GemmEpilogue epilogue{problem.row_scale(group, row) * problem.column_scale(group, column),
                                problem.column_bias(group, column)};
    const double nonfinite = nonfinite_dot(a, b);
    y.set(flat, nonfinite != 0 ? epilogue.apply_nonfinite(nonfinite)
                               : epilogue.apply(Rational::dot(a, b), y.format()));
  });
  return std::move(y).finish();
}

}  // namespace lastbit
