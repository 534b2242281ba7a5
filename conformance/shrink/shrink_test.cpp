#include "conformance/shrink/shrink.hpp"

#include <gtest/gtest.h>

#include "conformance/generate/suite.hpp"
#include "conformance/release/test_backend.hpp"
#include "conformance/shrink/dimensions.hpp"

namespace lastbit {
namespace {

Case gemm(Index size, Index k) {
  const auto small = [](Index flat) { return static_cast<double>(flat % 5 + 1); };
  Case problem = {.id = "gemm",
                  .op = "fp8_gemm",
                  .inputs = {{"a", tabulate(DType::e4m3, {size, k}, small)},
                             {"b", tabulate(DType::e4m3, {size, k}, small)},
                             {"a_scale", tabulate(DType::f32, {size}, small)},
                             {"b_scale", tabulate(DType::f32, {1}, small)},
                             {"bias", tabulate(DType::f32, {size}, small)}}};
  complete(problem);
  return problem;
}

Case shrunk(const Case& problem, const Fault& fault) {
  const Backend backend = test_backend(problem.op, fault);
  const Candidate candidate = candidates_of(backend, {}, std::nullopt)[0];
  const std::unique_ptr<Session> session = backend.connect();
  const Trial::Options options = {.repeat = false, .suggest_contracts = false};
  const Result failure = Trial(problem, options).run(candidate, *session);
  Case small = shrink(problem, failure, candidate, *session, options).value().problem;
  EXPECT_EQ(Trial(small, options).run(candidate, *session).leading_finding().kind,
            failure.leading_finding().kind);
  return small;
}

TEST(Shrink, OneWrongElementOfALargeGemmComesDownToFourNumbers) {
  Case problem = gemm(1024, 32);
  problem.inputs["a"].set(700 * 32 + 9, 448);
  problem.inputs["b"].set(300 * 32 + 9, -448);
  const Case small = shrunk(problem, [](const Case& given, const TrueTensor&, Tensor& y) {
    const Index k = given.input("a").extent(1);
    const std::vector<double> a = given.input("a").values();
    const std::vector<double> b = given.input("b").values();
    const Index i = std::ranges::find(a, 448) - a.begin();
    const Index j = std::ranges::find(b, -448) - b.begin();
    if (i < std::ssize(a) && j < std::ssize(b) && i % k == j % k)
      y.set(i / k * y.extent(1) + j / k, 0);
  });
  EXPECT_EQ(small.inputs, Tensors({{"a", {DType::e4m3, {1, 1}, {448}}},
                                   {"b", {DType::e4m3, {1, 1}, {-448}}},
                                   {"a_scale", {DType::f32, {1}, {1}}},
                                   {"b_scale", {DType::f32, {1}, {1}}}}));
}

TEST(Shrink, AFaultThatNeedsItsSizeKeepsJustThatAndItsKind) {
  const Case small = shrunk(gemm(100, 48), [](const Case&, const TrueTensor&, Tensor& y) {
    // A second fault waits on the way down, and must not be taken for the first.
    const bool large = y.extent(0) > 70 && y.extent(1) > 33;
    y.set(large ? 70 * y.extent(1) + 33 : 0, large ? NAN : -1);
  });
  EXPECT_EQ(small.input("a").shape(), Shape({71, 1}));
  EXPECT_EQ(small.input("b").shape(), Shape({34, 1}));
}

TEST(Shrink, InputsThatNeedEachOtherGoTogether) {
  const auto ones = [](const Shape& shape) {
    return tabulate(DType::f32, shape, [](Index) { return 1.0; });
  };
  Case problem = {.id = "rope",
                  .op = "rope",
                  .inputs = {{"x", ones({1, 1, 8})},
                             {"positions", Tensor(DType::i32, {1})},
                             {"cos", ones({9, 4})},
                             {"sin", ones({9, 4})}}};
  complete(problem);
  const Case small = shrunk(problem, [](const Case&, const TrueTensor&, Tensor& y) {
    if (y.size() > 0) y.set(0, NAN);
  });
  EXPECT_EQ(small.inputs.size(), 2U);
  EXPECT_EQ(small.input("x").shape(), Shape({1, 1, 2}));
}

TEST(Shrink, CuttingAnyDimensionLeavesAValidCase) {
  const std::vector<Recipe> recipes = select_recipes({.dtypes = {DType::f16, DType::e4m3}});
  for (std::size_t i = 0; i < recipes.size(); i += 3) {
    const Case problem = recipes[i].build(1);
    for (const Dimension& dimension : dimensions_of(problem)) {
      // FP4, the gated pairs and RoPE need even lengths. The shrinker drops the cuts that they
      // refuse.
      const Index step = operation_named(problem.op).legalise != nullptr ? 2 : 1;
      const Index gone = dimension.extent / 2 / step * step;
      if (gone == 0 || (problem.op == "rope" && dimension.axes[0].axis == 2)) continue;
      // Squares can only go whole.
      if (problem.op == "jagged_square_mul" && dimension.axes[0].tensor != "lengths") continue;
      Case smaller = without(problem, dimension, 0, gone);
      EXPECT_NO_THROW(complete(smaller)) << problem.id;
      EXPECT_NE(smaller.inputs, problem.inputs) << problem.id;
    }
  }
}

}  // namespace
}  // namespace lastbit
