#pragma once

#include <functional>
#include <optional>

#include "reference/exact/interval.hpp"
#include "reference/exact/true_value.hpp"

namespace lastbit {

// An element whose rounding is still open at this many bits is undecided.
inline constexpr mpfr_prec_t precision_limit = 16384;

// An exact zero is +0.
TrueValue round_exact(const Rational& value, const Format& format);

// Encloses one number, working at the given precision.
using Enclose = std::function<BigInterval(mpfr_prec_t bits)>;
// 1 if that number is certainly above `boundary`, -1 if certainly below, and otherwise 0.
using Compare = std::function<int(const Rational& boundary, mpfr_prec_t bits)>;

// Doubles the precision until the rounding is decided, and gives nothing past the limit. A tight
// enclosure that spans a rounding boundary (a midpoint, or zero) is settled by `compare`, if given.
std::optional<TrueValue> round_by_refining(const Format& format, const Enclose& enclose,
                                           const Compare& compare = {});

}  // namespace lastbit
