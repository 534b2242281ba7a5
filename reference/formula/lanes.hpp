#pragma once

#include <bit>
#include <span>

#include "reference/formula/balls.hpp"

// Reductions and elementary functions over runs of doubles, in vectors. Errors count in u = 2^-53.

namespace lastbit {

// The sum of finite values. Its radius is a few u of the sum itself, unless that cancels to nearly
// nothing.
Estimate sum_of(std::span<const double> values);

// A plain sum, which errs by at most (n/4 + 16) u of its terms' sizes.
double rounded_sum_of(std::span<const double> values);

// The greatest value, or -infinity if there is none; NaN if any is.
double greatest_of(std::span<const double> values);

// What decides how large and how exact a sum of products can be. Only finite values count.
struct Profile {
  double squares = 0;  // these two sums are rounded
  double sum = 0;      // of the magnitudes
  double largest = 0;
  // The least and the greatest among the values' lowest set bits. That of zero is infinite.
  double finest = INFINITY;
  double coarsest = 0;
  int precision = 0;  // the most significant bits that a value has
};
Profile profile_of(std::span<const double> values);

// The lowest set bit of a normal number, or infinity for zero.
inline double lowest_bit(double value) {
  const double size = std::abs(value);
  const auto bits = std::bit_cast<std::uint64_t>(size);
  return size == 0         ? INFINITY
         : bits << 12 == 0 ? size
                           : size - std::bit_cast<double>(bits & (bits - 1));
}

// Below this, exponentiate() gives 0. That errs by less than `underflow`.
inline constexpr double least_exponent = -600;
inline constexpr double underflow = 0x1p-850;
// Replaces each x, which is at most 700, with exp(x), to a relative (2|x| + 16) u.
void exponentiate(std::span<double> values);

// log(1 + x) for x in [0, 2^1000], to a relative 16 u.
double log_1_plus(double x);

// sin(pi x) or cos(pi x), where x is `position` times each head + tail, and is below 2^50. Each
// errs by at most 20 u of itself and 2^-96 x.
void waves(double position, std::span<const double> heads, std::span<const double> tails,
           bool cosine, double* out);

}  // namespace lastbit
