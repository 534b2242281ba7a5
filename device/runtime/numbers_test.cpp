#include "device/runtime/numbers.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace lastbit::device {
namespace {

// The textbook value of a sign-free pattern, whatever the format reserves it for.
double by_definition(uint32_t magnitude, int fraction_bits, int bias) {
  const auto exponent = static_cast<int>(magnitude >> fraction_bits);
  const uint32_t one = 1U << fraction_bits;
  return std::ldexp(magnitude % one + (exponent > 0 ? one : 0),
                    std::max(exponent, 1) - bias - fraction_bits);
}

TEST(Numbers, EveryFp8PatternDecodesByItsDefinition) {
  struct Layout {
    Format format;
    int fraction_bits, bias;
    double max;
    int nans;
  };
  for (const Layout& layout :
       {Layout{Format::e4m3, 3, 7, 448, 2}, Layout{Format::e5m2, 2, 15, 57344, 6},
        Layout{Format::e4m3fnuz, 3, 8, 240, 1}, Layout{Format::e5m2fnuz, 2, 16, 57344, 1}}) {
    int nans = 0;
    for (uint32_t bits = 0; bits < 256; ++bits) {
      const double size = by_definition(bits % 128, layout.fraction_bits, layout.bias);
      const float got = decode_fp8(bits, layout.format);
      if (std::isnan(got)) {
        ++nans;
        EXPECT_TRUE(size > layout.max || bits == 0x80) << bits;
      } else {
        EXPECT_EQ(got, (bits < 128 ? 1 : -1) * (size > layout.max ? INFINITY : size)) << bits;
      }
    }
    EXPECT_EQ(nans, layout.nans);
  }
}

TEST(Numbers, NarrowFormatsRoundToEvenAtEveryMidpointAndSaturate) {
  for (const auto& [format, max] :
       {std::pair(Format::e4m3, 448), std::pair(Format::e5m2, 57344),
        std::pair(Format::e4m3fnuz, 240), std::pair(Format::e5m2fnuz, 57344),
        std::pair(Format::e2m1, 6)}) {
    const NarrowLayout layout = layout_of(format);
    const auto value = [&](uint32_t bits) {
      return static_cast<float>(by_definition(bits, layout.fraction_bits, layout.bias));
    };
    ASSERT_EQ(value(layout.largest), max);
    for (uint32_t bits = 0; bits < layout.largest; ++bits) {
      const float midpoint = (value(bits) + value(bits + 1)) / 2;
      ASSERT_EQ(encode_narrow(value(bits), format), bits);
      ASSERT_EQ(encode_narrow(midpoint, format), bits + bits % 2);
      ASSERT_EQ(encode_narrow(std::nextafter(midpoint, 0.0F), format), bits);
      ASSERT_EQ(encode_narrow(-std::nextafter(midpoint, INFINITY), format),
                (bits + 1) | layout.sign_bit);
    }
    EXPECT_EQ(encode_narrow(value(layout.largest + 1), format), layout.largest);
    EXPECT_EQ(encode_narrow(INFINITY, format), layout.largest);
    EXPECT_EQ(encode_narrow(-1e-40F, format), is_fnuz(format) ? 0 : layout.sign_bit);
  }
}

// One f64 step from a midpoint would round the wrong way if it were first rounded to f32.
TEST(Numbers, SixteenBitFormatsRoundOnceAtEveryMidpoint) {
  for (const Format format : {Format::f16, Format::bf16}) {
    const int fraction_bits = format == Format::f16 ? 10 : 7;
    const int bias = format == Format::f16 ? 15 : 127;
    for (uint32_t bits = 0; bits < infinity_bits(format); ++bits) {
      const double value = by_definition(bits, fraction_bits, bias);
      const double midpoint = (value + by_definition(bits + 1, fraction_bits, bias)) / 2;
      ASSERT_EQ(decode<double>(bits | 0x8000U, format), -value);
      ASSERT_EQ(encode_16(-value, format), bits | 0x8000U);
      ASSERT_EQ(encode_16(midpoint, format), bits + bits % 2);
      ASSERT_EQ(encode_16(std::nextafter(midpoint, 0), format), bits);
      ASSERT_EQ(encode_16(-std::nextafter(midpoint, INFINITY), format), (bits + 1) | 0x8000U);
    }
    EXPECT_EQ(encode_16(1e300, format), infinity_bits(format));
    EXPECT_EQ(encode_16(1e-300, format), 0);
    EXPECT_TRUE(std::isnan(decode<float>(encode_16(std::nan(""), format), format)));
  }
}

}  // namespace
}  // namespace lastbit::device
