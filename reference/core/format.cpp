#include "reference/core/format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lastbit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// For -1074 <= exponent <= 1023.
double power_of_two(int exponent) {
  return std::bit_cast<double>(exponent >= -1022 ? static_cast<std::uint64_t>(exponent + 1023) << 52
                                                 : std::uint64_t{1} << (exponent + 1074));
}

// max(floor(log2|value|), min_exponent)
int exponent_in(const Format& format, double value) {
  const int biased = static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7ff);
  return std::max(biased - 1023, format.min_exponent);
}

std::uint64_t sign_bit(const Format& format) { return std::uint64_t{1} << (format.bits() - 1); }

// The pattern of a finite value of the format, less its sign.
std::uint64_t magnitude_pattern(const Format& format, double value) {
  const auto binade = static_cast<std::uint64_t>(exponent_in(format, value) - format.min_exponent);
  return (binade << format.fraction_bits) +
         static_cast<std::uint64_t>(std::abs(value) / format.ulp(value));
}

std::uint64_t top_exponent_pattern(const Format& format) {
  return sign_bit(format) - (std::uint64_t{1} << format.fraction_bits);
}

// The signed place of a value in the format's order.
std::int64_t place_of(const Format& format, double value) {
  const auto place = static_cast<std::int64_t>(format.encode(std::abs(value)));
  return value < 0 ? -place : place;
}

}  // namespace

double Format::unit_roundoff() const { return power_of_two(-fraction_bits - 1); }
double Format::min_normal() const { return power_of_two(min_exponent); }
double Format::min_subnormal() const { return power_of_two(min_exponent - fraction_bits); }

bool Format::holds(const Format& other) const {
  return fraction_bits >= other.fraction_bits && max >= other.max &&
         min_subnormal() <= other.min_subnormal() && (has_infinity() || !other.has_infinity()) &&
         (has_nan() || !other.has_nan());
}

double Format::decode(std::uint64_t pattern) const {
  if (dtype == DType::f64) return std::bit_cast<double>(pattern);
  if (specials == Specials::exponent_only)
    return pattern == 0xFF ? not_a_number : power_of_two(static_cast<int>(pattern) + min_exponent);
  const std::uint64_t magnitude = pattern & (sign_bit(*this) - 1);
  const double sign = (pattern & sign_bit(*this)) != 0 ? -1 : 1;
  if (specials == Specials::single_nan && pattern == sign_bit(*this)) return not_a_number;
  if (specials == Specials::nan_only && magnitude == sign_bit(*this) - 1)
    return std::copysign(not_a_number, sign);
  if (specials == Specials::ieee && magnitude >= top_exponent_pattern(*this))
    return std::copysign(magnitude == top_exponent_pattern(*this) ? infinity : not_a_number, sign);
  const int binade = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
  const auto units = static_cast<std::int64_t>(magnitude) - (std::int64_t{binade} << fraction_bits);
  return sign * static_cast<double>(units) * power_of_two(binade + min_exponent - fraction_bits);
}

std::uint64_t Format::encode(double value) const {
  if (dtype == DType::f64) return std::bit_cast<std::uint64_t>(value);
  const double rounded = round(value);
  if (specials == Specials::exponent_only)
    return std::isnan(rounded) ? 0xFF : exponent_in(*this, rounded) - min_exponent;
  const std::uint64_t sign = std::signbit(rounded) ? sign_bit(*this) : 0;
  if (std::isfinite(rounded)) return sign | magnitude_pattern(*this, rounded);
  if (specials == Specials::none) return 0;
  if (specials == Specials::single_nan) return sign_bit(*this);
  if (specials == Specials::nan_only) return sign | (sign_bit(*this) - 1);
  const std::uint64_t quiet = std::isnan(rounded) ? std::uint64_t{1} << (fraction_bits - 1) : 0;
  return sign | top_exponent_pattern(*this) | quiet;
}

double Format::round(double value) const {
  if (dtype == DType::f64 || std::isnan(value)) return value;
  if (specials == Specials::exponent_only)
    value = value < 0 ? not_a_number : std::max(min_normal(), value);
  double magnitude = std::abs(value);
  if (magnitude <= 2 * max) {
    // The sum's last place is the format's, so the addition does the rounding.
    const double shifter = 0x1p52 * ulp(magnitude);
    magnitude = (magnitude + shifter) - shifter;
  }
  if (magnitude > max) magnitude = has_infinity() ? infinity : has_nan() ? not_a_number : max;
  if (magnitude == 0 && specials == Specials::single_nan) return 0;
  return std::copysign(magnitude, value);
}

double Format::round(Wide value) const {
  auto nearest = static_cast<double>(value);
  if (dtype == DType::f64) return nearest;
  // Rounding to odd first keeps the second rounding from seeing a false tie.
  if (std::isfinite(nearest) && nearest != value &&
      (std::bit_cast<std::uint64_t>(nearest) & 1) == 0)
    nearest = std::nextafter(nearest, value > nearest ? infinity : -infinity);
  return round(nearest);
}

double Format::saturate(double value) const { return round(std::clamp(value, -max, max)); }

double Format::ulp(double value) const {
  return power_of_two(exponent_in(*this, value) - fraction_bits);
}

Wide Format::ulp(Wide value) const {
  const auto nearest = static_cast<double>(value);
  if (std::isinf(nearest)) return std::ldexp(Wide{1}, std::ilogb(value) - fraction_bits);
  // The conversion may have rounded up into the next binade.
  if (std::abs(nearest) > std::abs(value))
    return ulp(std::bit_cast<double>(std::bit_cast<std::uint64_t>(nearest) - 1));
  return ulp(nearest);
}

std::uint64_t Format::ulp_distance(double a, double b) const {
  return static_cast<std::uint64_t>(place_of(*this, std::max(a, b))) -
         static_cast<std::uint64_t>(place_of(*this, std::min(a, b)));
}

double Format::step(double value, std::int64_t steps) const {
  const std::int64_t last = place_of(*this, max);
  std::int64_t place = 0;
  if (__builtin_add_overflow(place_of(*this, value), steps, &place))
    place = steps < 0 ? -last : last;
  place = std::clamp(place, specials == Specials::exponent_only ? 0 : -last, last);
  const double magnitude = decode(static_cast<std::uint64_t>(std::abs(place)));
  return place < 0 ? -magnitude : magnitude;
}

}  // namespace lastbit
