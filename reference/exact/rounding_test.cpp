#include "reference/exact/rounding.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "reference/exact/truth_builder.hpp"
#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

Rational power_of_two(int exponent) {
  return Rational(std::ldexp(1.0, exponent / 2)) * std::ldexp(1.0, exponent - exponent / 2);
}

// Whether the element's enclosure holds `exact`, by TrueTensor's definition.
bool holds(const TrueValue& value, const Rational& exact, const Format& format) {
  const double anchor = std::clamp(value.rounded, -format.max, format.max);
  const Rational gap = (exact - anchor) / format.ulp(anchor) - value.offset;
  return gap * gap.sign() <= value.radius;
}

bool holds(const BigInterval& enclosure, const Rational& exact) {
  return mpfr_cmp_q(enclosure.low.get(), exact.gmp()) <= 0 &&
         mpfr_cmp_q(enclosure.high.get(), exact.gmp()) >= 0;
}

// Mostly ordinary values, with the ends of the range and of binades among them.
double finite_value(Random& random, const Format& format) {
  const double any = format.decode(random.patterns(format.dtype, {1}).bits(0));
  const double landmark =
      random.one_of({0, format.min_normal(), 1, format.step(1, -1), format.max});
  return std::isfinite(any) && random.below(4) != 0 ? std::abs(any) : landmark;
}

TEST(Rational, RoundsToIntegersAndSumsProductsExactly) {
  EXPECT_EQ(Rational(-2.5).floor(), -3);
  EXPECT_EQ(Rational(-2.5).ceil(), -2);
  EXPECT_EQ(Rational(2.5).nearest(), 2);
  EXPECT_EQ(Rational(3.5).nearest(), 4);
  EXPECT_EQ((Rational(8) / 3).nearest(), 3);
  const std::vector<double> a = {1e308, 5e-324, 3, -1e308};
  const std::vector<double> b = {1e308, 5e-324, 0, 1e308};
  EXPECT_TRUE(Rational::dot(a, b) == Rational(5e-324) * 5e-324);
  EXPECT_THROW(Rational{inf}, std::domain_error);
}

TEST(BigInterval, HoldsTheExactResult) {
  Random random(1);
  for (int round = 0; round < 500; ++round) {
    const Rational a = Rational(random.uniform(-9, 9)) / 7;
    const Rational b = Rational(random.uniform(0.1, 9)) / 3;
    const BigInterval x(a, 24);
    const BigInterval y(b, 24);
    EXPECT_TRUE(holds(x + y, a + b));
    EXPECT_TRUE(holds(x - y, a - b));
    EXPECT_TRUE(holds(x * y, a * b));
    EXPECT_TRUE(holds(x / y, a / b));
    EXPECT_TRUE(holds(log(exp(x)), a));
    EXPECT_TRUE(holds(exp(log1p(y)), b + 1));
    EXPECT_TRUE(holds(sqrt(y) * sqrt(y), b));
  }
  EXPECT_TRUE(holds(exp(log_gamma(BigFloat(53, 11), 24)), 3628800));
  EXPECT_EQ(exp(BigInterval(-1e300, 64)).high.sign(), 1);
}

TEST(Rounding, FractionsAtAndBesideMidpoints) {
  Random random(2);
  for (const Format& format : formats)
    for (int round = 0; round < 300; ++round) {
      const double below = finite_value(random, format);
      const double above = below == format.max ? inf : format.step(below, 1);
      const double even = format.encode(below) % 2 == 0 ? below : above;
      const Rational midpoint = Rational(format.ulp(below)) / 2 + below;
      const Rational nudge =
          power_of_two(-static_cast<int>(random.below(400))) * format.ulp(below) / 3;
      const double sign = random.sign();
      for (const auto& [exact, expected] :
           {std::pair(midpoint - nudge, below), {midpoint, even}, {midpoint + nudge, above}}) {
        const TrueValue value = round_exact(exact * sign, format);
        ASSERT_EQ(value.rounded, sign * expected);
        ASSERT_EQ(std::signbit(value.rounded), sign < 0);
        ASSERT_TRUE(holds(value, exact * sign, format));
        ASSERT_LE(value.radius, 0x1p-40);
      }
    }
}

