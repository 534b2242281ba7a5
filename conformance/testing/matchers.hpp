// GoogleTest matchers for your own tests. Installed as <lastbit/matchers.hpp>.
//
//   EXPECT_THAT(y, lastbit::ConformsTo({.op = "beta", .inputs = {{"a", a}, {"b", b}}}));
//
// It is all in this header, so that it works with whichever GoogleTest you build with.
#pragma once

#include <gmock/gmock.h>

#include <cctype>
#include <iostream>

#include "conformance/generate/suite.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/run/check.hpp"

namespace lastbit {

// GoogleTest and GoogleMock look these names up.
// NOLINTBEGIN(readability-identifier-naming)
inline void PrintTo(const Tensor& tensor, std::ostream* out) {
  *out << name_of(tensor.dtype()) << to_string(tensor.shape());
}
inline void PrintTo(const Recipe& recipe, std::ostream* out) { *out << recipe.id; }

class ConformanceMatcher {
 public:
  using is_gtest_matcher = void;

  // Throws InputError if the case is not valid.
  ConformanceMatcher(Case problem, Contract contract) : contract_(std::move(contract)) {
    if (problem.id.empty()) problem.id = problem.op;
    complete(problem);
    problem_ = std::make_shared<const Case>(std::move(problem));
  }

  // Only a pass matches: outputs that cannot be judged, or whose bound shows nothing, do not.
  bool MatchAndExplain(const Tensors& outputs, ::testing::MatchResultListener* listener) const {
    try {
      const Report report = check(*problem_, contract_, outputs);
      if (listener->IsInterested()) *listener << "\n" << to_text(report);
      // A match prints nothing of its own, and a tensor that was not judged must not go unseen.
      for (const std::string& note : report.results.front().notes)
        if (note.ends_with("is not judged")) std::cerr << "lastbit: " << note << "\n";
      return summarise(report).verdict == Status::pass;
    } catch (const InputError& error) {
      *listener << "which cannot be judged: " << error.what();
      return false;
    }
  }
  bool MatchAndExplain(const Tensor& first, ::testing::MatchResultListener* listener) const {
    return MatchAndExplain(Tensors{{first_output(problem_->op), first}}, listener);
  }

  void DescribeTo(std::ostream* out) const { *out << "is " << subject(); }
  void DescribeNegationTo(std::ostream* out) const { *out << "is not " << subject(); }

 private:
  std::string subject() const {
    return "a right " + problem_->op + " under the contract " + contract_.name;
  }

  std::shared_ptr<const Case> problem_;
  Contract contract_;
};

// Matches the first output as a Tensor, or all outputs as Tensors. `contract` is a name or a file.
inline ConformanceMatcher ConformsTo(Case problem, const std::string& contract = "default") {
  return {std::move(problem), load_contract(contract)};
}

// After the tests of some generated cases, names the designs whose every test was skipped, and
// fails if no element was judged. It says nothing where a filter has left some of them out.
class GeneratedCoverage : public ::testing::Environment {
 public:
  explicit GeneratedCoverage(const std::vector<Recipe>& recipes) {
    for (const Recipe& recipe : recipes)
      cases_[recipe.id] = {
          recipe.op + " " + std::string(name_of(recipe.dtype)) + " " + recipe.design,
          recipe.traits.empty};
  }

  void TearDown() override {
    std::set<std::string> seen;
    std::map<std::string, bool> tested;
    bool judged = false;
    const ::testing::UnitTest& program = *::testing::UnitTest::GetInstance();
    for (int i = 0; i < program.total_test_suite_count(); ++i)
      for (int j = 0; j < program.GetTestSuite(i)->total_test_count(); ++j) {
        const ::testing::TestInfo& test = *program.GetTestSuite(i)->GetTestInfo(j);
        const auto found = cases_.find(test.value_param() != nullptr ? test.value_param() : "");
        if (found == cases_.end() || !test.should_run()) continue;
        const auto& [design, is_empty] = found->second;
        seen.insert(found->first);
        tested[design] = tested[design] || !test.result()->Skipped();
        judged = judged || (!test.result()->Skipped() && !is_empty);
      }
    if (seen.size() < cases_.size()) return;
    for (const auto& [design, was_tested] : tested)
      if (!was_tested) std::cout << "lastbit: untested design: " << design << "\n";
    if (!judged && cases_.size() > 1)
      ADD_FAILURE() << "lastbit: no element of a generated case was judged";
  }

 private:
  std::map<std::string, std::pair<std::string, bool>>
      cases_;  // its design, and whether it is empty
};

// The generated cases, for INSTANTIATE_TEST_SUITE_P on a TestWithParam<Recipe>. The selection's
// `sizes` and `without` fit them to the kernel.
inline auto GeneratedCases(const Selection& selection) {
  const std::vector<Recipe> recipes = select_recipes(selection);
  ::testing::AddGlobalTestEnvironment(new GeneratedCoverage(recipes));
  return ::testing::ValuesIn(recipes);
}

// Names each of those tests after its case.
inline std::string CaseName(const ::testing::TestParamInfo<Recipe>& test) {
  std::string name = test.param.id;
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return name;
}
// NOLINTEND(readability-identifier-naming)

// Copies a contiguous, row-major array from host memory.
inline Tensor copy_tensor(DType dtype, Shape shape, const void* data) {
  Tensor tensor(dtype, std::move(shape));
  std::copy_n(static_cast<const std::byte*>(data), tensor.bytes().size(), tensor.bytes().begin());
  return tensor;
}

}  // namespace lastbit
