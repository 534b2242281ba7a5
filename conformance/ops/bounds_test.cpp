// Each operation's bound and conventions, against values worked out from docs/bounds.md.
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

double bound_of(const Case& problem, const std::string& contract, const char* output = "y") {
  return operation_named(problem.op)
      .allow(problem, truth_of(problem), shipped_contract(contract))
      .at(output)
      .bound_at(0);
}

std::vector<double> default_bounds(const Case& problem) {
  return operation_named(problem.op)
      .allow(problem, truth_of(problem), shipped_contract("default"))
      .at("y")
      .bound;
}

std::string under(const char* contract, const Case& problem, const Row& y) {
  return outcome(judge_y(problem, y, shipped_contract(contract)));
}

Case quantile_of(DType dtype, const Row& x, double q, const char* method) {
  return make_case("quantile", {{"x", vector_of(dtype, x)}, {"q", vector_of(DType::f64, {q})}},
                   {{"method", method}});
}

TEST(QuantileBound, OnlyPositionsBetweenTheExactAndTheRoundedIndexPass) {
  const Row x = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  // 0.1 * 10 is 1 + 2^-54, and rounds to 1.
  EXPECT_EQ(judge_y(quantile_of(DType::f32, x, 0.1, "higher"), {2}).statistics.by_index, 0);
  EXPECT_EQ(judge_y(quantile_of(DType::f32, x, 0.1, "higher"), {1}).statistics.by_index, 1);
  EXPECT_EQ(under("default", quantile_of(DType::f32, x, 0.1, "higher"), {1}), "pass");
  EXPECT_EQ(under("exact", quantile_of(DType::f32, x, 0.1, "higher"), {1}), "accuracy");
  for (const double wrong : {0, 2})
    EXPECT_EQ(under("default", quantile_of(DType::f32, x, 0.1, "lower"), {wrong}), "accuracy");
  EXPECT_EQ(under("default", quantile_of(DType::f32, x, 0.1, "midpoint"), {1.25}), "accuracy");
  const Case beyond_f32 = quantile_of(DType::f32, x, 0.5 + 0x1p-30, "higher");
  EXPECT_EQ(under("default", beyond_f32, {5}), "accuracy");
  EXPECT_EQ(under("torch", beyond_f32, {5}), "pass");
  // In f32, 0.9 is 0.89999998: times 10 it is below 9, though that product rounds to 9.
  const Case narrowed_q = quantile_of(DType::f32, x, 0.9, "lower");
  EXPECT_EQ(under("torch", narrowed_q, {8}), "pass");
  EXPECT_EQ(under("torch", narrowed_q, {7}), "accuracy");
  EXPECT_EQ(under("default", narrowed_q, {8}), "accuracy");
}

TEST(QuantileBound, ASelectedElementIsExactAndAnInterpolationIsNot) {
  EXPECT_EQ(bound_of(quantile_of(DType::f32, {1, 3, 1e30}, 0.5, "linear"), "default"), 0);
  EXPECT_EQ(bound_of(quantile_of(DType::f32, {-1, 3}, 0.25, "linear"), "default"), 16 * 0x1p-24);
  EXPECT_NEAR(bound_of(quantile_of(DType::f16, {-1, 3}, 0.25, "linear"), "numpy"), 16 * 0x1p-11,
              0x1p-22);
  EXPECT_EQ(under("default", quantile_of(DType::f64, {4, 5, infinity}, 0.5, "linear"), {infinity}),
            "wrong_infinity");
  EXPECT_EQ(under("default", quantile_of(DType::f64, {4, 5, infinity}, 0.5, "hazen"), {6}),
            "accuracy");
}

TEST(QuantileBound, AProfileReplacesAConventionAndDoesNotAddOne) {
  const Case tie = quantile_of(DType::f32, {10, 20, 30, 40}, 0.5, "nearest");
  EXPECT_EQ(under("default", tie, {30}), "pass");
  EXPECT_EQ(under("default", tie, {20}), "accuracy");
  EXPECT_EQ(under("jax", tie, {20}), "pass");
  EXPECT_EQ(under("jax", tie, {30}), "accuracy");
}

