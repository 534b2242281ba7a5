#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"

#include <fmt/format.h>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

constexpr std::array<std::string_view, 3> out_dtypes = {"bf16", "f16", "f32"};

std::vector<OutputSpec> outputs(const Case& problem) {
  const GemmProblem gemm = gemm_problem(problem);
  return {{"y", gemm.out_dtype, validate(gemm)}};
}

// Changes the odd rows of a, and the row counts of the odd groups.
Variation vary(const Case& problem) {
  const GemmProblem gemm = gemm_problem(problem);
  Case changed = problem;
  Random random(0, "other rows");
  Tensor& a = changed.inputs["a"];
  for (Index flat = 0; flat < a.size(); ++flat)
    if (flat / gemm.k() % 2 == 1) a.set(flat, a.format().saturate(100 * random.bell()));
  const bool grouped = gemm.kind == GemmKind::grouped;
  for (Index group = 1; grouped && group < gemm.groups(); group += 2)
    changed.inputs["rows"].set(
        group, static_cast<double>((gemm.valid_rows(group) + gemm.m() / 2 + 1) % (gemm.m() + 1)));
  return {changed, [grouped, m = gemm.m(), n = gemm.n()](std::string_view, Index flat) {
            return flat / n % 2 == 0 && !(grouped && flat / n / m % 2 == 1);
          }};
}

Case first_alone(const Case& problem) {
  const int group_axes = problem.input("a").rank() - 2;
  Case alone = problem;
  for (auto& [name, tensor] : alone.inputs) {
    tensor = leading_part(tensor, group_axes + (name == "a" || name == "a_scale" ? 1 : 0));
    if (name == "rows" && tensor.size() > 0) tensor.set(0, std::min(tensor.at(0), 1.0));
  }
  return alone;
}

std::string explain(const Case& problem, std::string_view, Index flat) {
  constexpr Index shown = 8;
  const GemmProblem gemm = gemm_problem(problem);
  const Index column = flat % gemm.n();
  const Index row = flat / gemm.n() % gemm.m();
  const Index group = flat / gemm.n() / gemm.m();
  if (row >= gemm.valid_rows(group))
    return fmt::format("row {} is padding: group {} has {} valid rows\n", row, group,
                       gemm.valid_rows(group));
  std::vector<std::string> terms;
  Wide sum = 0;
  Wide magnitude = 0;
  for (Index k = 0; k < gemm.k(); ++k) {
    const double a = gemm.a.at((group * gemm.m() + row) * gemm.k() + k);
    const double b = gemm.b.at((group * gemm.n() + column) * gemm.k() + k);
    sum += a * b;
    magnitude += std::abs(a * b);
    if (k < shown || k == gemm.k() - 1) terms.push_back(fmt::format("{}*{}", a, b));
    if (k == shown && k < gemm.k() - 1) terms.emplace_back("...");
  }
  return fmt::format(
      "{} products: {}\nsum(a*b) = {}, sum|a*b| = {}\na_scale = {}, b_scale = {}, bias = {}\n",
      gemm.k(), fmt::join(terms, " + "), static_cast<double>(sum), static_cast<double>(magnitude),
      gemm.row_scale(group, row), gemm.column_scale(group, column),
      gemm.column_bias(group, column));
}

Cutting cutting(const Case& problem) { return {Shape(problem.input("a").rank(), 1)}; }

Tensors inputs_for(const Case& problem, const Region& region) {
  const int row_axis = problem.input("a").rank() - 2;
  Tensors inputs;
  for (const auto& [name, tensor] : problem.inputs) {
    std::vector<SharedAxis> axes;
    if (row_axis == 1) axes.push_back({0, 0});
    if (name != "rows")
      axes.push_back({row_axis, name == "a" || name == "a_scale" ? row_axis : row_axis + 1});
    inputs[name] = cut_along(tensor, region, axes);
  }
  if (const auto counts = inputs.find("rows"); counts != inputs.end())
    for (Index group = 0; group < counts->second.size(); ++group) {
      const Index left = static_cast<Index>(counts->second.at(group)) - region.first[row_axis];
      counts->second.set(group,
                         static_cast<double>(std::clamp<Index>(left, 0, region.shape[row_axis])));
    }
  return inputs;
}

}  // namespace

GemmProblem gemm_problem(const Case& problem) {
  const auto kind = enum_named<GemmKind>("op", problem.op, gemm_names);
  return {kind,
          problem.input("a"),
          problem.input("b"),
          problem.input("a_scale"),
          problem.input("b_scale"),
          problem.optional_input("bias"),
          kind == GemmKind::grouped ? &problem.input("rows") : nullptr,
          format_named(problem.param<std::string>("out_dtype"))};
}

Operation gemm_operation(GemmKind kind) {
  Operation operation = {
      .name = gemm_names[static_cast<std::size_t>(kind)],
      .formats = {DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz},
      .required_inputs = {"a", "b", "a_scale", "b_scale"},
      .optional_inputs = {"bias"},
      .params = {ParamSpec::choice("out_dtype", out_dtypes)},
      .outputs = outputs,
      .truth = [](const Case& problem) { return only_y(fp8_gemm(gemm_problem(problem))); },
      .allow = allow_gemm,
      .design = design_gemm,
      .vary = vary,
      .first_alone = first_alone,
      .explain = explain,
      .cutting = cutting,
      .inputs_for = inputs_for};
  if (kind == GemmKind::grouped) {
    operation.required_inputs.emplace_back("rows");
    operation.params.push_back({"zero_padding", ParamType::flag, true});
  }
  return operation;
}

}  // namespace lastbit
