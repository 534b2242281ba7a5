// The formulas against their own definitions, and against the tuned code.
#include "conformance/formula/operation.hpp"
#include "conformance/generate/fit.hpp"
#include "conformance/testing/helpers.hpp"
#include "reference/formula/truth.hpp"

namespace lastbit::testing {
namespace {

// The cases of at most that much work. They take the formats in turn.
std::vector<Case> small_cases(const std::string& op, double most_work) {
  const Operation& operation = operation_named(op);
  std::vector<Case> cases;
  for (const Recipe& recipe : select_recipes({.ops = {op}}))
    if (cost_of(operation, recipe.form).work <= most_work &&
        stable_hash(recipe.id) % operation.formats.size() == 0)
      cases.push_back(recipe.build(1));
  EXPECT_GE(cases.size(), 10);
  return cases;
}

void expect_same_truth(const TrueTensor& a, const TrueTensor& b, const std::string& id) {
  ASSERT_THAT(a.undecided, IsEmpty()) << id;
  ASSERT_THAT(b.undecided, IsEmpty()) << id;
  for (Index i = 0; i < a.rounded.size(); ++i) {
    if (std::isnan(a.rounded.at(i)) && std::isnan(b.rounded.at(i))) continue;
    ASSERT_EQ(a.rounded.at(i), b.rounded.at(i)) << id << " at " << i;
    if (!std::isfinite(a.rounded.at(i))) continue;
    ASSERT_LE(std::abs(a.value(i) - b.value(i)), a.uncertainty(i) + b.uncertainty(i))
        << id << " at " << i;
  }
}

class EachFormula : public ::testing::TestWithParam<std::string> {};

TEST_P(EachFormula, EstimatesGiveTheTruthOfTheDefinition) {
  for (const Case& problem : small_cases(GetParam(), GetParam().starts_with("gemm") ? 4e4 : 2e3)) {
    const Formula formula = operation_named(problem.op).formula(problem);
    std::vector<OutputType> types;
    for (const OutputSpec& spec : outputs_of(problem)) types.push_back({spec.dtype, spec.shape});
    const std::vector<TrueTensor> defined = truths_by_definition(formula, types);
    const Truth truth = truth_of(problem);
    for (std::size_t i = 0; i < defined.size(); ++i)
      expect_same_truth(truth.at(formula.outputs()[i].name), defined[i], problem.id);
  }
}

INSTANTIATE_TEST_SUITE_P(All, EachFormula,
                         ::testing::Values("gemm", "gemm_grouped", "softmax", "log_softmax",
                                           "cross_entropy", "rms_norm", "layer_norm", "gelu",
                                           "silu_and_mul", "gelu_and_mul", "rope", "cumsum"),
                         [](const auto& own) { return own.param; });

class TunedGemm : public ::testing::TestWithParam<std::string> {};

TEST_P(TunedGemm, HasTheTruthAndTheBoundOfItsFormula) {
  const Operation& operation = operation_named(GetParam());
  for (const Case& problem : small_cases(GetParam(), 3e5)) {
    const Truth truth = operation.truth(problem);
    const TrueTensor& y = truth.at("y");
    expect_same_truth(by_formula::truth(problem).at("y"), y, problem.id);
    for (const char* name : {"default", "h100", "mi300", "fbgemm", "exact"}) {
      const Allowance tuned = operation.allow(problem, truth, shipped_contract(name)).at("y");
      const Allowance general = by_formula::allow(problem, truth, shipped_contract(name)).at("y");
      for (Index i = 0; i < y.rounded.size(); ++i) {
        if (!std::isfinite(y.value(i))) continue;
        ASSERT_EQ(general.rule_at(i), tuned.rule_at(i)) << problem.id << " under " << name;
        ASSERT_NEAR(general.bound_at(i), tuned.bound_at(i), tuned.bound_at(i) / 100)
            << problem.id << " under " << name << " at " << i;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, TunedGemm,
                         ::testing::Values("fp8_gemm", "fp8_gemm_batched", "fp8_gemm_grouped"),
                         [](const auto& own) { return own.param; });

}  // namespace
}  // namespace lastbit::testing
