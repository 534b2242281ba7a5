// What the new operations accept and refuse, on values that are worked out by hand.
#include "conformance/run/check.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

using enum DType;

Contract contract_with(const std::string& keys) {
  return parse_contract("format = 1\nname = \"own\"\n" + keys, "own");
}

Tensor ones(DType type, const Shape& shape) { return constant(type, shape, 1); }

double bound_of(const Case& problem, const Contract& contract = shipped_contract("default")) {
  return operation_named(problem.op)
      .allow(problem, truth_of(problem), contract)
      .at("y")
      .bound_at(0);
}

TEST(Rules, LogSoftmaxKeepsTheSmallLogarithmOfAPeakedRow) {
  const Case problem = make_case("log_softmax", {{"x", vector_of(bf16, {0, -6})}});
  EXPECT_EQ(outcome(judge_y(problem, {-0.0024757, -6})), "pass");
  EXPECT_EQ(outcome(judge_y(problem, {0, -6})), "accuracy");
}

TEST(Rules, AHiddenScoreHasNoWeightAtAll) {
  const Case problem = make_case("softmax", {{"x", vector_of(f32, {-infinity, 3})}});
  EXPECT_EQ(outcome(judge_y(problem, {0, 1})), "pass");
  EXPECT_EQ(outcome(judge_y(problem, {0x1p-149, 1})), "accuracy");
}

TEST(Rules, OnlyAWeightWithNoOffsetMayMeetARoundedValue) {
  const Tensors inputs = {{"x", vector_of(bf16, {3, 4})}, {"weight", ones(bf16, {2})}};
  const double z = 3 / std::sqrt(12.5);
  EXPECT_NEAR(bound_of(make_case("rms_norm", inputs)), z * 0x1p-8, z * 0x1p-18);
  EXPECT_LT(bound_of(make_case("rms_norm", inputs, {{"weight_offset", 1.0}})), 0x1p-17);
  EXPECT_LT(bound_of(make_case("rms_norm", inputs),
                     contract_with("[arithmetic]\nintermediates = \"compute\"")),
            0x1p-18);
}

TEST(Rules, ANormExcusesAnInfinityButNotItsNeighbours) {
  const Case problem =
      make_case("rms_norm", {{"x", {f32, {2, 2}, {infinity, 1, 2, 2}}}}, {{"eps", 0.0}});
  EXPECT_EQ(outcome(judge_y(problem, {5, 0, 1, 1})), "pass");
  EXPECT_EQ(outcome(judge_y(problem, {5, 0, 1, not_a_number})), "false_nan");
}

TEST(Rules, BlockScalesThatArePowersOfTwoKeepASumExact) {
  const auto with_scales = [](double second) {
    return make_case("gemm", {{"a", ones(e4m3, {1, 4096})},
                              {"b", ones(e4m3, {1, 4096})},
                              {"a_scale", {f32, {1, 2}, {1, second}}}});
  };
  EXPECT_NEAR(bound_of(with_scales(0.5)) / 3072, (6 * 2 + 4) * 0x1p-24, 0x1p-40);
  EXPECT_GT(bound_of(with_scales(0.51)) / 3072, 4096 * 0x1p-23);
  EXPECT_GT(bound_of(with_scales(0.5), contract_with("[gemm]\nscales = \"running\"")) / 3072,
            4096 * 0x1p-23);
}

TEST(Rules, Tf32MayLoseOnlyTheBitsThatItLacks) {
  const Contract tf32 = contract_with("[gemm]\noperands = \"tf32\"");
  const auto of = [](double value) {
    return make_case("gemm", {{"a", {f32, {1, 1}, {value}}}, {"b", ones(f32, {1, 1})}});
  };
  EXPECT_EQ(outcome(judge_y(of(1 + 0x1.fp-11), {1}, tf32)), "pass");
  EXPECT_EQ(outcome(judge_y(of(1 + 0x1.fp-11), {1})), "accuracy");
  EXPECT_EQ(outcome(judge_y(of(1 + 0x1p-10), {1}, tf32)), "accuracy");
}

TEST(Rules, ADroppedTermOfALongBf16SumIsAnExcess) {
  Random random(1, "long");
  const auto normal = [&] {
    return tabulate(bf16, {8, 16384}, [&](Index) { return random.bell(); });
  };
  const Case problem =
      make_case("gemm", {{"a", normal()}, {"b", normal()}}, {{"out_dtype", "f32"}});
  Case shorter = problem;
  for (Index row = 0; row < 8; ++row) shorter.inputs["a"].set(row * 16384, 0);
  const Result result = judge_y(problem, truth_of(shorter).at("y").rounded.values());
  EXPECT_TRUE(result.has(Kind::excess_error)) << outcome(result);
}

