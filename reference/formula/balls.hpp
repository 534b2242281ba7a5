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

inline Estimate operator*(Estimate a, Estimate b) {
  const double product = a.centre * b.centre;
  const double size = std::abs(product);
  const double given = a.radius + b.radius;
  // Factors of at most 26 bits have an exact product, if it does not underflow.
  const bool short_factors =
      (std::bit_cast<std::uint64_t>(a.centre) | std::bit_cast<std::uint64_t>(b.centre)) << 37 == 0;
  const bool zero = ((a.centre == 0) & (a.radius == 0)) | ((b.centre == 0) & (b.radius == 0));
  const bool exact = (zero & (given < INFINITY)) | (short_factors & (given == 0) & (size > 0x1p-900));
  const double own = (std::abs(a.centre) * b.radius + (std::abs(b.centre) + b.radius) * a.radius +
                      roundoff * size) * upward + 0x1p-1000;
  const bool has_nan = (a.centre != a.centre) | (b.centre != b.centre);  // NOLINT(misc-redundant-expression)
  const bool special = !(is_finite(a.centre) & is_finite(b.centre));
  const bool certain = special & (has_nan ? given < INFINITY : given == 0);
  return {product, (certain | (exact & is_finite(product))) ? 0 : is_finite(product + own) ? own : INFINITY};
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
