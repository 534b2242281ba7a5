#include "reference/exact/interval.hpp"

namespace lastbit {

void free_caches_with_thread() {
  struct Caches {
    ~Caches() { mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE); }
  };
  thread_local const Caches caches;
}

namespace {

BigInterval apply_increasing(int (*function)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t),
                             const BigInterval& x) {
  free_caches_with_thread();
  BigInterval result(x.bits());
  function(result.low.get(), x.low.get(), MPFR_RNDD);
  function(result.high.get(), x.high.get(), MPFR_RNDU);
  return result;
}

}  // namespace

BigFloat::BigFloat(mpfr_prec_t bits, double value) {
  mpfr_init2(value_, bits);
  mpfr_set_d(value_, value, MPFR_RNDN);
}

BigFloat::BigFloat(const BigFloat& other) : BigFloat(mpfr_get_prec(other.value_)) {
  mpfr_set(value_, other.value_, MPFR_RNDN);
}

BigFloat::BigFloat(BigFloat&& other) noexcept : BigFloat(MPFR_PREC_MIN) {
  mpfr_swap(value_, other.value_);
}

BigFloat& BigFloat::operator=(BigFloat other) noexcept {
  mpfr_swap(value_, other.value_);
  return *this;
}

BigFloat::~BigFloat() { mpfr_clear(value_); }

BigInterval::BigInterval(const Rational& value, mpfr_prec_t bits) : BigInterval(bits) {
  mpfr_set_q(low.get(), value.gmp(), MPFR_RNDD);
  mpfr_set_q(high.get(), value.gmp(), MPFR_RNDU);
}

BigInterval operator+(const BigInterval& a, const BigInterval& b) {
  BigInterval sum(a.bits());
  mpfr_add(sum.low.get(), a.low.get(), b.low.get(), MPFR_RNDD);
  mpfr_add(sum.high.get(), a.high.get(), b.high.get(), MPFR_RNDU);
  return sum;
}

BigInterval operator-(const BigInterval& a, const BigInterval& b) {
  BigInterval difference(a.bits());
  mpfr_sub(difference.low.get(), a.low.get(), b.high.get(), MPFR_RNDD);
  mpfr_sub(difference.high.get(), a.high.get(), b.low.get(), MPFR_RNDU);
  return difference;
}

BigInterval operator*(const BigInterval& a, const BigInterval& factor) {
  BigInterval product(a.bits());
  const BigFloat& for_low = a.low.sign() < 0 ? factor.high : factor.low;
  const BigFloat& for_high = a.high.sign() < 0 ? factor.low : factor.high;
  mpfr_mul(product.low.get(), a.low.get(), for_low.get(), MPFR_RNDD);
  mpfr_mul(product.high.get(), a.high.get(), for_high.get(), MPFR_RNDU);
  return product;
}

BigInterval operator/(const BigInterval& a, const BigInterval& divisor) {
  BigInterval reciprocal(a.bits());
  mpfr_ui_div(reciprocal.low.get(), 1, divisor.high.get(), MPFR_RNDD);
  mpfr_ui_div(reciprocal.high.get(), 1, divisor.low.get(), MPFR_RNDU);
  return a * reciprocal;
}

BigInterval exp(const BigInterval& x) { return apply_increasing(mpfr_exp, x); }
BigInterval log(const BigInterval& x) { return apply_increasing(mpfr_log, x); }
BigInterval log1p(const BigInterval& x) { return apply_increasing(mpfr_log1p, x); }
BigInterval sqrt(const BigInterval& x) { return apply_increasing(mpfr_sqrt, x); }

BigInterval log_gamma(const BigFloat& x, mpfr_prec_t bits) {
  free_caches_with_thread();
  BigInterval result(bits);
  int sign = 0;
  const bool inexact = mpfr_lgamma(result.low.get(), &sign, x.get(), MPFR_RNDD) != 0;
  result.high = result.low;
  if (inexact) mpfr_nextabove(result.high.get());
  return result;
}

}  // namespace lastbit
