#include "conformance/generate/suite.hpp"

#include <set>

#include "conformance/generate/fit.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

std::uint64_t hash_of(const Case& problem) {
  std::uint64_t hash = 0;
  for (const auto& [name, tensor] : problem.inputs)
    hash = hash * 31 + stable_hash({reinterpret_cast<const char*>(tensor.bytes().data()),
                                    tensor.bytes().size()});
  return hash;
}

bool any_smoke_case(const std::string& op, DType dtype, const Params& params,
                    const std::function<bool(const Case&)>& holds) {
  return std::ranges::any_of(select_recipes({{op}, {dtype}, Tier::smoke, params}),
                             [&](const Recipe& recipe) { return holds(recipe.build(1)); });
}

TEST(Suite, IdsAreUniqueAndSafeAsFileNames) {
  std::set<std::string> ids;
  for (const Recipe& recipe : select_recipes({.tier = Tier::exhaustive})) {
    EXPECT_TRUE(ids.insert(recipe.id).second) << recipe.id;
    EXPECT_EQ(recipe.id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-"),
              std::string::npos)
        << recipe.id;
  }
}

// A compiler, library or processor that changes any bit of the smoke tier fails here. The large
// cases come from the same generators. After a deliberate change to one, record the new value.
TEST(Suite, GivesTheSameBitsEverywhere) {
  std::uint64_t hash = 0;
  for (const Recipe& recipe : select_recipes({}))
    if (!is_large(recipe)) hash += hash_of(recipe.build(1));
  EXPECT_EQ(hash, 4258865698823566187U);
}

TEST(Suite, TheSeedChangesTheInputs) {
  const Recipe recipe = recipe_named("attention-f32-random");
  EXPECT_NE(hash_of(recipe.build(1)), hash_of(recipe.build(2)));
}

TEST(Suite, EachParameterValueHasLongRaggedRowsAndNansOfBothSigns) {
  for (const char* op : {"quantile", "rankdata"})
    for (const std::string_view method : operation_named(op).params[0].choices)
      for (const char* policy : {"propagate", "omit"}) {
        const Params params = {{"method", std::string(method)}, {"nan_policy", policy}};
        EXPECT_TRUE(any_smoke_case(op, DType::f16, params, [](const Case& problem) {
          return problem.input("x").extent(-1) > 4096 && problem.input("x").extent(-1) % 2 == 1;
        }));
        for (const bool negative : {false, true})
          EXPECT_TRUE(any_smoke_case(op, DType::f16, params, [&](const Case& problem) {
            return std::ranges::any_of(problem.input("x").values(), [&](double value) {
              return std::isnan(value) && std::signbit(value) == negative;
            });
          }));
      }
}

TEST(Suite, EachGemmAndAttentionParameterValueHasLargeRaggedShapes) {
  for (const char* op : {"fp8_gemm", "fp8_gemm_batched", "fp8_gemm_grouped"})
    for (const char* out : {"bf16", "f16", "f32"}) {
      EXPECT_TRUE(
          any_smoke_case(op, DType::e5m2fnuz, {{"out_dtype", out}},
                         [](const Case& problem) { return problem.input("a").extent(-1) > 4096; }));
      EXPECT_TRUE(
          any_smoke_case(op, DType::e5m2fnuz, {{"out_dtype", out}}, [](const Case& problem) {
            return problem.input("a").extent(-2) > 129 && problem.input("b").extent(-2) > 129;
          }));
    }
  for (const char* causal : {"none", "top_left", "bottom_right"}) {
    EXPECT_TRUE(
        any_smoke_case("attention", DType::bf16, {{"causal", causal}}, [](const Case& problem) {
          return problem.input("q").extent(2) > 256 && problem.input("k").extent(2) > 256;
        }));
    EXPECT_TRUE(
        any_smoke_case("attention", DType::bf16, {{"causal", causal}}, [](const Case& problem) {
          return problem.input("q").extent(1) > problem.input("k").extent(1) &&
                 problem.input("k").extent(1) > 1;
        }));
  }
}

TEST(Suite, EveryBinadeOfBetaHasARepresentableResult) {
  for (const DType dtype : wide_formats) {
    const Case problem = recipe_named(fmt::format("beta-{}-every_binade", name_of(dtype))).build(1);
    const Tensor y = truth_of(problem).at("y").rounded;
    std::set<int> binades;
    for (Index flat = 0; flat < y.size(); ++flat)
      if (std::isfinite(y.at(flat)) && y.at(flat) != 0)
        binades.insert(
            {std::ilogb(problem.input("a").at(flat)), std::ilogb(problem.input("b").at(flat))});
    // Below 1/max, B is about 1/a and overflows.
    for (int binade = -std::ilogb(y.format().max); binade <= std::ilogb(y.format().max); ++binade)
      EXPECT_TRUE(binades.contains(binade)) << name_of(dtype) << " " << binade;
  }
}

TEST(Suite, TheExhaustiveTierCoversEveryPair) {
  std::vector<Recipe> parts = select_recipes({{"beta"}, {DType::f16}, Tier::exhaustive});
  std::erase_if(parts, [](const Recipe& recipe) { return recipe.traits.tier != Tier::exhaustive; });
  for (const Index part : {Index{0}, Index{777}, std::ssize(parts) - 1}) {
    const Case problem = parts[part].build(1);
    const Index size = problem.input("a").size();
    ASSERT_EQ(size * std::ssize(parts), Index{1} << 32);
    for (const Index flat : {Index{0}, Index{65537}, size - 1})
      EXPECT_EQ(problem.input("a").bits(flat) << 16 | problem.input("b").bits(flat),
                static_cast<std::uint64_t>(part * size + flat));
  }
}

TEST(Suite, GeneratedAttentionStaysInsideTheAnalysis) {
  for (const Recipe& recipe : select_recipes(
           {{"attention"}, {DType::f32, DType::f16}, Tier::smoke, {{"causal", "none"}}})) {
    if (is_large(recipe)) continue;
    const Case problem = recipe.build(1);
    const Allowances allowances =
        operation_named("attention").allow(problem, truth_of(problem), shipped_contract("default"));
    EXPECT_EQ(std::ranges::count(allowances.at("y").rules, Rule::excused), 0) << recipe.id;
  }
}

}  // namespace
}  // namespace lastbit::testing
