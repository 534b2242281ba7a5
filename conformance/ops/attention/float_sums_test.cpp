// The bound of a large head, which is worked out in float, against the same in double.
#include <gtest/gtest.h>

#include "conformance/operation/operation.hpp"
#include "conformance/ops/attention/head_sums.hpp"
#include "conformance/ops/attention/spread.hpp"
#include "reference/ops/attention/row_biases.hpp"
#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

constexpr Index queries = 260;
constexpr Index keys = 1021;

// Returns whether any was raised.
bool expect_barely_raised(const std::vector<double>& narrow, const std::vector<double>& wide) {
  EXPECT_EQ(narrow.size(), wide.size());
  for (std::size_t i = 0; i < wide.size(); ++i)
    if (!(narrow[i] >= wide[i] * (1 - 1e-12) && narrow[i] <= wide[i] * 1.002)) {
      ADD_FAILURE() << "element " << i << " has " << narrow[i] << " for " << wide[i];
      break;
    }
  return narrow != wide;
}

struct Variant {
  DType dtype;
  const char* contract;
  Params params;
  double reach = 1;  // of q and k
  double v_centre = 0;
  double bias_centre = 0;
  bool masked = false;
  bool only_far_values = false;
  bool stays_in_double = false;
};

void expect_float_covers_double(const Variant& variant, Random& random) {
  const auto around = [&](Index rows, double centre, double reach) {
    return random.uniform(variant.dtype, {1, 1, rows, 13}, centre - reach, centre + reach);
  };
  Case narrow = {"case",
                 "attention",
                 variant.params,
                 {{"q", around(queries, 0, variant.reach)},
                  {"k", around(keys, 0, variant.reach)},
                  {"v", around(keys, variant.v_centre, 1)}}};
  if (variant.masked)
    narrow.inputs["mask"] =
        generate(DType::boolean, {queries, keys}, [&] { return random.below(3) == 0; });
  Tensor bias(DType::f32, {keys});
  if (variant.bias_centre != 0)
    narrow.inputs["bias"] = bias =
        random.uniform(DType::f32, {keys}, variant.bias_centre - 2, variant.bias_centre + 2);
  if (variant.only_far_values) {
    for (Index key = 1; key < keys; ++key) bias.set(key, -65);
    for (Index column = 0; column < 13; ++column) narrow.inputs["v"].set(column, 0);
    narrow.inputs["bias"] = bias;
  }
  complete(narrow);
  Case wide = narrow;
  wide.inputs["bias"] = bias.converted(DType::f64);

  const Truth truth = truth_of(narrow);
  const auto allow = [&](const Case& problem) {
    return operation_named("attention").allow(problem, truth, shipped_contract(variant.contract));
  };
  const Allowances expected = allow(wide);
  on_each_instruction_set([&] {
    const Allowances got = allow(narrow);
    const bool raised = expect_barely_raised(got.at("y").bound, expected.at("y").bound);
    EXPECT_TRUE(variant.stays_in_double ||
                (raised && got.at("lse").bound[queries - 1] >
                               expected.at("lse").bound[queries - 1] * (1 + 1e-9)))
        << "float was not used";
    expect_barely_raised(got.at("y").lean, expected.at("y").lean);
    expect_barely_raised(got.at("lse").bound, expected.at("lse").bound);
    EXPECT_TRUE(got.at("y").rules == expected.at("y").rules);
  });
}

TEST(FloatSums, NeverLowerAttentionsBoundAndBarelyRaiseIt) {
  const std::vector<Variant> variants = {
      {DType::bf16, "default", {{"causal", "top_left"}}},
      {DType::bf16, "h100", {{"causal", "bottom_right"}, {"window", std::vector<Index>{90, 0}}}},
      {.dtype = DType::f16, .contract = "strict", .params = {{"scale", -0.7}}, .masked = true},
      {.dtype = DType::f32, .contract = "strict", .reach = 2.5},
      // Values that nearly cancel y, and scores whose rounding moves their weights.
      {.dtype = DType::f32, .contract = "default", .v_centre = 1e5},
      {.dtype = DType::f32, .contract = "default", .bias_centre = -300},
      // Scores too large for float's precision, and weights too small for its range.
      {.dtype = DType::f32, .contract = "default", .bias_centre = 1500, .stays_in_double = true},
      {.dtype = DType::f32,
       .contract = "default",
       .only_far_values = true,
       .stays_in_double = true}};
  Random random(1);
  for (const Variant& variant : variants) {
    SCOPED_TRACE(&variant - variants.data());
    expect_float_covers_double(variant, random);
  }
}

TEST(FloatSums, CoverTheRoundingOfY) {
  const HeadSums head({1}, {1}, 1, 0, true);
  const float one = 1;
  const std::vector<double> y(1 + spread_overhang, 1 + 0x1p-26);
  const MatrixView<const float> weights = {&one, 1, 1};
  EXPECT_NEAR(head.sum_values(weights, weights, 0, y).spread[0] / 0x1p-26, 1.0005, 0.0005);
}

TEST(RowBiases, MatchEachRowInAnyOrder) {
  Random random(2);
  const Tensor q(DType::f32, {2, 1, 9, 1});
  const Tensor k(DType::f32, {2, 1, 7, 1});
  const Tensor starts = vector_of(DType::i32, {0, 3});
  for (const Causal causal : {Causal::none, Causal::top_left, Causal::bottom_right})
    for (const Window window : {Window{-1, -1}, Window{0, 0}, Window{2, 1}}) {
      const AttentionProblem problem = {
          .q = q, .k = k, .v = k, .kv_start = &starts, .causal = causal, .window = window};
      RowBiases<double> biases(problem);
      std::vector<double> expected(7);
      for (int round = 0; round < 60; ++round) {
        const Index row = random.below(18);
        problem.key_biases(problem.row_at(row), expected);
        EXPECT_TRUE(std::ranges::equal(biases.of(row), expected));
      }
    }
}

}  // namespace
}  // namespace lastbit::testing
