#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "reference/core/dtype.hpp"

namespace lastbit {

// Holds any f64 with 11 bits to spare, and values far outside its range.
using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64);

enum class Specials : std::uint8_t {
  ieee,          // the top exponent holds infinities and NaNs
  nan_only,      // no infinity; all ones is NaN
  single_nan,    // no infinity and no -0, whose pattern is the one NaN
  none,          // every pattern is finite
  exponent_only  // no sign and no zero; all ones is NaN
};

// A floating-point format's layout, and conversion to and from it.
struct Format {
  DType dtype;
  int fraction_bits;
  int min_exponent;  // of the smallest normal number
  double max;
  Specials specials;

  constexpr int bits() const { return traits_of(dtype).bits; }
  constexpr bool has_infinity() const { return specials == Specials::ieee; }
  constexpr bool has_nan() const { return specials != Specials::none; }
  double unit_roundoff() const;
  double min_normal() const;
  double min_subnormal() const;
  // Whether every value of `other` is a value of this format.
  bool holds(const Format& other) const;

  double decode(std::uint64_t pattern) const;
  // The pattern of round(value). A format with no NaN stores one as zero.
  std::uint64_t encode(double value) const;

  // To nearest, ties to even. Overflow gives infinity, or else NaN, or else the largest value.
  double round(double value) const;
  double round(Wide value) const;
  // As round, but overflow gives the largest finite value of that sign.
  double saturate(double value) const;

  // The spacing of the format at a finite `value`, continued past its largest number.
  double ulp(double value) const;
  Wide ulp(Wide value) const;
  // How many steps lie between two values of the format, neither NaN. The zeros are one value.
  std::uint64_t ulp_distance(double a, double b) const;
  // The value `steps` places above a value of the format, stopping at the largest finite ones.
  double step(double value, std::int64_t steps) const;
};

// The formats that may stand alone.
inline constexpr std::array<Format, 8> formats = {{
    {DType::f64, 52, -1022, 0x1.fffffffffffffp1023, Specials::ieee},
    {DType::f32, 23, -126, 0x1.fffffep127, Specials::ieee},
    {DType::f16, 10, -14, 65504, Specials::ieee},
    {DType::bf16, 7, -126, 0x1.fep127, Specials::ieee},
    {DType::e4m3, 3, -6, 448, Specials::nan_only},
    {DType::e5m2, 2, -14, 57344, Specials::ieee},
    {DType::e4m3fnuz, 3, -7, 240, Specials::single_nan},
    {DType::e5m2fnuz, 2, -15, 57344, Specials::single_nan},
}};

// The elements and the scales of block-scaled tensors.
inline constexpr std::array<Format, 2> microscaling_formats = {{
    {DType::e2m1, 1, 0, 6, Specials::none},
    {DType::e8m0, 0, -127, 0x1p127, Specials::exponent_only},
}};

// Throws std::out_of_range unless is_float(type).
constexpr const Format& format_of(DType type) {
  const auto position = static_cast<std::size_t>(type);
  constexpr auto first_microscaling = static_cast<std::size_t>(DType::e2m1);
  return position < first_microscaling ? formats.at(position)
                                       : microscaling_formats.at(position - first_microscaling);
}

}  // namespace lastbit
