#include "reference/core/format.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/exact/interval.hpp"
#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

// MPFR's own emulation of the format: its precision, its least exponent and subnormals.
double round_by_mpfr(Wide value, const Format& format) {
  BigFloat x(format.fraction_bits + 1);
  int direction = mpfr_set_ld(x.get(), value, MPFR_RNDN);
  const mpfr_exp_t least = mpfr_get_emin();
  mpfr_set_emin(format.min_exponent - format.fraction_bits + 1);
  direction = mpfr_check_range(x.get(), direction, MPFR_RNDN);
  mpfr_subnormalize(x.get(), direction, MPFR_RNDN);
  mpfr_set_emin(least);
  const double rounded = mpfr_get_d(x.get(), MPFR_RNDN);
  if (std::abs(rounded) > format.max)
    return std::copysign(format.has_infinity() ? inf : nan, rounded);
  return rounded == 0 && format.specials == Specials::single_nan ? 0 : rounded;
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

class NarrowFormat : public ::testing::TestWithParam<DType> {
 protected:
  const Format& format = format_of(GetParam());
  const std::uint64_t sign_bit = std::uint64_t{1} << (format.bits() - 1);

  // What the exponent and fraction fields say, taking no pattern as special.
  double from_fields(std::uint64_t magnitude) const {
    const auto exponent = static_cast<int>(magnitude >> format.fraction_bits);
    const std::uint64_t one = std::uint64_t{1} << format.fraction_bits;
    BigFloat x(53);
    mpfr_set_ui_2exp(x.get(), magnitude % one + (exponent == 0 ? 0 : one),
                     std::max(exponent, 1) - 1 + format.min_exponent - format.fraction_bits,
                     MPFR_RNDN);
    return mpfr_get_d(x.get(), MPFR_RNDN);
  }
};

TEST_P(NarrowFormat, EveryPatternDecodesAndEncodes) {
  for (std::uint64_t pattern = 0; pattern < 2 * sign_bit; ++pattern) {
    const double magnitude = from_fields(pattern % sign_bit);
    double expected = magnitude <= format.max ? magnitude : nan;
    if (format.has_infinity() && magnitude == format.max + format.ulp(format.max)) expected = inf;
    if (format.specials == Specials::single_nan && pattern == sign_bit) expected = nan;
    if (pattern >= sign_bit) expected = -expected;
    ASSERT_PRED2(same, format.decode(pattern), expected) << pattern;
    if (std::isnan(expected))
      ASSERT_TRUE(std::isnan(format.decode(format.encode(expected))));
    else
      ASSERT_EQ(format.encode(expected), pattern);
  }
}

TEST_P(NarrowFormat, EveryMidpointAndItsNeighboursRoundAsMpfrDoes) {
  for (std::uint64_t pattern = 0; from_fields(pattern) <= format.max && pattern < sign_bit;
       ++pattern) {
    const double midpoint = (from_fields(pattern) + from_fields(pattern + 1)) / 2;
    for (const double sign : {1, -1}) {
      for (const double x : {from_fields(pattern), std::nextafter(midpoint, 0), midpoint,
                             std::nextafter(midpoint, inf)})
        ASSERT_PRED2(same, format.round(sign * x), round_by_mpfr(sign * x, format)) << x;
      // These would look like ties if they went through a double.
      for (const Wide x :
           {std::nextafter(Wide{midpoint}, 0.0L), std::nextafter(Wide{midpoint}, Wide{inf})})
        ASSERT_PRED2(same, format.round(sign * x), round_by_mpfr(sign * x, format)) << x;
    }
  }
}

TEST_P(NarrowFormat, SpacingDistanceAndStepsFollowThePatterns) {
  for (std::uint64_t pattern = 0; from_fields(pattern) < format.max; ++pattern) {
    const double value = from_fields(pattern);
    const double next = from_fields(pattern + 1);
    ASSERT_EQ(format.ulp(-value), next - value);
    ASSERT_EQ(format.ulp(std::nextafter(Wide{next}, 0.0L)), next - value);
    ASSERT_EQ(format.step(value, 1), next);
    ASSERT_EQ(format.step(-next, 1), -value);
    ASSERT_EQ(format.ulp_distance(next, -value), 2 * pattern + 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, NarrowFormat,
                         ::testing::Values(DType::f16, DType::bf16, DType::e4m3, DType::e5m2,
                                           DType::e4m3fnuz, DType::e5m2fnuz),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST(Format, WideFormatsRoundAsMpfrDoes) {
  Random random(1);
  for (const DType dtype : {DType::f64, DType::f32}) {
    const Format& format = format_of(dtype);
    std::vector<double> values = random.patterns(dtype, {5000}).values();
    values.insert(values.end(), {0, format.min_subnormal(), format.min_normal(), format.max});
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      ASSERT_EQ(format.decode(format.encode(value)), value);
      const Wide midpoint = value + Wide{format.ulp(value)} / 2;
      for (const Wide x :
           {std::nextafter(midpoint, Wide{-inf}), midpoint, std::nextafter(midpoint, Wide{inf})})
        ASSERT_PRED2(same, format.round(x), round_by_mpfr(x, format)) << x;
    }
  }
  EXPECT_EQ(format_of(DType::f32).encode(0.1), std::bit_cast<std::uint32_t>(0.1F));
}

TEST(Format, Fp8LandmarksMatchThePublishedLayouts) {
  EXPECT_EQ(format_of(DType::e4m3).decode(0x7e), 448);
  EXPECT_EQ(format_of(DType::e5m2).decode(0x7b), 57344);
  EXPECT_EQ(format_of(DType::e4m3fnuz).decode(0x7f), 240);
  EXPECT_EQ(format_of(DType::e5m2fnuz).decode(0x7f), 57344);
  EXPECT_EQ(format_of(DType::e4m3).decode(1), 0x1p-9);
  EXPECT_EQ(format_of(DType::e5m2).decode(1), 0x1p-16);
  EXPECT_EQ(format_of(DType::e4m3fnuz).decode(1), 0x1p-10);
  EXPECT_EQ(format_of(DType::e5m2fnuz).decode(1), 0x1p-17);
  EXPECT_EQ(format_of(DType::e4m3).round(464.0), 448);
  EXPECT_TRUE(std::isnan(format_of(DType::e4m3).round(465.0)));
}

TEST(Format, SaturationAndStepsStopAtTheLargestValue) {
  for (const Format& format : formats) {
    EXPECT_EQ(format.saturate(-inf), -format.max);
    EXPECT_EQ(format.saturate(1.5), 1.5);
    EXPECT_TRUE(std::isnan(format.saturate(nan)));
    EXPECT_EQ(format.step(1, INT64_MAX), format.max);
    EXPECT_EQ(format.step(-1, INT64_MIN), -format.max);
    EXPECT_EQ(format.ulp_distance(-0.0, 0.0), 0U);
    EXPECT_EQ(format.ulp(4 * Wide{format.max}), 4 * Wide{format.ulp(format.max)});
  }
  EXPECT_EQ(format_of(DType::f64).ulp_distance(-inf, inf), 0xffe0'0000'0000'0000U);
}

TEST(Tensor, DecodesEveryNarrowPatternInBulk) {
  for (std::size_t type = 0; type < dtype_names.size(); ++type) {
    const auto dtype = static_cast<DType>(type);
    if (!is_float(dtype) || size_of(dtype) > 2) continue;
    Tensor tensor(dtype, {Index{1} << traits_of(dtype).bits});
    for (Index i = 0; i < tensor.size(); ++i) tensor.set_bits(i, i);
    const std::vector<double> values = tensor.values();
    for (Index i = 0; i < tensor.size(); ++i) ASSERT_PRED2(same, values[i], tensor.at(i));
  }
}

TEST(Tensor, StoresEachTypeAndDecodesInBulk) {
  Random random(2);
  for (std::size_t type = 0; type < dtype_names.size(); ++type) {
    const auto dtype = static_cast<DType>(type);
    EXPECT_EQ(dtype_named(name_of(dtype)), dtype);
    const Tensor tensor = random.patterns(dtype, {3, 50});
    std::vector<double> tail(100);
    tensor.read(50, tail);
    for (Index i = 0; i < 100; ++i) ASSERT_PRED2(same, tail[i], tensor.at(50 + i));
    // It has neither a sign nor a zero.
    if (dtype == DType::e8m0) continue;
    const double least = is_float(dtype) || is_signed_integer(dtype) ? -3 : 1;
    EXPECT_EQ(vector_of(dtype, {least, 0}).values(), (std::vector{least, 0.0}));
  }
  EXPECT_EQ(vector_of(DType::f64, {257, 259}).converted(DType::bf16),
            vector_of(DType::bf16, {256, 260}));
}

TEST(Tensor, ShapesAreChecked) {
  EXPECT_EQ(Tensor(DType::f32, {}).size(), 1);
  EXPECT_EQ(unravel(17, {2, 3, 4}), (Shape{1, 1, 1}));
  EXPECT_EQ(rejection([] { element_count({2, -1}); }), "shape [2,-1] has a negative size");
  EXPECT_EQ(rejection([] { element_count({0, 1 << 30, 1 << 30}); }),
            "shape [0,1073741824,1073741824] is larger than 2^40 elements");
  EXPECT_EQ(rejection([] { const Tensor short_of_values(DType::f32, {3}, {1, 2}); }),
            "2 values do not fill shape [3]");
}

}  // namespace
}  // namespace lastbit::testing
