#pragma once

#include "reference/exact/rounding.hpp"

namespace lastbit {

// A fraction plus an enclosed rest. A value such as a * b * (1 - exp(-10^9)) lies so near a tie
// that no precision tells them apart, but the sign of its rest does.
class Real {
 public:
  // Any double, NaN and the infinities too.
  explicit Real(double value = 0);
  explicit Real(Rational value) : base_(std::move(value)) {}
  // `sign` is that of the rest, if it is known without the enclosure.
  Real(Rational base, BigInterval rest, int sign = 0);

  // 0 for a finite number, and otherwise its NaN or infinity.
  double special() const { return special_; }
  bool is_exact() const { return !rest_; }
  const Rational& base() const { return base_; }
  // -1 or 1 if it certainly has that sign, and otherwise 0.
  int sign() const;
  BigInterval enclose(mpfr_prec_t bits) const;
  // The double that is nearest to one end of an enclosure.
  double nearly() const;

  Real operator-() const;
  friend Real operator+(const Real& a, const Real& b);
  friend Real operator*(const Real& a, const Real& b);
  // The reciprocal of 0 is NaN.
  friend Real reciprocal(const Real& x, mpfr_prec_t bits);
  // For x >= 1.
  friend Real log(const Real& x, mpfr_prec_t bits);

 private:
  Rational base_;
  std::optional<BigInterval> rest_;
  int rest_sign_ = 0;
  double special_ = 0;
};

inline Real operator-(const Real& a, const Real& b) { return a + -b; }

// These take finite numbers, and are exact where the result is a fraction. exp takes -infinity too.
Real pi(mpfr_prec_t bits);
Real exp(const Real& x, mpfr_prec_t bits);
Real sqrt(const Real& x, mpfr_prec_t bits);
Real sine_or_cosine(const Real& x, bool cosine, mpfr_prec_t bits);
// 1 / (1 + exp(-x))
Real logistic(const Real& x, mpfr_prec_t bits);
// limit * tanh(x / limit), for any x.
Real capped(const Real& x, double limit, mpfr_prec_t bits);
Real normal_cdf(const Real& x, mpfr_prec_t bits);
// theta^(-i/n)
Real frequency(double theta, Index i, Index n, mpfr_prec_t bits);

// Rounds the number that `at` gives at any precision. Nothing means undecided.
std::optional<TrueValue> round_real(const std::function<Real(mpfr_prec_t)>& at,
                                    const Format& format);

}  // namespace lastbit