TEST(Rounding, RefiningStopsAtThePrecisionLimit) {
  // Thirds keep the enclosure of this tie from ever closing.
  const Format& format = format_of(DType::bf16);
  mpfr_prec_t reached = 0;
  const Enclose tie = [&](mpfr_prec_t bits) {
    reached = bits;
    return BigInterval(Rational(257) / 3, bits) * BigInterval(3, bits);
  };
  TruthBuilder builder(DType::bf16, {3});
  builder.set(2, round_by_refining(format, tie));
  builder.set(0, std::nullopt);
  EXPECT_EQ(reached, precision_limit);
  EXPECT_EQ(std::move(builder).finish().undecided, (std::vector<Index>{0, 2}));
  const Compare above_257 = [](const Rational& boundary, mpfr_prec_t) {
    return boundary == 257 ? 1 : 0;
  };
  EXPECT_EQ(round_by_refining(format, tie, above_257)->rounded, 258);
}

TEST(Rounding, ValuesFarOutsideTheRange) {
  const auto exp_of = [](double x) {
    return *round_by_refining(format_of(DType::f16),
                              [x](mpfr_prec_t bits) { return exp(BigInterval(x, bits)); });
  };
  TruthBuilder builder(DType::f16, {3});
  builder.set(0, exp_of(-1e300));
  builder.set(1, -exp_of(1e300));
  builder.set(2, exp_of(20));
  const TrueTensor truth = std::move(builder).finish();
  expect_values(truth, {0, -inf, inf});
  EXPECT_FALSE(truth.is_exact(0));
  EXPECT_EQ(truth.value(1), -inf);
  EXPECT_NEAR(truth.value(2), 485165195.40979, 1e-4);
}

// A ball near a value or a midpoint of the format, whose error is about its distance from there.
Ball awkward_ball(Random& random, const Format& format) {
  const double value = finite_value(random, format);
  const int exponent = std::ilogb(format.ulp(value));
  const double units = std::ldexp(value, -exponent) * random.one_of({1, 1, 1, 4});
  const double gap = random.log_uniform(-40, -1);
  const double rest = random.one_of({0, 0.5, -0.25}) + random.sign() * gap;
  const double sign = random.sign();
  const double head = units + rest;
  return {sign * head, sign * (rest - (head - units)), gap * random.log_uniform(-4, 2), exponent};
}

void expect_holds_both_ends(const TrueValue& value, const Ball& ball, const Format& format) {
  for (const double error : {-ball.error, ball.error}) {
    const Rational end = (Rational(ball.head) + ball.tail + error) * power_of_two(ball.exponent);
    ASSERT_EQ(format.encode(value.rounded), format.encode(round_exact(end, format).rounded));
    ASSERT_TRUE(holds(value, end, format));
  }
}

TEST(Rounding, ABallIsDecidedOnlyIfBothEndsRoundAlike) {
  Random random(3);
  for (const Format& format : formats) {
    int decided = 0;
    for (int round = 0; round < 1000; ++round) {
      const Ball ball = awkward_ball(random, format);
      const std::optional<TrueValue> value = round_ball(ball, format);
      if (!value) continue;
      ++decided;
      expect_holds_both_ends(*value, ball, format);
    }
    EXPECT_GT(decided, 500);
  }
}

TEST(Rounding, ARunOfBallsObeysTheSameRule) {
  Random random(4);
  for (const Format& format : std::span(formats).subspan(1)) {
    std::vector<double> centres = {nan, inf, 1};
    std::vector<double> errors = {0, 0, nan};
    while (centres.size() < 403) {
      const Ball ball = awkward_ball(random, format);
      centres.push_back(std::ldexp(ball.head, ball.exponent));
      errors.push_back(random.below(8) == 0 ? 0 : std::ldexp(ball.error, ball.exponent));
    }
    on_each_instruction_set([&] {
      TruthBuilder builder(format.dtype, {403});
      std::vector<Index> open;
      builder.set_run(0, centres, errors, open);
      const TrueTensor truth = std::move(builder).finish();
      ASSERT_LT(open.size(), 250U);
      for (Index i = 0; i < 403; ++i)
        if (!std::ranges::binary_search(open, i))
          expect_holds_both_ends({truth.rounded.at(i), truth.offset[i], truth.radius[i]},
                                 {.head = centres[i], .error = errors[i]}, format);
    });
  }
}

}  // namespace
}  // namespace lastbit::testing
