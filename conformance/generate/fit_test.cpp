#include "conformance/generate/fit.hpp"

#include "conformance/generate/selection.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

std::set<std::string> designs_of(const std::vector<Recipe>& recipes) {
  std::set<std::string> designs;
  for (const Recipe& recipe : recipes) designs.insert(recipe.design);
  return designs;
}

std::vector<std::string> lost_designs(const Selection& selection) {
  const std::set<std::string> left = designs_of(select_recipes(selection));
  std::vector<std::string> lost;
  std::ranges::set_difference(designs_of(select_recipes({selection.ops, selection.dtypes})), left,
                              std::back_inserter(lost));
  return lost;
}

TEST(Fit, ARaggedLengthStaysRaggedForLargerTiles) {
  const AxisLimit by_16 = AxisLimit::parse("16n");
  EXPECT_EQ(best_length(19, by_16), 48);
  EXPECT_EQ(best_length(20, by_16), 32);
  EXPECT_EQ(best_length(need::edge(127), by_16), 112);
  EXPECT_EQ(best_length(need::edge(129), by_16), 144);
  EXPECT_EQ(best_length(4133, AxisLimit::parse("..4096")), 4095);
  EXPECT_EQ(best_length(need::at_least(257, 300), AxisLimit::parse("..256")), std::nullopt);
}

Form in_use(Form form, const Operation& operation) {
  for (const AxisSpec& axis : operation.signature->axes)
    if (form.is_idle(axis)) form.sizes.erase(std::string(axis.name));
  return form;
}

TEST(Fit, EveryCaseBuildsInsideRandomLimitsAndFromItsIdAlone) {
  Random random(1, "fit");
  const std::vector<std::string> rules = {"1",    "2,6", "..5",  "4n,..24", "2^n,..32",
                                          "3..9", "16",  "8,24", "..70"};
  for (int turn = 0; turn < 62; ++turn) {
    const Operation& operation = operations()[turn % operations().size()];
    Selection selection = {.ops = {std::string(operation.name)},
                           .dtypes = {random.pick(operation.formats)},
                           .features = {"all"}};
    for (const AxisSpec& axis : operation.signature->axes)
      selection.sizes.push_back(
          fmt::format("{}={}", axis.name, axis.multiple_of.empty() ? random.pick(rules) : "..48"));
    for (const std::string_view input : operation.optional_inputs)
      if (random.chance(0.4)) selection.without.emplace_back(input);
    const Limits limits = limits_of(selection).at(operation.name);
    SCOPED_TRACE(limits.text());
    const std::vector<Designs> designs = select_designs(selection);
    for (const Recipe& wanted : designs.at(0).recipes)
      for (const Recipe& recipe : fitted(wanted, limits)) {
        const Form found = with_id(wanted, recipe.id).value().form;
        ASSERT_EQ(in_use(found, operation), in_use(recipe.form, operation)) << recipe.id;
        if (is_large(recipe) || (recipe.form.part > 0 && random.chance(0.9))) continue;
        const Case problem = recipe.build(1);
        // A length that follows from the values may be shorter, and is left to the kernel to
        // decline.
        if (std::ranges::any_of(Names{"block_table", "q_offsets"},
                                [&](auto name) { return problem.inputs.contains(name); }))
          continue;
        const Sizes sizes = sizes_of(problem);
        for (const auto& [axis, length] : in_use(recipe.form, operation).sizes) {
          ASSERT_EQ(sizes.at(axis), length) << recipe.id;
          ASSERT_TRUE(limits.of(axis).allows(length)) << recipe.id;
        }
        if (operation.family != "jagged") {
          ASSERT_EQ(limits.broken_by(problem), "") << recipe.id;
        }
      }
  }
}

TEST(Fit, AnEditedIdBuildsNoCaseThatItsDesignCannotFill) {
  const Selection attention = {{"attention"}, {DType::f16}};
  EXPECT_TRUE(recipe_with_id(attention, "attention-f16-edges--D_128"));
  for (const char* changes :
       {"--D_1", "--D_-4", "--B_99999999999", "--Hkv_0", "--mask_bhqk", "--part_99", "--"})
    EXPECT_FALSE(recipe_with_id(attention, std::string("attention-f16-edges") + changes))
        << changes;
}

TEST(Fit, AProductionKernelLosesOnlyTheDesignsThatAreAboutWhatItLacks) {
  for (const DType dtype : wide_formats) {
    const Selection flash = {.ops = {"attention"},
                             .dtypes = {dtype},
                             .params = {{"causal", "bottom_right"}},
                             .sizes = {"D=64,128"},
                             .without = {"mask", "bias", "kv_start", "kv_end"}};
    EXPECT_GE(select_recipes(flash).size(), 60);
    EXPECT_THAT(lost_designs(flash),
                ElementsAre("aligned_ranges", "bias_edges", "broadcast_bias", "broadcast_mask",
                            "cancelling_bias", "finite_bias_hides_nothing",
                            "garbage_outside_ranges", "hidden_giants", "hidden_nans",
                            "huge_scores_and_a_mask", "mask_edges", "range_edges"));
  }
  for (const char* out : {"bf16", "f16"}) {
    const Selection gemm = {.ops = {"fp8_gemm"},
                            .dtypes = {DType::e4m3},
                            .params = {{"out_dtype", out}},
                            .sizes = {"K=128n", "N=128n"},
                            .without = {"bias"}};
    EXPECT_GE(select_recipes(gemm).size(), 60);
    EXPECT_THAT(lost_designs(gemm), ElementsAre("bias_at_large_sizes", "cancelling_bias"));
  }
}

TEST(Fit, MostDefaultCasesSuitAProductionKernelAsTheyAre) {
  for (const Selection& limited :
       {Selection{.ops = {"attention"}, .sizes = {"D=64,128"}},
        Selection{.ops = {"fp8_gemm"}, .sizes = {"K=16n", "N=16n"}, .without = {"bias"}}}) {
    const std::vector<Recipe> recipes = select_recipes(limited);
    const auto unchanged = std::ranges::count_if(
        recipes, [](const Recipe& recipe) { return recipe.id == unfitted_id(recipe.id); });
    EXPECT_GT(3 * unchanged, 2 * std::ssize(select_recipes({limited.ops}))) << limited.ops[0];
  }
}

TEST(Fit, NoDesignIsForOneFormatAlone) {
  for (const Operation& operation : operations()) {
    const auto in = [&](DType dtype) {
      std::set<std::string> designs =
          designs_of(select_recipes({{std::string(operation.name)}, {dtype}, Tier::standard}));
      // Only a narrow output can show a bias.
      designs.erase("output_rounding");
      // Only FP8 has few enough values, and `gemm` takes wider formats too.
      if (operation.family == "gemm") designs.erase("every_value");
      return designs;
    };
    for (const DType dtype : operation.formats)
      EXPECT_EQ(in(dtype), in(operation.formats[0])) << operation.name;
  }
}

TEST(Fit, ANewerFeatureIsGeneratedOnlyWhenItIsAskedFor) {
  EXPECT_THAT(designs_of(select_recipes({{"betaln"}})), Not(Contains("mixed_formats")));
  for (const char* name : {"mixed_formats", "all"}) {
    const Case problem =
        select_recipes({.ops = {"betaln"}, .dtypes = {DType::f16}, .features = {name}})
            .back()
            .build(1);
    EXPECT_NE(problem.input("a").dtype(), problem.input("b").dtype());
  }
}

}  // namespace
}  // namespace lastbit::testing