TEST(Rules, AFailureSaysHowEachScaleWasRead) {
  const Case problem = make_case(
      "gemm",
      {{"a", ones(e4m3, {1, 8})}, {"b", ones(e4m3, {4, 8})}, {"b_scale", ones(f32, {1, 4})}});
  EXPECT_THAT(
      judge_external(problem, shipped_contract("default"), {{"y", ones(bf16, {1, 4})}}).notes,
      Contains("b_scale has shape [1,4], so each of its values is taken to cover 4 along N and 2 "
               "along K"));
}

TEST(Rules, CodesAreJudgedGivenTheKernelsOwnScale) {
  const Case problem = make_case("quantize", {{"x", {f32, {1, 2}, {448, 17}}}});
  const auto with = [&](double scale, double code) {
    return outcome(judge(problem, truth_of(problem), shipped_contract("default"),
                         {{"scale", {f32, {1, 1}, {scale}}}, {"y", {e4m3, {1, 2}, {448, code}}}}));
  };
  EXPECT_EQ(with(1, 16), "pass");
  EXPECT_EQ(with(1, 18), "pass");
  EXPECT_EQ(with(1, 20), "accuracy");
  EXPECT_EQ(with(1.001, 16), "accuracy");
}

TEST(Rules, MxScalesFollowTheirRuleAndTiesGoToEven) {
  const auto with = [](const char* rule, double scale, const std::vector<double>& codes) {
    const Case problem =
        make_case("quantize", {{"x", {f32, {1, 2}, {7, 2.5}}}},
                  {{"out_dtype", "e2m1"}, {"scale_dtype", "e8m0"}, {"scale_rule", rule}});
    return outcome(judge(problem, truth_of(problem), shipped_contract("default"),
                         {{"scale", {e8m0, {1, 1}, {scale}}}, {"y", {e2m1, {1, 2}, codes}}}));
  };
  EXPECT_EQ(with("floor", 1, {6, 2}), "pass");
  EXPECT_EQ(with("floor", 1, {6, 3}), "accuracy");
  EXPECT_EQ(with("floor", 2, {4, 1}), "accuracy");
  EXPECT_EQ(with("ceil", 2, {4, 1}), "pass");
  EXPECT_EQ(with("ceil", 1, {6, 2}), "accuracy");
}

TEST(BadInput, NamesTheTensorAndTheCause) {
  const auto refused = [](const std::string& op, const Tensors& inputs, const Params& params = {}) {
    return refusal([&] { make_case(op, inputs, params); });
  };
  const Tensor a = ones(e4m3, {4, 64});
  EXPECT_THAT(
      refused("gemm", {{"a", a}, {"b", a}, {"a_scale", ones(f32, {4, 3})}}),
      HasSubstr("'a_scale' has shape [4,3], but no power of two cuts K = 64 into 3 blocks"));
  EXPECT_THAT(refused("gemm", {{"a", ones(e2m1, {4, 7})}, {"b", ones(e2m1, {4, 7})}}),
              ::testing::AllOf(HasSubstr("'a'"), HasSubstr("even")));
  EXPECT_THAT(refused("gemm", {{"a", a}, {"b", constant(i8, {4, 64}, 8)}}, {{"b_bits", Index{4}}}),
              HasSubstr("b[0,0] is 8, outside [-8, 7]"));
  EXPECT_THAT(
      refused("gemm_grouped",
              {{"a", a}, {"b", ones(e4m3, {2, 4, 64})}, {"offsets", vector_of(i32, {0, 3, 2})}}),
      HasSubstr("offsets[2] is 2, after 3, but offsets may not fall"));
  const Tensor x = ones(f16, {2, 5});
  EXPECT_THAT(refused("quantize", {{"x", x}}, {{"out_dtype", "e2m1"}}), HasSubstr("even"));
  EXPECT_THAT(refused("quantize", {{"x", x}}, {{"scale_dtype", "e8m0"}, {"scale_rule", "nearest"}}),
              HasSubstr("cannot give tensor 'scale' in e8m0"));
  EXPECT_THAT(refused("silu_and_mul", {{"x", x}}),
              HasSubstr("'x' has shape [2,5], but n must be even"));
  EXPECT_THAT(refused("cross_entropy", {{"x", x}, {"target", vector_of(i64, {-100, 5})}}),
              HasSubstr("target[1] is 5"));
  EXPECT_THAT(refused("rms_norm", {{"x", x}}, {{"eps", -1.0}}), HasSubstr("'eps'"));
  const Tensor table = ones(f32, {3, 2});
  EXPECT_THAT(refused("rope", {{"x", ones(f16, {1, 1, 4})},
                               {"positions", vector_of(i32, {3})},
                               {"cos", table},
                               {"sin", table}}),
              HasSubstr("positions[0] is 3, but the tables have only 3 rows"));
}

}  // namespace
}  // namespace lastbit::testing
