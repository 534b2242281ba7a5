#include "reference/exact/rounding.hpp"

#include <algorithm>
#include <cmath>

namespace lastbit {
namespace {

constexpr mpfr_prec_t first_precision = 128;
constexpr double infinity = std::numeric_limits<double>::infinity();

// log2 of the format's spacing at a finite x.
long unit_at(const BigFloat& x, const Format& format) {
  const long binade = x.sign() == 0 ? format.min_exponent : mpfr_get_exp(x.get()) - 1;
  return std::max<long>(binade, format.min_exponent) - format.fraction_bits;
}

double round_to_nearest(const BigFloat& x, const Format& format) {
  if (x.sign() == 0) return 0;
  if (mpfr_inf_p(x.get()) != 0) return x.sign() * infinity;
  const long unit = unit_at(x, format);
  BigFloat units = x;
  mpfr_mul_2si(units.get(), x.get(), -unit, MPFR_RNDN);
  mpfr_roundeven(units.get(), units.get());
  const double magnitude = std::scalbln(std::abs(mpfr_get_d(units.get(), MPFR_RNDN)), unit);
  return std::copysign(magnitude > format.max ? infinity : magnitude, x.sign());
}

double anchor_of(double rounded, const Format& format) {
  return std::clamp(rounded, -format.max, format.max);
}

TrueValue describe(const BigInterval& enclosure, double rounded, const Format& format) {
  const double anchor = anchor_of(rounded, format);
  const auto offset_of = [&](const BigFloat& end, mpfr_rnd_t direction) {
    BigFloat offset(64);
    mpfr_sub_d(offset.get(), end.get(), anchor, direction);
    mpfr_mul_2si(offset.get(), offset.get(), -std::ilogb(format.ulp(anchor)), direction);
    return mpfr_get_d(offset.get(), direction);
  };
  return with_offset_between(rounded, offset_of(enclosure.low, MPFR_RNDD),
                             offset_of(enclosure.high, MPFR_RNDU));
}

// Whether the enclosure is well within TrueTensor::max_radius, or too large for any offset.
bool is_tight(const BigInterval& enclosure, const Format& format) {
  const BigFloat& inner = enclosure.sign() < 0 ? enclosure.high : enclosure.low;
  if (mpfr_number_p(inner.get()) == 0) return false;
  const long unit = unit_at(inner, format);
  if (enclosure.sign() != 0 && unit > std::ilogb(format.max) + 1024) return true;
  BigFloat width(64);
  mpfr_sub(width.get(), enclosure.high.get(), enclosure.low.get(), MPFR_RNDU);
  mpfr_mul_2si(width.get(), width.get(), -unit, MPFR_RNDU);
  return mpfr_get_d(width.get(), MPFR_RNDU) <= TrueTensor::max_radius / 2;
}

// Where rounding changes from one value to the next.
Rational boundary_between(double below, double above, const Format& format) {
  const double half_ulp = format.ulp(format.max) / 2;
  if (std::isinf(above)) return Rational(below) + half_ulp;
  if (std::isinf(below)) return Rational(above) - half_ulp;
  return (Rational(below) + above) / 2;
}

}  // namespace

TrueValue round_exact(const Rational& value, const Format& format) {
  // The ends are equal or neighbours, and every boundary has fewer bits than they do. So none lies
  // strictly between them, and their mean rounds as the value does.
  const BigInterval enclosure(value, first_precision);
  BigFloat mean(first_precision + 2);
  mpfr_add(mean.get(), enclosure.low.get(), enclosure.high.get(), MPFR_RNDN);
  mpfr_div_2ui(mean.get(), mean.get(), 1, MPFR_RNDN);
  return describe(enclosure, round_to_nearest(mean, format), format);
}

std::optional<TrueValue> round_by_refining(const Format& format, const Enclose& enclose,
                                           const Compare& compare) {
  for (mpfr_prec_t bits = first_precision; bits <= precision_limit; bits *= 2) {
    const BigInterval enclosure = enclose(bits);
    if (!is_tight(enclosure, format)) continue;
    const double below = round_to_nearest(enclosure.low, format);
    const double above = round_to_nearest(enclosure.high, format);
    if (below == above && std::signbit(below) == std::signbit(above))
      return describe(enclosure, below, format);
    const int side = compare ? compare(boundary_between(below, above, format), bits) : 0;
    if (side != 0) return describe(enclosure, side < 0 ? below : above, format);
  }
  return std::nullopt;
}

}  // namespace lastbit
