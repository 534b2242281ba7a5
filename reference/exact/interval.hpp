#pragma once

#include <mpfr.h>

#include "reference/exact/rational.hpp"

namespace lastbit {

// MPFR keeps constants for each thread, and leaks them unless the thread frees them.
void free_caches_with_thread();

// Owns an MPFR number.
class BigFloat {
 public:
  // Exact if `bits` is at least 53.
  explicit BigFloat(mpfr_prec_t bits, double value = 0);
  BigFloat(const BigFloat& other);
  BigFloat(BigFloat&& other) noexcept;
  BigFloat& operator=(BigFloat other) noexcept;
  ~BigFloat();

  mpfr_ptr get() { return value_; }
  mpfr_srcptr get() const { return value_; }
  int sign() const { return mpfr_sgn(value_); }

 private:
  mpfr_t value_;
};

// Holds a real number between two ends. Every operation rounds the ends outward, at the precision
// of its first operand, so the result holds the exact result even past MPFR's exponent range.
struct BigInterval {
  BigFloat low;
  BigFloat high;

  explicit BigInterval(mpfr_prec_t bits) : low(bits), high(bits) {}
  BigInterval(const Rational& value, mpfr_prec_t bits);

  mpfr_prec_t bits() const { return mpfr_get_prec(low.get()); }
  // -1 or 1 if every member has that sign, and otherwise 0.
  int sign() const { return low.sign() > 0 ? 1 : high.sign() < 0 ? -1 : 0; }
};

// Its first name. The namespace keeps it apart from the judge's type that also had that name.
inline namespace big_interval_name {
using Interval = BigInterval;
}

BigInterval operator+(const BigInterval& a, const BigInterval& b);
BigInterval operator-(const BigInterval& a, const BigInterval& b);
// `factor` must not reach below 0, and `divisor` must stay above it.
BigInterval operator*(const BigInterval& a, const BigInterval& factor);
BigInterval operator/(const BigInterval& a, const BigInterval& divisor);

BigInterval exp(const BigInterval& x);
BigInterval log(const BigInterval& x);
BigInterval log1p(const BigInterval& x);
BigInterval sqrt(const BigInterval& x);
// log|Gamma(x)|, away from the poles.
BigInterval log_gamma(const BigFloat& x, mpfr_prec_t bits);

}  // namespace lastbit
