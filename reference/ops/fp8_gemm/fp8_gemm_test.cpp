#include "reference/ops/fp8_gemm/fp8_gemm.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "reference/ops/fp8_gemm/counts.hpp"
#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

// Owns the tensors of a problem.
struct Inputs {
  Tensor a;
  Tensor b;
  Tensor a_scale = vector_of(DType::f32, {1});
  Tensor b_scale = vector_of(DType::f32, {1});
  std::optional<Tensor> bias;
  std::optional<Tensor> rows;
  DType out_dtype = DType::f32;

  GemmProblem problem() const {
    const GemmKind kind = rows            ? GemmKind::grouped
                          : a.rank() == 3 ? GemmKind::batched
                                          : GemmKind::single;
    return {kind,     a, b, a_scale, b_scale, bias ? &*bias : nullptr, rows ? &*rows : nullptr,
            out_dtype};
  }
};

Tensor matrix(DType dtype, Index rows, const std::vector<double>& values) {
  return {dtype, {rows, std::ssize(values) / rows}, values};
}

void expect_y(const Inputs& inputs, const std::vector<double>& expected) {
  expect_values(fp8_gemm(inputs.problem()), expected);
  expect_values(fp8_gemm_by_definition(inputs.problem()), expected);
}

void expect_fast_path_matches(const Inputs& inputs) {
  expect_matches_everywhere([&] { return fp8_gemm(inputs.problem()); },
                            fp8_gemm_by_definition(inputs.problem()));
}

Tensor finite_patterns(Random& random, DType dtype, Shape shape) {
  Tensor tensor = random.patterns(dtype, std::move(shape));
  for (Index i = 0; i < tensor.size(); ++i)
    if (!std::isfinite(tensor.at(i))) tensor.set(i, 0);
  return tensor;
}

TEST(Fp8Gemm, ScalesMultiplyTheSumAndTheBiasComesLast) {
  expect_y({.a = matrix(DType::e4m3, 2, {1, 2, 3, 4}),
            .b = matrix(DType::e5m2fnuz, 2, {1, 1, 0, -2}),
            .a_scale = vector_of(DType::f32, {2, 3}),
            .b_scale = vector_of(DType::f32, {5}),
            .bias = vector_of(DType::bf16, {1, 0.5})},
           {31, -39.5, 106, -119.5});
}

TEST(Fp8Gemm, NoTermsLeaveTheBias) {
  Inputs inputs{Tensor(DType::e4m3, {1, 0}), Tensor(DType::e4m3, {2, 0})};
  expect_y(inputs, {0, 0});
  inputs.bias = vector_of(DType::f64, {3, 0.1});
  expect_y(inputs, {3, 0.1F});
  inputs.a = Tensor(DType::e4m3, {0, 0});
  expect_y(inputs, {});
}

TEST(Fp8Gemm, RoundsOnce) {
  // 257 is a tie in bf16, which a bias far below double's last place must break.
  Inputs inputs{matrix(DType::e4m3, 1, {16, 1}), matrix(DType::e4m3, 3, {16, 1, 16, 1, 16, 3})};
  inputs.out_dtype = DType::bf16;
  inputs.bias = vector_of(DType::f64, {0, 1e-300, -1e-300});
  expect_y(inputs, {256, 258, 258});
  const TrueTensor y = fp8_gemm(inputs.problem());
  EXPECT_EQ(y.offset[0], 0.5);
  EXPECT_EQ(y.radius[0], 0);
}

TEST(Fp8Gemm, CancellationLosesNothing) {
  expect_y({matrix(DType::e5m2, 1, {57344, 0x1p-16, 57344}),
            matrix(DType::e5m2, 1, {57344, 0x1p-16, -57344})},
           {0x1p-32});
  // A sum this long needs more than 53 bits even in e4m3.
  const Index depth = Index{1} << 19;
  Inputs inputs{generate(DType::e4m3, {1, depth}, [] { return 448; })};
  inputs.a.set(0, 0x1p-9);
  inputs.b = inputs.a;
  inputs.bias = vector_of(DType::f64, {-448.0 * 448 * (depth - 1)});
  expect_y(inputs, {0x1p-18});
}

TEST(Fp8Gemm, OverflowIsInfiniteAndKeepsItsValue) {
  Inputs inputs{matrix(DType::e4m3, 1, {448}), matrix(DType::e4m3, 2, {448, -448})};
  inputs.out_dtype = DType::f16;
  expect_y(inputs, {inf, -inf});
  EXPECT_EQ(fp8_gemm(inputs.problem()).value(1), -448 * 448);
}

