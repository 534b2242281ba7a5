// The operation that docs/formulas.md adds. The build takes its code from that page.
#include "conformance/formula/operation.hpp"
#include "conformance/generate/fit.hpp"
#include "conformance/release/test_backend.hpp"
#include "conformance/shrink/shrink.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit {

Operation gated_norm_operation();

namespace testing {
namespace {

enum class Mistake : std::uint8_t { none, last_square_dropped, eps_after_root, gate_after_norm };

void gated_norm(const Case& problem, Mistake mistake, Tensor& y) {
  const Index n = y.extent(-1);
  const auto eps = static_cast<float>(problem.param<double>("eps"));
  const Tensor* weight = problem.optional_input("weight");
  const bool late = mistake == Mistake::gate_after_norm;
  const auto gate = [&](Index i) {
    const auto value = static_cast<float>(problem.input("gate").at(i));
    return value / (1 + std::exp(-value));
  };
  const auto h = [&](Index i) {
    return static_cast<float>(problem.input("x").at(i)) * (late ? 1 : gate(i));
  };
  for (Index first = 0; first < y.size(); first += n) {
    float sum = 0;
    for (Index i = 0; i < n - (mistake == Mistake::last_square_dropped ? 1 : 0); ++i)
      sum += h(first + i) * h(first + i);
    const float mean = sum / static_cast<float>(n);
    const float root =
        mistake == Mistake::eps_after_root ? std::sqrt(mean) + eps : std::sqrt(mean + eps);
    for (Index i = 0; i < n; ++i) {
      y.set(first + i, h(first + i) / root * (late ? gate(first + i) : 1));
      if (weight != nullptr)
        y.set(first + i, static_cast<float>(y.at(first + i)) * static_cast<float>(weight->at(i)));
    }
  }
}

class AddedFormula : public ::testing::Test {
 protected:
  // The first case that the kernel does not pass, after shrinking.
  static std::optional<Shrunk> first_failure(Mistake mistake) {
    const Backend backend =
        test_backend("gated_norm", [=](const Case& problem, const TrueTensor&, Tensor& y) {
          gated_norm(problem, mistake, y);
        });
    const Candidate candidate = candidates_of(backend, {}, std::nullopt)[0];
    const std::unique_ptr<Session> session = backend.connect();
    const Trial::Options options = {.repeat = false, .suggest_contracts = false};
    for (const Recipe& recipe : select_recipes({.ops = {"gated_norm"}, .dtypes = {DType::bf16}})) {
      if (recipe.form.size("n") * recipe.form.size("rows") > 1 << 14) continue;
      const Case problem = recipe.build(1);
      const Result result = Trial(problem, options).run(candidate, *session);
      if (result.status != Status::pass)
        return shrink(problem, result, candidate, *session, options)
            .value_or(Shrunk{problem, result});
    }
    return std::nullopt;
  }

  const AddedOperation added_{gated_norm_operation()};
};

TEST_F(AddedFormula, ASoundKernelPassesEverySmallCase) {
  const std::optional<Shrunk> failure = first_failure(Mistake::none);
  EXPECT_EQ(failure ? failure->problem.id + ": " + outcome(failure->result) : "", "");
}

TEST_F(AddedFormula, FaultyKernelsFailAndShrink) {
  for (const Mistake mistake :
       {Mistake::last_square_dropped, Mistake::eps_after_root, Mistake::gate_after_norm}) {
    const Shrunk failure = first_failure(mistake).value_or(Shrunk());
    ASSERT_EQ(outcome(failure.result), "accuracy");
    EXPECT_LE(failure.problem.input("x").size(), 2);
    EXPECT_THAT(operation_named("gated_norm").explain(failure.problem, "y", 0), HasSubstr("gate"));
  }
}

TEST_F(AddedFormula, InheritsTheCasesOfItsPrimitives) {
  std::set<std::string> designs;
  for (const Recipe& recipe : select_recipes({.ops = {"gated_norm"}}))
    designs.insert(recipe.design);
  EXPECT_THAT(designs, ::testing::IsSupersetOf({"near_eps", "every_pattern", "non_finite"}));
  EXPECT_THAT(designs, Not(Contains("hidden_scores")));
}

}  // namespace
}  // namespace testing
}  // namespace lastbit