TEST(RankdataBound, RanksAreComparedByValueInAnyType) {
  const Case problem = make_case(
      "rankdata",
      {{"x", tabulate(DType::f32, {301}, [](Index flat) { return static_cast<double>(flat); })}});
  const Truth truth = truth_of(problem);
  const auto as = [&](DType dtype, const char* contract) {
    return outcome(judge(problem, truth, shipped_contract(contract),
                         {{"y", truth.at("y").rounded.converted(dtype)}}));
  };
  EXPECT_EQ(as(DType::i16, "default"), "pass");
  EXPECT_EQ(as(DType::f16, "default"), "pass");
  EXPECT_EQ(as(DType::bf16, "default"), "accuracy");
  EXPECT_EQ(as(DType::bf16, "scipy"), "pass");
}

TEST(RankdataBound, FlushingMustBeDeclared) {
  const Case problem = make_case("rankdata", {{"x", vector_of(DType::f32, {0x1p-140, 0, 1})}});
  EXPECT_EQ(under("default", problem, {1.5, 1.5, 3}), "accuracy");
  EXPECT_EQ(under("jax", problem, {1.5, 1.5, 3}), "pass");
  EXPECT_EQ(under("jax", problem, {2, 1, 3}), "pass");
}

TEST(QuantileBound, AConventionLeavesRoomForDeclaredFlushing) {
  // A sort that takes subnormals for zero may put any of them at the tie's lower end.
  const Case tie = quantile_of(DType::f32, {0x1p-148, -0x1p-147, 0x1p-149, 1}, 0.5, "nearest");
  EXPECT_EQ(under("jax", tie, {-0x1p-147}), "pass");
  EXPECT_EQ(under("jax", tie, {0x1p-125}), "accuracy");
  EXPECT_EQ(under("default", tie, {-0x1p-147}), "accuracy");
}

Case beta_of(const char* op, double a, double b) {
  return make_case(op, {{"a", vector_of(DType::f64, {a})}, {"b", vector_of(DType::f64, {b})}});
}

TEST(BetaBound, ConditionedFollowsTheDigammaFormula) {
  // At (1, 1), log B = 0 and each sensitivity is |psi(1) - psi(2)| = 1.
  EXPECT_NEAR(bound_of(beta_of("betaln", 1, 1), "conditioned") / (32 * 0x1p-53), 3, 1e-9);
  // At (a, 1), B = 1/a, and the sensitivities are 1 and the harmonic number of a.
  const double log_a = std::log(1e30);
  EXPECT_NEAR(bound_of(beta_of("betaln", 1e30, 1), "conditioned") / (32 * 0x1p-53),
              2 + 2 * log_a + 0.5772157, 1e-5);
}

TEST(BetaBound, LibrariesDifferAtThePoles) {
  EXPECT_EQ(under("default", beta_of("beta", -2, 0.5), {infinity}), "missed_nan");
  EXPECT_EQ(under("scipy", beta_of("beta", -2, 0.5), {infinity}), "pass");
  EXPECT_EQ(under("scipy", beta_of("beta", -2, 0.5), {not_a_number}), "false_nan");
  EXPECT_EQ(under("jax", beta_of("beta", -3, 2), {not_a_number}), "pass");
  EXPECT_EQ(under("jax", beta_of("beta", -1.5, 0.5), {not_a_number}), "false_nan");
}

// 4096 products: `first`, and then ones.
Case dot_of(double first) {
  Row a(4096, 1);
  a[0] = first;
  return make_case("fp8_gemm",
                   {{"a", Tensor(DType::e5m2, {1, 4096}, a)},
                    {"b", Tensor(DType::e5m2, {1, 4096}, Row(4096, 1))},
                    {"a_scale", vector_of(DType::f32, {2})},
                    {"b_scale", vector_of(DType::f32, {1})}},
                   {{"out_dtype", "f32"}});
}

TEST(GemmBound, CollapsesOnlyWhereEveryOrderIsExact) {
  const auto share = [](double first, const char* contract) {
    return bound_of(dot_of(first), contract) / (2 * (4095 + first)) - 0x1p-22;
  };
  EXPECT_NEAR(share(1, "h100"), 0, 1e-15);
  EXPECT_NEAR(share(0x1p-2, "h100"), 0, 1e-15);
  EXPECT_NEAR(share(0x1p-3, "h100"), 128 * 34 * 0x1p-13, 1e-12);
  EXPECT_NEAR(share(0x1p-3, "ada"), 256 * 18 * 0x1p-13, 1e-12);
  EXPECT_NEAR(share(0x1p-12, "default"), 0, 1e-15);
  EXPECT_NEAR(share(0x1p-13, "default"), 4096 * 0x1p-23, 1e-12);
}

