#pragma once

#include <bit>
#include <cmath>
#include <vector>

#include "reference/core/tensor.hpp"

namespace lastbit {

// A number within `radius` of `centre`. A NaN or an infinity with the radius 0 is just that, and an
// infinite radius says nothing. Exact steps keep the radius 0, so that ties are decided here.
struct Estimate {
  double centre = 0;
  double radius = 0;
};

inline constexpr double roundoff = 0x1p-53;
// Covers the roundings in the arithmetic on a radius.
inline constexpr double upward = 1 + 0x1p-48;

// These have no branches, so that loops over them vectorise.

inline bool is_finite(double value) { return std::abs(value) < INFINITY; }

// a + b less its rounded value, exactly (Knuth).
inline double error_of_sum(double a, double b) {
  const double sum = a + b;
  const double b_part = sum - a;
  return (a - (sum - b_part)) + (b - b_part);
}

inline Estimate operator+(Estimate a, Estimate b) {
  const double sum = a.centre + b.centre;
  const double given = a.radius + b.radius;
  const double own = (given + std::abs(error_of_sum(a.centre, b.centre))) * upward;
  const bool overflows = is_finite(a.centre) & is_finite(b.centre);
  return {sum, is_finite(sum) ? own : (overflows | (given == INFINITY)) ? INFINITY : 0};
}

// The conditions are sums and minima, since GCC does not vectorise them as Booleans.
inline Estimate operator*(Estimate a, Estimate b) {
  const double product = a.centre * b.centre;
  const double left = std::abs(a.centre);
  const double right = std::abs(b.centre);
  const double size = std::abs(product);
  const double given = a.radius + b.radius;
  const double own =
      (left * b.radius + (right + b.radius) * a.radius + roundoff * size) * upward + 0x1p-1000;
  // A product is exact if a factor is zero, or if both have at most 26 bits and it is not tiny.
  const std::uint64_t low_bits =
      (std::bit_cast<std::uint64_t>(left) | std::bit_cast<std::uint64_t>(right)) & 0x7FFFFFF;
  const double tails = std::bit_cast<double>(low_bits | std::bit_cast<std::uint64_t>(1.0)) - 1;
  const double doubt = std::min(std::min(left + a.radius, right + b.radius),
                                given + tails + std::max(0x1p-900 - size, 0.0));
  const double of_finite = doubt == 0 ? 0 : own;
  const double of_infinity = given == 0 ? 0 : INFINITY;
  const double of_nan = given < INFINITY ? 0 : INFINITY;
  const double of_special = left + right == INFINITY ? of_infinity : of_nan;
  const double otherwise = is_finite(left * 0.5 + right * 0.5) ? INFINITY : of_special;
  return {product, is_finite(size + own) ? of_finite : otherwise};
}

// A quotient is exact if multiplying it back is. Whatever is not finite is left open.
inline Estimate operator/(Estimate a, Estimate b) {
  const double quotient = a.centre / b.centre;
  const double size = std::abs(quotient);
  const double room = std::abs(b.centre) - b.radius;
  const Estimate back = Estimate{quotient} * b;
  const double doubt = a.radius + back.radius + std::abs(back.centre - a.centre);
  const double own = ((a.radius + size * b.radius) / room + roundoff * size) * upward + 0x1p-1000;
  const double of_finite = doubt == 0 ? 0 : own;
  return {quotient, ((room > 0) & is_finite(size + own + room)) ? of_finite : INFINITY};
}

// One row of a node.
struct Balls {
  std::vector<double> centres;
  std::vector<double> radii;

  // Pointers into it, which a loop can capture by value.
  template <class Double>
  struct View {
    Double* centres;
    Double* radii;

    Estimate operator[](Index i) const { return {centres[i], radii[i]}; }
    void set(Index i, Estimate value) const {
      centres[i] = value.centre;
      radii[i] = value.radius;
    }
  };

  Index size() const { return std::ssize(centres); }
  View<double> view() { return {centres.data(), radii.data()}; }
  View<const double> view() const { return {centres.data(), radii.data()}; }
  void fill(Estimate value) {
    std::ranges::fill(centres, value.centre);
    std::ranges::fill(radii, value.radius);
  }
};

}  // namespace lastbit
