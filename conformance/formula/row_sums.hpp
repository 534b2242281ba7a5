#pragma once

#include <span>

// What a row's sums lose in practice when each addition rounds to nearest with the roundoff u. The
// worst usual order is one term after another, so that is the one estimated.

namespace lastbit {

// For terms that the kernel has computed, and may have scaled by any factor.
double expected_sum_error(std::span<const double> terms, double u);

// For the mean of stored values, whether from their sum or by Welford's method.
double expected_mean_error(std::span<const double> values, double u);

// The most times that a running maximum rises, in either direction.
double rises_of(std::span<const double> scores);

}  // namespace lastbit