TEST(GemmBound, OfALargeProductIsNeverLessAndBarelyMore) {
  Random random(1, "large");
  const auto operand = [&] {
    // Every fourth row holds small integers, whose sums are exact.
    return tabulate(DType::e5m2, {512, 40}, [&](Index flat) {
      return flat / 40 % 4 == 0 ? static_cast<double>(random.integer(-3, 3))
                                : random.in_binades(-16, 14);
    });
  };
  const Tensor scale = vector_of(DType::f32, {0.3});
  Case problem = make_case(
      "fp8_gemm", {{"a", operand()}, {"b", operand()}, {"a_scale", scale}, {"b_scale", scale}});
  const std::vector<double> large = default_bounds(problem);
  problem.inputs["a"] =
      tabulate(DType::e5m2, {8, 40}, [&](Index flat) { return problem.input("a").at(flat); });
  const std::vector<double> small = default_bounds(problem);
  for (std::size_t i = 0; i < small.size(); ++i) {
    ASSERT_GE(large[i], small[i]);
    ASSERT_LE(large[i], small[i] * 1.002);
  }
}

TEST(GemmBound, ScalingTheOperandsMustBeDeclared) {
  const Tensor a = tabulate(DType::e4m3, {1, 4096}, [](Index) { return 1; });
  const Tensor scale = vector_of(DType::f32, {0.3});
  Case problem = make_case("fp8_gemm", {{"a", a}, {"b", a}, {"a_scale", scale}, {"b_scale", scale}},
                           {{"out_dtype", "f32"}});
  float sum = 0;
  for (Index k = 0; k < a.size(); ++k) sum += 0.3F * 0.3F;
  EXPECT_EQ(under("default", problem, {sum}), "accuracy");
  EXPECT_EQ(under("torch", problem, {sum}), "pass");
  EXPECT_EQ(under("torch", problem, {sum * 1.001}), "accuracy");
  problem.inputs["a_scale"].set(0, 1e37);
  EXPECT_EQ(under("torch", problem, {infinity}), "uninformative");
}

TEST(GemmBound, PromotionKeepsTheFactorFromGrowing) {
  const Contract promoted =
      parse_contract("format = 1\nextends = 'h100'\ngemm.promotion_interval = 128", "promoted");
  const Case problem = dot_of(0x1p-3);
  EXPECT_NEAR(
      operation_named("fp8_gemm").allow(problem, truth_of(problem), promoted).at("y").bound_at(0) /
          8190.25,
      4 * 34 * 0x1p-13, 1e-5);
}

TEST(GemmBound, PaddingIsJudgedOnlyWhereItsPrefillIsKnown) {
  const Tensor ones(DType::e4m3, {1, 2, 1}, {1, 1});
  const Tensor scale(DType::f32, {1, 1}, {1});
  const auto grouped = [&](bool zero_padding) {
    return make_case("fp8_gemm_grouped",
                     {{"a", ones},
                      {"b", ones},
                      {"a_scale", scale},
                      {"b_scale", scale},
                      {"rows", vector_of(DType::i64, {1})}},
                     {{"zero_padding", zero_padding}});
  };
  EXPECT_EQ(under("default", grouped(true), {1, 1, 0, 7}), "accuracy");
  EXPECT_EQ(under("default", grouped(false), {1, 1, 0, 7}), "pass");
  const auto in_a_run = [&](const char* contract) {
    return outcome(judge(grouped(false), truth_of(grouped(false)), shipped_contract(contract),
                         {{"y", Tensor(DType::bf16, {1, 2, 2}, {1, 1, 0, 0})}},
                         {.outputs_were_poisoned = true}));
  };
  EXPECT_EQ(in_a_run("default"), "out_of_bounds");
  EXPECT_EQ(in_a_run("fbgemm"), "pass");
}

