#include "conformance/ops/gemm/recipes.hpp"

#include "conformance/ops/fp8_gemm/inputs.hpp"

namespace lastbit {
namespace {

const std::vector<GemmRecipe>& all_recipes() {
  using enum DType;
  static const std::vector<GemmRecipe> recipes = [] {
    const std::vector fp8 = types::fp8();
    const std::vector bytes = {e4m3, e5m2, e4m3fnuz, e5m2fnuz, i8};
    const std::vector halves = {f16, bf16};
    const Scaling tensor = {{-1, -1}};
    const Scaling row = {{1, -1}};
    const Scaling rows_of_128 = {{1, 128}};
    const Scaling mx = {{1, 32}, e8m0};
    const Scaling nvfp4 = {{1, 16}, e4m3, true};
    const Scaling nvfp4_bare = {{1, 16}, e4m3};
    const Scaling groups = {{1, 128}, std::nullopt};
    return std::vector<GemmRecipe>{
        {"plain", types::activations()},
        {"row", bytes, row, row},
        {"tensor", bytes, tensor, tensor},
        {"deepseek", bytes, rows_of_128, {{128, 128}}},
        {"mx", {e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m1}, mx, mx},
        {"nvfp4", {e2m1}, nvfp4, nvfp4},
        {"nvfp4_bare", {e2m1}, nvfp4_bare, nvfp4_bare},
        {"one_for_a", bytes, tensor, row},
        {.name = "mixed", .formats = fp8, .a = row, .b = row, .mixed = true},
        {"rows_of_128", bytes, rows_of_128, rows_of_128},
        {"odd_blocks", fp8, {{3, 48}}, {{-1, 24}}},
        {"mx_fp4_weights", fp8, mx, mx, e2m1},
        {"plain", {e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m1, i8}},
        {"int8_weights", types::activations(), {}, {{1, -1}, std::nullopt}, i8},
        {"uint8_weights", halves, {}, groups, u8},
        {"int4_weights", halves, {}, groups, i8, 4},
        {"uint4_weights", halves, {}, groups, u8, 4},
        {"fp8_weights", halves, {}, {{128, 128}}, e4m3},
        {"mxfp4_weights", halves, {}, mx, e2m1},
        {"nvfp4_weights", halves, {}, nvfp4, e2m1}};
  }();
  return recipes;
}

const GemmRecipe& recipe_named(const ParamValue& name) {
  return *std::ranges::find(all_recipes(), std::get<std::string>(name), &GemmRecipe::name);
}

// Only blocks that cannot be told from a scale's shape are given.
ParamValue block_param(const Scaling& scaling) {
  if (std::ranges::all_of(scaling.block,
                          [](Index size) { return size < 1 || (size & (size - 1)) == 0; }))
    return Null{};
  return std::vector(scaling.block.begin(), scaling.block.end());
}

}  // namespace

DType GemmRecipe::format_of_b(DType of_a) const {
  return b_format.value_or(mixed ? sibling_of(of_a) : of_a);
}

std::vector<const GemmRecipe*> recipes_for(DType format) {
  std::vector<const GemmRecipe*> recipes;
  for (const GemmRecipe& recipe : all_recipes())
    if (std::ranges::count(recipe.formats, format) > 0) recipes.push_back(&recipe);
  return recipes;
}

const GemmRecipe& recipe_in(const Form& form) { return recipe_named(form.option("recipe")); }

Params params_of(const GemmRecipe& recipe) {
  return {{"a_block", block_param(recipe.a)},
          {"b_block", block_param(recipe.b)},
          {"b_bits", recipe.b_bits}};
}

void legalise_recipe(DType format, Form& form) {
  const GemmRecipe& recipe = recipe_in(form);
  for (const auto& [name, value] : params_of(recipe)) form.options[name] = value;
  if (is_packed(format) || is_packed(recipe.format_of_b(format)))
    form.sizes["K"] += form.size("K") % 2;
}

Names inputs_of_recipe(std::string_view option, const ParamValue& value) {
  if (option != "recipe") return {};
  const GemmRecipe& recipe = recipe_named(value);
  Names names;
  if (recipe.a.exists()) names.emplace_back("a_scale");
  if (recipe.b.exists()) names.emplace_back("b_scale");
  if (recipe.a.global) names.emplace_back("a_global_scale");
  if (recipe.b.global) names.emplace_back("b_global_scale");
  if (recipe.b_format == DType::u8) names.emplace_back("b_zero");
  return names;
}

}  // namespace lastbit
