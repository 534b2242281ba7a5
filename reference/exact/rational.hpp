#pragma once

#include <gmp.h>

#include <compare>
#include <memory>
#include <optional>
#include <span>

#include "reference/core/tensor.hpp"

namespace lastbit {

// An exact fraction. It wraps Boost.Multiprecision, whose headers are slow to compile.
class Rational {
 public:
  // Implicit, since every finite double is a fraction. Throws std::domain_error for the others.
  Rational(double value = 0);
  Rational(const Rational& other);
  Rational(Rational&& other) noexcept;
  Rational& operator=(Rational other) noexcept;
  ~Rational();

  // The sum of a[i] * b[i]. Every element must be finite.
  static Rational dot(std::span<const double> a, std::span<const double> b);

  Rational& operator+=(const Rational& other);
  Rational& operator-=(const Rational& other);
  Rational& operator*=(const Rational& other);
  Rational& operator/=(const Rational& other);

  int sign() const;
  // These need a result that Index holds.
  Index floor() const;
  Index ceil() const;
  Index nearest() const;  // ties to even
  // The square root, if that is a fraction.
  std::optional<Rational> root() const;
  mpq_srcptr gmp() const;

  friend std::strong_ordering operator<=>(const Rational& a, const Rational& b);
  friend bool operator==(const Rational& a, const Rational& b);

 private:
  struct Fraction;
  std::unique_ptr<Fraction> fraction_;
};

Rational operator+(Rational a, const Rational& b);
Rational operator-(Rational a, const Rational& b);
Rational operator*(Rational a, const Rational& b);
Rational operator/(Rational a, const Rational& b);

// 0 if every a[i] and b[i] is finite, and otherwise the NaN or infinity that their dot product is.
double nonfinite_dot(std::span<const double> a, std::span<const double> b);

}  // namespace lastbit