// One query of zeros against two keys of zeros, in two columns.
Case attention_of(const Row& v, Tensors masks = {}, const Params& params = {}) {
  masks.insert({{"q", Tensor(DType::f32, {1, 1, 1, 2})},
                {"k", Tensor(DType::f32, {1, 1, 2, 2})},
                {"v", Tensor(DType::f32, {1, 1, 2, 2}, v)}});
  return make_case("attention", masks, params);
}

TEST(AttentionBound, FollowsItsThreeLines) {
  // Each r_j is e_x = 4u, |v_j - y| = 1 and sum p|v| = 2: 4u + 2 * (u + 6 * 2u) * 2.
  EXPECT_NEAR(bound_of(attention_of({1, 1, 3, 3}), "default") / 0x1p-24, 4 + 52, 1e-4);
  EXPECT_NEAR(bound_of(attention_of({1, 1, 3, 3}), "default", "lse") / 0x1p-24,
              4 + 1 + 12 + 4 * std::log(2.0), 1e-4);
}

TEST(AttentionBound, TheDenominatorMaySumTheRoundedWeights) {
  // The second weight is 0.50190, which bf16 rounds down by nearly half a step.
  const Case problem = make_case("attention",
                                 {{"q", Tensor(DType::bf16, {1, 1, 1, 1}, {1})},
                                  {"k", Tensor(DType::bf16, {1, 1, 2, 1}, {0, -1})},
                                  {"v", Tensor(DType::bf16, {1, 1, 2, 1})}},
                                 {{"scale", 0.68935}});
  const auto with_lse = [&](double lse) {
    return outcome(judge(
        problem, truth_of(problem), shipped_contract("default"),
        {{"y", Tensor(DType::bf16, {1, 1, 1, 1})}, {"lse", Tensor(DType::f32, {1, 1, 1}, {lse})}}));
  };
  EXPECT_EQ(with_lse(std::log(1.5)), "pass");
  EXPECT_EQ(with_lse(std::log(1.49)), "accuracy");
}

TEST(AttentionBound, AScaledQueryMayUnderflowInTheDeclaredScoreFormat) {
  const Shape shape = {1, 1, 1, 16};
  const Case problem = make_case("attention", {{"q", constant(DType::f16, shape, 0x1p-24)},
                                               {"k", constant(DType::f16, shape, 32768)},
                                               {"v", Tensor(DType::f16, shape)}});
  const auto with_lse = [&](double lse, const Contract& contract) {
    return outcome(
        judge(problem, truth_of(problem), contract,
              {{"y", Tensor(DType::f16, shape)}, {"lse", Tensor(DType::f32, {1, 1, 1}, {lse})}}));
  };
  const Contract narrow = parse_contract("format = 1\nattention.scores = 'input'", "narrow");
  // Each q/4 rounds to zero, and the true lse is 2^-7.
  EXPECT_EQ(with_lse(0, narrow), "pass");
  EXPECT_EQ(with_lse(0.03, narrow), "accuracy");
  EXPECT_EQ(with_lse(0, shipped_contract("default")), "accuracy");
}

TEST(AttentionBound, OfALargeHeadIsNeverLessAndBarelyMore) {
  Random random(1, "large");
  // The last two are too wide and too small for float.
  for (const auto& [least, most] : {std::pair{-4, 0}, {-12, 1}, {-4, 4}, {-80, -70}}) {
    const auto operand = [&, least = least, most = most] {
      return tabulate(DType::f32, {1, 1, 520, 19},
                      [&](Index) { return random.in_binades(least, most); });
    };
    Case problem = make_case("attention", {{"q", operand()}, {"k", operand()}, {"v", operand()}});
    const std::vector<double> large = default_bounds(problem);
    problem.inputs["q"] = tabulate(DType::f32, {1, 1, 100, 19},
                                   [&](Index flat) { return problem.input("q").at(flat); });
    const std::vector<double> small = default_bounds(problem);
    for (std::size_t i = 0; i < small.size(); ++i) {
      ASSERT_GE(large[i], small[i] * (1 - 1e-12));
      ASSERT_LE(large[i], small[i] * 1.002);
    }
    if (most == 0) {
      EXPECT_GT(large[0], small[0] * (1 + 1e-6)) << "float was not used";
    }
  }
}

