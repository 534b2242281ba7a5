#include "conformance/judge/judge.hpp"

#include "conformance/io/json_fields.hpp"
#include "conformance/judge/bias.hpp"
#include "conformance/judge/panel.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/run/check.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

Tensors tensors_from(const Json& object) {
  Tensors tensors;
  for (const auto& item : object.items()) {
    std::vector<double> values;
    JsonReader::read(item.value()["values"], values);
    tensors[item.key()] = Tensor(*dtype_named(item.value()["dtype"].get<std::string>()),
                                 item.value()["shape"].get<Shape>(), values);
  }
  return tensors;
}

TEST(KnownCases, EveryRightOutputPassesAndEveryWrongOneGetsItsKind) {
  const Json cases = Json::parse(read_text(LASTBIT_SOURCE_DIR "/data/known-cases.json", 1 << 20));
  ASSERT_EQ(cases.size(), 24U);
  for (const Json& known : cases) {
    SCOPED_TRACE(known["id"].get<std::string>());
    const Case problem = make_case(known["op"], tensors_from(known["inputs"]),
                                   params_from_json(known["params"].dump()));
    const Contract& contract = shipped_contract(known.contains("needs") ? "exact" : "default");
    EXPECT_EQ(
        outcome(check(problem, shipped_contract("exact"), tensors_from(known["right"])).results[0]),
        "pass");
    EXPECT_EQ(outcome(check(problem, contract, tensors_from(known["right"])).results[0]), "pass");
    const Result wrong = check(problem, contract, tensors_from(known["wrong"])).results[0];
    ASSERT_EQ(wrong.status, Status::fail);
    for (const Finding& finding : wrong.findings)
      EXPECT_EQ(name_of(finding.kind), known["kind"].get<std::string>());
  }
}

Case beta_of(DType dtype, double a, double b) {
  return make_case("beta", {{"a", vector_of(dtype, {a})}, {"b", vector_of(dtype, {b})}});
}

TEST(Judge, MeasuresUlpFromTheExactValue) {
  // 1/3 lies a third of an f32 ULP below its rounding.
  const double third = format_of(DType::f32).round(1.0 / 3);
  EXPECT_NEAR(judge_y(beta_of(DType::f32, 1, 3), {third}).statistics.max_ulp, 1.0 / 3, 0.01);
  EXPECT_NEAR(judge_y(beta_of(DType::f32, 1, 3), {third - 0x1p-24}).statistics.max_ulp, 5.0 / 3,
              0.01);
  EXPECT_NEAR(judge_y(beta_of(DType::f64, 1, 3), {1.0 / 3}).statistics.max_ulp, 1.0 / 3, 0.01);
}

TEST(Judge, AcceptsUpToTheBoundAndNoFurther) {
  for (const DType dtype : {DType::f64, DType::f32}) {
    const Format& format = format_of(dtype);
    const double right = format.round(1.0L / 3);
    for (const int steps : {-17, -16, 16, 17})
      EXPECT_EQ(outcome(judge_y(beta_of(dtype, 1, 3), {format.step(right, steps)})),
                std::abs(steps) == 16 ? "pass" : "accuracy");
    EXPECT_EQ(
        outcome(judge_y(beta_of(dtype, 1, 3), {format.step(right, 1)}, shipped_contract("exact"))),
        "accuracy");
  }
}

TEST(Judge, SaysThatTheSignIsWrongWhereTheBoundAloneWouldPass) {
  const Case problem = beta_of(DType::f64, -1939558156117926.5, 3.11);
  const double right = truth_of(problem).at("y").rounded.at(0);
  const Contract& wide = shipped_contract("scipy");
  EXPECT_FALSE(judge_y(problem, {3 * right}, wide).failed());
  const Result flipped = judge_y(problem, {-right}, wide);
  ASSERT_EQ(outcome(flipped), "accuracy");
  EXPECT_TRUE(flipped.findings[0].message.ends_with("its sign is wrong, which no bound excuses"));
}

TEST(Judge, TellsTheKindsOfNonFiniteMismatchApart) {
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f32, 1, 2), {not_a_number})), "false_nan");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f32, not_a_number, 2), {infinity})), "missed_nan");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f32, 1, 2), {infinity})), "wrong_infinity");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f32, 0, 2), {-infinity})), "wrong_infinity");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f32, not_a_number, 2), {-not_a_number})), "pass");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f32, -0.5, 0.5), {-0.0})), "pass");
}

