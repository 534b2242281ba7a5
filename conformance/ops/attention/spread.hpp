#pragma once

#include "reference/exact/product.hpp"

namespace lastbit {

// sum_spreads() reads, and ignores, up to this many values past the ends of `v` and `y`.
inline constexpr Index spread_overhang = 32;

// spreads[i,c] = the sum over j of influences[i,j] * |v[j,c] - y[i,c]|. `y` and `spreads` are
// contiguous, with a row for each of `influences` and a column for each of `v`. The influences
// beyond `nonzero` must be zeros.
void sum_spreads(MatrixView<const double> influences, MatrixView<const double> v, const double* y,
                 double* spreads, Reach nonzero = {});
void sum_spreads(MatrixView<const float> influences, MatrixView<const float> v, const float* y,
                 float* spreads, Reach nonzero = {});

}  // namespace lastbit