TEST(AttentionBound, ALeakIsExcusedOnlyWhereTheContractPermitsIt) {
  const Case masked =
      attention_of({1, 2, not_a_number, 4}, {{"mask", vector_of(DType::boolean, {1, 0})}});
  EXPECT_EQ(judge_y(masked, {not_a_number, 2}).statistics.excused, 1);
  EXPECT_EQ(under("default", masked, {not_a_number, 2}), "pass");
  EXPECT_EQ(under("default", masked, {1, not_a_number}), "false_nan");
  EXPECT_EQ(under("default", masked, {7, 2}), "accuracy");
  EXPECT_EQ(under("strict", masked, {not_a_number, 2}), "false_nan");
  const Case beyond_the_end =
      attention_of({1, 2, not_a_number, not_a_number}, {{"kv_end", vector_of(DType::i32, {1})}});
  EXPECT_EQ(under("default", beyond_the_end, {not_a_number, 2}), "false_nan");
  EXPECT_EQ(under("torch", beyond_the_end, {not_a_number, 2}), "pass");
  EXPECT_EQ(under("torch", beyond_the_end, {not_a_number, not_a_number}), "uninformative");
}

TEST(AttentionBound, Tf32MayTruncateASubnormalAndRoundAGiantToInfinity) {
  const Contract tf32 = parse_contract("format = 1\nattention.operands = 'tf32'", "tf32");
  // TF32's step is 2^-136, so this query becomes 0 and both weights become a half.
  Case subnormal = attention_of({0, 0, 1, 1});
  subnormal.inputs["q"].set(0, 0x1.fp-137);
  subnormal.inputs["k"].set(0, 0x1p126);
  subnormal.inputs["v"].set(0, -1);
  EXPECT_EQ(judge_y(subnormal, {0, 0.5}, tf32).statistics.wrong.size(), 0);
  EXPECT_EQ(outcome(judge_y(subnormal, {0, 0.5})), "accuracy");
  EXPECT_EQ(outcome(judge_y(subnormal, {0.01, 0.5}, tf32)), "accuracy");

  const double max = format_of(DType::f32).max;
  const Tensors mask = {{"mask", vector_of(DType::boolean, {1, 0})}};
  EXPECT_EQ(outcome(judge_y(attention_of({1, 2, max, 4}, mask), {not_a_number, 2}, tf32)), "pass");
  EXPECT_EQ(outcome(judge_y(attention_of({1, 2, max, 4}, mask), {not_a_number, 2})), "false_nan");
  EXPECT_EQ(outcome(judge_y(attention_of({1, 2, max / 2, 4}, mask), {not_a_number, 2}, tf32)),
            "false_nan");
  for (const char* name : {"q", "k"}) {
    Case giant = attention_of({1, 2, 3, 4});
    giant.inputs[name].set(0, max);
    EXPECT_EQ(outcome(judge_y(giant, {not_a_number, not_a_number}, tf32)), "uninformative");
    EXPECT_EQ(outcome(judge_y(giant, {not_a_number, not_a_number})), "false_nan");
  }
}

TEST(AttentionBound, ProfilesChangeEmptyRowsAndWindows) {
  const Case empty = attention_of({1, 2, 3, 4}, {{"mask", vector_of(DType::boolean, {0, 0})}});
  EXPECT_EQ(under("default", empty, {2, 3}), "accuracy");
  EXPECT_EQ(under("jax", empty, {2, 3}), "pass");
  EXPECT_EQ(under("jax", empty, {0, 0}), "accuracy");
  const Case windowed = attention_of({1, 2, 3, 4}, {}, {{"window", std::vector<Index>{0, 0}}});
  EXPECT_EQ(under("default", windowed, {1, 2}), "pass");
  EXPECT_EQ(under("flash", windowed, {1, 2}), "accuracy");
  EXPECT_EQ(under("flash", windowed, {3, 4}), "pass");
}

TEST(AttentionBound, ABiasOfMinusMaxStillLeavesTheRowJudged) {
  const double max = format_of(DType::f32).max;
  EXPECT_EQ(under("default",
                  attention_of({1, 2, 3, 4}, {{"bias", vector_of(DType::f32, {0, -max})}}), {2, 3}),
            "accuracy");
  EXPECT_EQ(under("default",
                  attention_of({1, 2, 3, 4}, {{"bias", vector_of(DType::f32, {0, max})}}), {2, 3}),
            "uninformative");
}

}  // namespace
}  // namespace lastbit::testing