TEST(Judge, AcceptsBothSidesOfAnOverflowThatTheBoundStraddles) {
  // B(1, x) = 1/x, here 2^1024 and 2^1025.
  const double max = format_of(DType::f64).max;
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f64, 1, 0x1p-1024), {max})), "pass");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f64, 1, 0x1p-1024), {infinity})), "pass");
  EXPECT_EQ(outcome(judge_y(beta_of(DType::f64, 1, 0x1p-1025), {max})), "wrong_infinity");
}

TEST(Judge, RoundsAWiderResultAndRefusesANarrowerOne) {
  const Case problem = beta_of(DType::f16, 1, 3);
  const auto with = [&](const Tensor& y) {
    return judge(problem, truth_of(problem), shipped_contract("exact"), {{"y", y}});
  };
  EXPECT_EQ(outcome(with(vector_of(DType::f64, {1.0 / 3}))), "pass");
  EXPECT_THAT(with(vector_of(DType::f32, {1.0 / 3})).notes,
              ElementsAre(HasSubstr("rounded to f16")));
  EXPECT_THAT(refusal([&] { with(vector_of(DType::bf16, {1.0 / 3})); }),
              HasSubstr("must be f16 or wider"));
  EXPECT_THAT(refusal([&] { with(vector_of(DType::f16, {1, 2})); }), HasSubstr("shape [2]"));
}

TEST(Judge, AnUndecidedTruthIsNeverAPass) {
  const Case problem = beta_of(DType::f32, 1, 2);
  Truth truth = truth_of(problem);
  truth["y"].undecided = {0};
  EXPECT_EQ(outcome(judge(problem, truth, shipped_contract("default"),
                          {{"y", vector_of(DType::f32, {0.5})}})),
            "incomplete");
}

TEST(Judge, AnIntermediateNanCountsOnlyForCleanInputsAndFailsOnlyByContract) {
  const auto with_nan = [](const Case& problem, const char* contract) {
    const Truth truth = truth_of(problem);
    return judge(problem, truth, shipped_contract(contract), {{"y", truth.at("y").rounded}},
                 {.nan_places = {"k.cu:7"}});
  };
  EXPECT_EQ(outcome(with_nan(beta_of(DType::f32, 1, 2), "strict")), "intermediate_nan");
  EXPECT_EQ(outcome(with_nan(beta_of(DType::f32, 1, 2), "default")), "pass");
  EXPECT_TRUE(with_nan(beta_of(DType::f32, 1, 2), "default").has(Kind::intermediate_nan));
  EXPECT_THAT(with_nan(beta_of(DType::f32, infinity, 2), "strict").findings, IsEmpty());
  EXPECT_THAT(with_nan(beta_of(DType::f32, -2, 0.5), "strict").findings, IsEmpty());
}

TEST(Judge, ZerosAndNegatedOutputsPassUnderNoContract) {
  for (const char* id :
       {"fp8_gemm-e4m3-long_sums_of_one_sign", "fp8_gemm-e4m3-long_cancellation",
        "fp8_gemm-e5m2-tiny_results", "fp8_gemm-e4m3-order_matters", "attention-bf16-huge_scores",
        "attention-f16-finite_bias_hides_nothing", "beta-f32-near_poles", "betaln-f32-both_huge",
        "quantile-bf16-random", "rankdata-f32-random"}) {
    const Case problem = recipe_named(id).build(1);
    Pieces pieces(problem);
    const auto met_by = [&](const Tensor& y) {
      return contracts_met(pieces, std::array{Submission{shipped_contract("default"), {{"y", y}}}})
          .front();
    };
    const Tensor& y = pieces.truth().at("y").rounded;
    EXPECT_THAT(met_by(Tensor(y.dtype(), y.shape())), IsEmpty()) << id;
    EXPECT_THAT(met_by(tabulate(y.dtype(), y.shape(), [&](Index flat) { return -y.at(flat); })),
                IsEmpty())
        << id;
    EXPECT_THAT(met_by(y), Contains("h100")) << id;
  }
}

