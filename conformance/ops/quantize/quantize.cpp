#include "conformance/ops/quantize/quantize.hpp"

#include <fmt/core.h>

#include "conformance/formula/operation.hpp"
#include "conformance/operation/axes.hpp"

namespace lastbit {
namespace {

void check_rule(const Case& problem) {
  const QuantizeProblem own = quantize_problem(problem);
  const std::string_view rule = scale_rule_names[static_cast<std::size_t>(own.rule)];
  if (own.scale_dtype == (own.rule == ScaleRule::nearest ? DType::e8m0 : DType::e4m3))
    reject("the scale_rule '{}' cannot give tensor 'scale' in {}", rule, name_of(own.scale_dtype));
  if (own.rule != ScaleRule::nearest && problem.inputs.contains("global_scale"))
    reject("tensor 'global_scale' is for the scale_rule 'nearest', not '{}'", rule);
}

Truth truth_under(const QuantizeProblem& problem) {
  Truth truth;
  truth["scale"] = true_scales(problem);
  truth["y"] = true_codes(problem, truth["scale"].rounded);
  return truth;
}

std::optional<Truth> with_floors(const Case& problem, const Contract& contract) {
  if (contract.quantize.amax_floor == 0 && contract.quantize.scale_floor == 0) return std::nullopt;
  return truth_under(quantize_problem(problem, contract));
}

// Counts the rows of blocks through all batches.
Index band_of(const QuantizeProblem& own, Index flat) {
  const Index row = flat / own.x.extent(-1);
  return row / own.x.extent(-2) * own.scale_shape.end()[-2] + row % own.x.extent(-2) / own.block[0];
}

// Changes every other row of blocks.
Variation vary(const Case& problem) {
  const QuantizeProblem own = quantize_problem(problem);
  Case changed = problem;
  Random random(0, "other rows");
  for (Index flat = 0; flat < own.x.size(); ++flat)
    if (band_of(own, flat) % 2 == 1) changed.inputs["x"].set(flat, 100 * random.bell());
  return {changed, [own](std::string_view output, Index flat) {
            return (output == "y" ? band_of(own, flat) : flat / own.scale_shape.back()) % 2 == 0;
          }};
}

std::string explain(const Case& problem, std::string_view output, Index flat) {
  const QuantizeProblem own = quantize_problem(problem);
  const Index block = output == "y" ? band_of(own, flat) * own.scale_shape.back() +
                                          flat % own.x.extent(-1) / own.block[1]
                                    : flat;
  const std::string text = fmt::format(
      "in the block of scale{}, max|x| = {} and the true scale is {}; global_scale = {}\n",
      to_string(unravel(block, own.scale_shape)), own.largest_magnitudes()[block],
      true_scales(own).rounded.at(block), own.global_scale);
  return output == "y" ? fmt::format("x = {}; {}", own.x.at(flat), text) : text;
}

void add_largest(const Case& whole, const Region& region, Case& piece) {
  const QuantizeProblem own = quantize_problem(whole);
  Tensor largest(own.x.dtype(), own.scale_shape);
  for (Index i = 0; const double size : own.largest_magnitudes()) largest.set(i++, size);
  piece.inputs["largest"] = cut(largest, region_of(bound_axes(whole), "y", region, "scale"));
}

// Blocks that span all of a large tensor's rows are cut too, and each piece is told their sizes.
Cutting cut_blocks(const Case& problem) {
  Cutting cutting = derived::cutting(problem);
  const Shape& shape = problem.input("x").shape();
  if (Index& run = cutting.runs.end()[-2];
      run == 0 && shape.end()[-2] * shape.back() > cutting.most_elements) {
    run = 1;
    cutting.restate = add_largest;
  }
  return cutting;
}

std::vector<Layer> layers(const ModelWidths& model) {
  return {{"hidden", {layer_tokens, model.hidden_size}},
          {"mlp", {layer_tokens, model.intermediate_size}}};
}

}  // namespace

QuantizeProblem quantize_problem(const Case& problem, const Contract& contract) {
  const BoundAxes bound = bound_axes(problem);
  const DType scale_dtype = dtype_named(problem.param<std::string>("scale_dtype")).value();
  const auto* rule = problem.optional_param<std::string>("scale_rule");
  const auto value_or = [&](std::string_view name, double otherwise) {
    return problem.inputs.contains(name) ? problem.input(name).at(0) : otherwise;
  };
  return {problem.input("x"),
          bound.blocks_of("scale"),
          bound.shape_of("scale"),
          dtype_named(problem.param<std::string>("out_dtype")).value(),
          scale_dtype,
          rule != nullptr ? enum_named<ScaleRule>("scale_rule", *rule, scale_rule_names)
          : scale_dtype == DType::e8m0 ? ScaleRule::floor
                                       : ScaleRule::nearest,
          value_or("scale_ub", INFINITY),
          value_or("global_scale", 1),
          contract.quantize.amax_floor,
          contract.quantize.scale_floor,
          problem.optional_input("largest")};
}

Operation quantize_operation() {
  using Pair = std::vector<Index>;
  Operation operation =
      derive({.name = "quantize",
              .formats = types::activations(),
              .params = {{"out_dtype",
                          ParamType::choice,
                          "e4m3",
                          {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1"}},
                         {"block",
                          ParamType::pair,
                          Pair{1, -1},
                          {},
                          {Pair{1, 32}, Pair{1, 16}, Pair{1, 128}, Pair{128, 128}, Pair{-1, -1},
                           Pair{1, 64}, Pair{-1, 1}, Pair{3, 24}}},
                         {"scale_dtype", ParamType::choice, "f32", {"f32", "e8m0", "e4m3"}},
                         {"scale_rule",
                          ParamType::optional_choice,
                          Null{},
                          {scale_rule_names.begin(), scale_rule_names.end()}}},
              .truth = [](const Case& problem) { return truth_under(quantize_problem(problem)); },
              .conventional_truth = with_floors,
              .allow = allow_scales,
              .design = design_quantize,
              .vary = vary,
              .explain = explain,
              .signature = &quantize_signature(),
              .check_params = check_rule,
              .layers = layers,
              .quick_limits = "M=..272 K=..4400",
              .given = allow_codes,
              .legalise = legalise_quantize});
  operation.cutting = cut_blocks;
  return operation;
}

}  // namespace lastbit
