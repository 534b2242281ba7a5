#include "conformance/generate/shapes.hpp"

#include <set>

#include "conformance/run/check.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

std::string complaint(const Selection& selection) {
  return refusal([&] { select_recipes(selection); });
}

TEST(Shapes, EveryOperationGetsTheSizesThatWereAskedFor) {
  const std::map<std::string, std::pair<std::string, Shape>> expected = {
      {"fp8_gemm", {"3x5x7", {3, 7}}},
      {"fp8_gemm_batched", {"2x3x5x7", {2, 3, 7}}},
      {"fp8_gemm_grouped", {"2x3x5x7", {2, 3, 7}}},
      {"gemm", {"3x5x8", {3, 8}}},
      {"gemm_grouped", {"2x3x5x8", {3, 8}}},
      {"rope", {"3x2x12", {3, 2, 12}}},
      {"attention_merge", {"3x5x7", {3, 5, 7}}},
      {"embedding_bag", {"9x8x3x20", {9, 8}}},
      {"embedding_bag_backward", {"9x8x3x20", {9, 8}}},
      {"embedding_bag_update", {"9x8x3x20", {9, 8}}},
      {"jagged_dense_add", {"3x20x9x8", {20, 8}}},
      {"jagged_dense_mul", {"3x20x9x8", {20, 8}}},
      {"dense_to_jagged", {"3x20x9x8", {3, 9, 8}}},
      {"jagged_to_padded_dense", {"3x20x8", {20, 8}}},
      {"attention_backward", {"2x4x2x3x9x5", {2, 4, 3, 5}}},
      {"attention", {"2x4x2x3x9x5", {2, 4, 3, 5}}}};
  for (const Operation& operation : operations()) {
    const std::string op(operation.name);
    const auto [text, first] =
        expected.contains(op) ? expected.at(op) : std::pair(std::string("3,14"), Shape{3, 14});
    for (const Recipe& recipe : select_recipes({{op}, {}, Tier::standard, {}, {text}})) {
      const Case problem = recipe.build(1);
      Shape wanted = first;
      // Row counts need a batch.
      if (op == "gemm" && problem.inputs.contains("rows")) wanted.insert(wanted.begin(), 1);
      if (problem.inputs.contains("q_offsets") || problem.inputs.contains("lengths")) continue;
      if (op == "attention_merge" && recipe.form.text("rank") == "4")
        wanted.insert(wanted.end() - 1, 1);
      ASSERT_EQ(problem.input(operation.required_inputs[0]).shape(), wanted) << recipe.id;
    }
  }
}

TEST(Shapes, TheTruthPassesEvenAtSizeOne) {
  for (const auto& [op, text] : std::map<std::string, std::string>{{"fp8_gemm_grouped", "1x1x1x1"},
                                                                   {"attention", "1x1x1x1x1x1"},
                                                                   {"quantile", "1"},
                                                                   {"betaln", "1"}})
    for (const Recipe& recipe : select_recipes({{op}, {}, Tier::standard, {}, {text}})) {
      const Case problem = recipe.build(1);
      EXPECT_EQ(judge_external(problem, shipped_contract("exact"),
                               {{"y", truth_of(problem).at("y").rounded}})
                    .status,
                Status::pass)
          << recipe.id;
    }
}

TEST(Shapes, ParametersAreSetAndNotFiltered) {
  const Params params = {{"scale", 0.125}, {"window", std::vector<Index>{3, 0}}};
  const std::vector<Recipe> recipes =
      select_recipes({{"attention"}, {DType::f16}, Tier::smoke, params, {"1x2x1x4x6x8"}});
  EXPECT_GT(recipes.size(), 15);
  for (const Recipe& recipe : recipes) EXPECT_EQ(recipe.build(1).param<double>("scale"), 0.125);
}

TEST(Shapes, EveryDesignThatFitsRuns) {
  std::set<std::string> designs;
  for (const Recipe& recipe :
       select_recipes({{"attention"}, {DType::bf16}, Tier::smoke, {}, {"llama-3.1-8b"}}))
    designs.insert(recipe.design);
  EXPECT_THAT(designs, ::testing::IsSupersetOf({"edges", "huge_scores", "grouped_heads",
                                                "hidden_nans", "sinks", "long_cache"}));
  EXPECT_THAT(designs, Not(Contains("many_batches")));
}

TEST(Shapes, EveryModelHasCasesWithDistinctIds) {
  const Names names = model_names();
  ASSERT_THAT(names, Contains("llama-3.1-8b"));
  Selection selection = {.dtypes = {DType::bf16, DType::e4m3},
                         .tier = Tier::standard,
                         .shapes = {names.begin(), names.end()}};
  selection.shapes.emplace_back("Llama-3.1-8B");
  std::set<std::string> ids;
  for (const Recipe& recipe : select_recipes(selection))
    EXPECT_TRUE(ids.insert(recipe.id).second) << recipe.id;
  EXPECT_THAT(ids,
              Contains("attention-bf16-gpt-oss-120b_sliding_random-bottom_right-window_127_0"));
}

TEST(Shapes, BadOnesAreRejectedWithTheCause) {
  const auto of = [](const char* op, const char* shape) {
    return complaint({.ops = {op}, .shapes = {shape}});
  };
  EXPECT_THAT(of("fp8_gemm", "4x4"), HasSubstr("MxNxK"));
  for (const char* shape : {"4x0x4", "4x4x", "-4x4x4", "4x4x4.5", "99999999999999999999x1x1"})
    EXPECT_THAT(of("fp8_gemm", shape), HasSubstr("positive integers")) << shape;
  EXPECT_THAT(of("fp8_gemm", "1x100000x100000"), HasSubstr("limit"));
  EXPECT_THAT(of("attention", "1x3x2x4x4x8"), HasSubstr("must divide"));
  EXPECT_THAT(of("attention", "lama-3.1-8b"), HasSubstr("did you mean"));
  EXPECT_THAT(of("attention", "deepseek-v3"), HasSubstr("need --with value_size"));
  EXPECT_THAT(complaint({.shapes = {"4x4x4"}}), HasSubstr("--op"));
}

}  // namespace
}  // namespace lastbit::testing