TEST(Fp8Gemm, NonFiniteOperandsReachOnlyTheirElements) {
  expect_y({matrix(DType::e5m2, 3, {inf, 0.25, inf, -inf, 2, 0.25}),
            matrix(DType::e5m2, 4, {2, 0.5, 0, 1, nan, 1, -0.5, 4})},
           {inf, nan, nan, -inf, nan, nan, nan, -inf, 4.125, 0.25, nan, 0});
  Inputs inputs{matrix(DType::e4m3, 1, {1}), matrix(DType::e4m3, 3, {0, -2, 2})};
  inputs.a_scale = vector_of(DType::f32, {inf});
  inputs.bias = vector_of(DType::f32, {0, 0, -inf});
  expect_y(inputs, {nan, -inf, nan});
}

TEST(Fp8Gemm, PaddingRowsAreZeroWhateverTheyHold) {
  for (const DType counts : {DType::i32, DType::i64})
    expect_y({.a = Tensor(DType::e4m3, {3, 2, 1}, {2, nan, nan, nan, 3, 4}),
              .b = Tensor(DType::e4m3, {3, 1, 1}, {5, nan, 2}),
              .a_scale = Tensor(DType::f32, {3, 2}, {1, nan, nan, nan, 1, 2}),
              .b_scale = Tensor(DType::f32, {3, 1}, {1, nan, 1}),
              .bias = Tensor(DType::f32, {3, 1}, {1, nan, 1}),
              .rows = vector_of(counts, {1, 0, 2})},
             {11, 0, 0, 0, 7, 17});
}

TEST(Fp8Gemm, FastPathMatchesForEveryPairOfFormats) {
  Random random(1);
  for (const DType a_type : fp8_dtypes)
    for (const DType b_type : fp8_dtypes)
      for (const DType out : {DType::bf16, DType::f16, DType::f32}) {
        const Index m = 1 + random.below(14);
        const Index n = 1 + random.below(40);
        const Index k = random.below(2) == 0 ? 1 + random.below(4) : 250 + random.below(20);
        const int range = random.below(2) == 0 ? 10 : 120;
        const auto scale = [&] { return random.sign() * random.log_uniform(-range, range / 2); };
        Inputs inputs{.a = k < 9 ? random.patterns(a_type, {2, m, k})
                                 : finite_patterns(random, a_type, {2, m, k}),
                      .b = finite_patterns(random, b_type, {2, n, k}),
                      .a_scale = generate(DType::f32, {2, m}, scale),
                      .b_scale = generate(DType::f32, {2, n}, scale),
                      .out_dtype = out};
        if (random.below(2) == 0)
          inputs.bias = random.patterns(formats[random.below(8)].dtype, {2, n});
        if (random.below(2) == 0)
          inputs.rows = vector_of(DType::i32, {std::floor(m / 2.0), m + 0.0});
        expect_fast_path_matches(inputs);
      }
}

TEST(Fp8Gemm, FastPathMatchesAcrossTiles) {
  Random random(2);
  expect_fast_path_matches(
      {random.patterns(DType::e5m2, {1030, 3}), random.patterns(DType::e4m3, {2, 3})});
  expect_fast_path_matches(
      {random.patterns(DType::e4m3, {2, 3}), random.patterns(DType::e4m3, {1030, 3})});
}

// As a model's operands are: they use the format's range, and few are tiny.
Tensor well_scaled(Random& random, DType dtype, Shape shape) {
  return generate(dtype, std::move(shape), [&] {
    return random.sign() *
           (random.below(150) == 0 ? random.log_uniform(-12, -2) : random.uniform(1, 200));
  });
}

std::optional<Counts> counts_of(const Tensor& operand) {
  const PatternTable<Index> census = census_of(patterns_of(operand));
  PatternTable<double> values = {};
  for (int pattern = 0; pattern < 256; ++pattern)
    if (census[pattern] > 0) values[pattern] = operand.format().decode(pattern);
  return Counts::of(patterns_of(operand), values, census);
}

TEST(Fp8Gemm, CountsGiveExactSums) {
  Random random(4);
  // The constant operands, of every size in a binade, bring a run's sum closest to 2^31.
  for (const double constant : {0., 256., 288., 320., 352., 384., 416., -448.}) {
    const Index k = 1024 + random.below(4);
    const auto operand = [&](Index rows) {
      return constant == 0 ? well_scaled(random, DType::e4m3, {rows, k})
                           : generate(DType::e4m3, {rows, k}, [&] { return constant; });
    };
    const Tensor a = operand(15);
    const Tensor b = operand(77);
    std::vector<double> expected(13 * 74);
    for (Index i = 0; i < std::ssize(expected); ++i)
      for (Index term = 0; term < k; ++term)
        expected[i] += a.at((2 + i / 74) * k + term) * b.at((3 + i % 74) * k + term);
    on_each_instruction_set([&] {
      const std::optional<Counts> left = counts_of(a);
      const std::optional<Counts> right = counts_of(b);
      ASSERT_EQ(left && right, has_fast_shorts());
      if (!left || !right) return;
      std::vector<double> sums(expected.size());
      Counts::multiply(*left, 2, *right, 3, {sums.data(), 13, 74});
      EXPECT_EQ(sums, expected) << constant;
    });
  }
  EXPECT_FALSE(counts_of(finite_patterns(random, DType::e4m3, {8, 512})));
}