TEST(Judge, ZerosInsideAWideBoundMakeTheRunIncomplete) {
  Random random(1, "long sums");
  const auto operand = [&] {
    return tabulate(DType::e4m3, {8, 4096}, [&](Index) { return random.bell(); });
  };
  // One row is so much larger than the rest that most zeros are near the truth, by its RMS.
  const Case problem =
      make_case("fp8_gemm", {{"a", operand()},
                             {"b", operand()},
                             {"a_scale", vector_of(DType::f32, {1e4, 1, 1, 1, 1, 1, 1, 1})},
                             {"b_scale", vector_of(DType::f32, {1})}});
  const Tensors zeros = {{"y", Tensor(DType::bf16, {8, 8})}};
  EXPECT_EQ(summarise(check(problem, shipped_contract("h100"), zeros)).verdict, Status::incomplete);
  EXPECT_EQ(summarise(check(problem, shipped_contract("default"), zeros)).verdict, Status::fail);
}

// Each truth moved by `shift` ULP away from zero, and then rounded to nearest.
Result shifted(const Case& problem, const Truth& truth, const std::function<double()>& shift,
               const Contract& contract = shipped_contract("default")) {
  const TrueTensor& y = truth.at("y");
  const Tensor got = tabulate(y.rounded.dtype(), y.rounded.shape(), [&](Index flat) {
    const auto t = static_cast<double>(y.value(flat));
    return t + std::copysign(y.rounded.format().ulp(t), t) * shift();
  });
  Result result = judge(problem, truth, contract, {{"y", got}});
  decide_bias({&result, 1});
  return result;
}

TEST(Bias, ALeanIsFoundAndNoiseIsNot) {
  for (const char* id : {"beta-bf16-output_rounding", "beta-f16-output_rounding",
                         "attention-bf16-output_rounding", "attention-f16-output_rounding"}) {
    const Case problem = recipe_named(id).build(1);
    const Truth truth = truth_of(problem);
    Random random(1, id);
    EXPECT_EQ(outcome(shifted(problem, truth, [] { return -0.49; })), "bias") << id;
    EXPECT_EQ(outcome(shifted(problem, truth, [] { return 0.49; })), "bias") << id;
    for (int turn = 0; turn < 10; ++turn)
      EXPECT_EQ(outcome(shifted(problem, truth, [&] { return random.uniform(-0.49, 0.49); })),
                "pass")
          << id;
  }
}

TEST(Bias, OneValueRepeatedIsOneUnit) {
  const Case problem = make_case("beta", {{"a", vector_of(DType::bf16, Row(5000, 1))},
                                          {"b", vector_of(DType::bf16, Row(5000, 3))}});
  const Result result = shifted(problem, truth_of(problem), [] { return -0.49; });
  EXPECT_EQ(result.bias.units, 1);
  EXPECT_EQ(outcome(result), "pass");
}

TEST(Bias, SmallCasesAddUpButCopiesOfOneDoNot) {
  std::vector<Result> distinct;
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed, "small");
    const auto draw = [&] {
      return tabulate(DType::bf16, {30}, [&](Index) { return random.uniform(0.2, 9); });
    };
    const Case problem = make_case("beta", {{"a", draw()}, {"b", draw()}});
    distinct.push_back(shifted(problem, truth_of(problem), [] { return -0.49; }));
    ASSERT_EQ(outcome(distinct.back()), "pass");
  }
  std::vector<Result> copies(40, distinct[0]);
  for (std::vector<Result>* run : {&distinct, &copies}) decide_bias(*run);
  EXPECT_EQ(std::ranges::count(distinct, Status::fail, &Result::status), 1);
  EXPECT_EQ(std::ranges::count(copies, Status::fail, &Result::status), 0);
}

TEST(Bias, DeclaredTruncationPasses) {
  const Case problem = recipe_named("fp8_gemm-e4m3-output_rounding").build(1);
  const Contract truncating =
      parse_contract("format = 1\n[arithmetic]\noutput_rounding = 'toward_zero'", "truncating");
  const TrueTensor exact = truth_of(problem).at("y");
  Row truncated;
  for (Index flat = 0; flat < exact.rounded.size(); ++flat) {
    const Wide ulp = exact.rounded.format().ulp(exact.value(flat));
    truncated.push_back(static_cast<double>(std::trunc(exact.value(flat) / ulp) * ulp));
  }
  EXPECT_EQ(outcome(judge_y(problem, truncated)), "accuracy");
  EXPECT_EQ(outcome(judge_y(problem, truncated, truncating)), "pass");
}

}  // namespace
}  // namespace lastbit::testing
