// lastbit's matchers in a GoogleTest program of your own.
#include <cmath>
#include <lastbit/matchers.hpp>

namespace {

using lastbit::ConformsTo;
using lastbit::DType;
using lastbit::Tensor;
using testing::HasSubstr;

// The code under test, for positive arguments. It computes in T.
template <class T>
Tensor beta(const lastbit::Case& problem) {
  std::vector<float> y;
  for (lastbit::Index i = 0; i < problem.input("a").size(); ++i) {
    const auto a = static_cast<T>(problem.input("a").at(i));
    const auto b = static_cast<T>(problem.input("b").at(i));
    y.push_back(static_cast<float>(std::exp(std::lgamma(a) + std::lgamma(b) - std::lgamma(a + b))));
  }
  return lastbit::copy_tensor(DType::f32, problem.input("a").shape(), y.data());
}

lastbit::Case large_arguments() {
  return {.op = "beta",
          .inputs = {{"a", Tensor(DType::f32, {2}, {3000, 0.5})},
                     {"b", Tensor(DType::f32, {2}, {2.5, 7000})}}};
}

template <class Outputs>
std::string why_not(const Outputs& outputs) {
  testing::StringMatchResultListener why;
  EXPECT_FALSE(testing::ExplainMatchResult(ConformsTo(large_arguments()), outputs, &why));
  return why.str();
}

TEST(Beta, IsRightWhenComputedInDouble) {
  EXPECT_THAT(beta<double>(large_arguments()), ConformsTo(large_arguments()));
}

TEST(Beta, IsWrongWhenComputedInFloat) {
  EXPECT_THAT(why_not(beta<float>(large_arguments())), HasSubstr("accuracy"));
}

TEST(Beta, NeedsItsOutput) {
  EXPECT_THAT(why_not(lastbit::Tensors()), HasSubstr("cannot be judged"));
}

class Generated : public testing::TestWithParam<lastbit::Recipe> {};

TEST_P(Generated, Conforms) {
  const lastbit::Case problem = GetParam().build(1);
  const auto is_moderate = [](double value) { return value >= 0x1p-10 && value <= 0x1p10; };
  for (const auto& [name, tensor] : problem.inputs)
    if (!std::ranges::all_of(tensor.values(), is_moderate))
      GTEST_SKIP() << "moderate, positive arguments only";
  EXPECT_THAT(beta<double>(problem), ConformsTo(problem));
}

// The cases of `lastbit qualify`, built at the sizes that the code takes. The designs whose cases
// are all skipped are listed at the end.
INSTANTIATE_TEST_SUITE_P(
    Beta, Generated,
    lastbit::GeneratedCases({.ops = {"beta"}, .dtypes = {DType::f32}, .sizes = {"n=4n,..100000"}}),
    lastbit::CaseName);

}  // namespace