TEST(Fp8Gemm, FastPathMatchesWhereItMultipliesCounts) {
  Random random(5);
  for (const DType a_type : fp8_dtypes) {
    Inputs inputs{.a = well_scaled(random, a_type, {2, 128, 515}),
                  .b = well_scaled(random, fp8_dtypes[random.below(4)], {2, 129, 515}),
                  .a_scale = random.uniform(DType::f32, {2, 128}, 0.1, 1),
                  .b_scale = random.uniform(DType::f32, {2, 1}, 0.1, 1),
                  .rows = vector_of(DType::i32, {1, 3})};
    expect_fast_path_matches(inputs);
    inputs.a.set(7, nan);
    expect_fast_path_matches(inputs);
  }
}

TEST(Fp8Gemm, FastPathMatchesBesideRoundingBoundaries) {
  // Each bias moves its element to within about 2^-53 of a midpoint, or of zero.
  Random random(3);
  for (const DType out : {DType::bf16, DType::f16, DType::f32}) {
    Inputs inputs{.a = finite_patterns(random, DType::e5m2, {1, 9}),
                  .b = finite_patterns(random, DType::e4m3, {300, 9}),
                  .a_scale = vector_of(DType::f32, {1e-4}),
                  .b_scale = random.uniform(DType::f32, {300}, 0.1, 1),
                  .out_dtype = out};
    const TrueTensor y = fp8_gemm_by_definition(inputs.problem());
    inputs.bias = Tensor(DType::f64, {300});
    for (Index j = 0; j < 300; ++j) {
      const double rounded = y.rounded.at(j);
      const double target = j % 3 == 0 ? 0 : rounded + format_of(out).ulp(rounded) / 2;
      inputs.bias->set(j, static_cast<double>(target - y.value(j)));
    }
    expect_fast_path_matches(inputs);
  }
}

TEST(Fp8Gemm, BadInputIsNamed) {
  const auto after = [](const std::function<void(Inputs&)>& spoil) {
    Inputs inputs{Tensor(DType::e4m3, {2, 3, 5}), Tensor(DType::e4m3, {2, 4, 5}),
                  Tensor(DType::f32, {2, 3}), Tensor(DType::f32, {2, 1})};
    spoil(inputs);
    return rejection([&] { fp8_gemm(inputs.problem()); });
  };
  EXPECT_EQ(after([](Inputs& in) { in.b = in.b.converted(DType::f16); }),
            "tensor 'b' must have an FP8 format, not f16");
  EXPECT_EQ(after([](Inputs& in) { in.b = Tensor(DType::e4m3, {4, 5}); }),
            "tensor 'b' must have rank 3, as [B,N,K], but has shape [4,5]");
  EXPECT_EQ(after([](Inputs& in) { in.b = Tensor(DType::e4m3, {2, 4, 6}); }),
            "tensors 'a' [2,3,5] and 'b' [2,4,6] disagree on K");
  EXPECT_EQ(after([](Inputs& in) { in.a_scale = Tensor(DType::f32, {3}); }),
            "tensor 'a_scale' must have shape [2,3] or [2,1], not [3]");
  EXPECT_EQ(after([](Inputs& in) { in.b_scale = Tensor(DType::f64, {2, 4}); }),
            "tensor 'b_scale' must be f32, not f64");
  EXPECT_EQ(after([](Inputs& in) { in.bias = Tensor(DType::f32, {4}); }),
            "tensor 'bias' must have shape [2,4], not [4]");
  EXPECT_EQ(after([](Inputs& in) { in.rows = vector_of(DType::i64, {0, 0x1p32 + 1}); }),
            "rows[1] is 4294967297, outside [0, 3]");
  EXPECT_EQ(after([](Inputs& in) { in.rows = Tensor(DType::u8, {2}); }),
            "tensor 'rows' must be i32 or i64, not u8");
  EXPECT_EQ(after([](Inputs& in) { in.out_dtype = DType::f64; }),
            "out_dtype must be bf16, f16 or f32, not f64");
}

}  // namespace
}  // namespace lastbit::testing
