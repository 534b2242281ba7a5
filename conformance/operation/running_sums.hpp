#pragma once

#include <span>

namespace lastbit {

// How large a sum gets on its way, which is what its rounding errors go with. Each of these is
// infinite if a term is not finite.

// sqrt(sum x^2): the usual size of the sum in a random order.
double norm_of(std::span<const double> terms);

// The highest running sum less the lowest, and at least the norm. No stretch of the terms sums to
// more, so it covers split and reversed sums.
double span_of(std::span<const double> terms);

// The greatest span of the terms, of each share when tiles of them are dealt out in turn, and of
// their folds. A fold adds up the terms that lie a period apart, as a warp's lanes do.
double reach_of(std::span<const double> terms);

}  // namespace lastbit
