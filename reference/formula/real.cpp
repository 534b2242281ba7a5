#include "reference/formula/real.hpp"

#include <cmath>

namespace lastbit {
namespace {

BigInterval whole_line(mpfr_prec_t bits) {
  BigInterval line(bits);
  mpfr_set_inf(line.low.get(), -1);
  mpfr_set_inf(line.high.get(), 1);
  return line;
}

// For factors of any sign.
BigInterval times(const BigInterval& a, const BigInterval& b) {
  BigInterval product = whole_line(a.bits());
  std::swap(product.low, product.high);
  BigFloat corner(a.bits());
  for (const BigFloat* left : {&a.low, &a.high})
    for (const BigFloat* right : {&b.low, &b.high}) {
      if (mpfr_number_p(left->get()) == 0 || mpfr_number_p(right->get()) == 0)
        return whole_line(a.bits());
      mpfr_mul(corner.get(), left->get(), right->get(), MPFR_RNDD);
      mpfr_min(product.low.get(), product.low.get(), corner.get(), MPFR_RNDD);
      mpfr_mul(corner.get(), left->get(), right->get(), MPFR_RNDU);
      mpfr_max(product.high.get(), product.high.get(), corner.get(), MPFR_RNDU);
    }
  return product;
}

BigInterval inverse(const BigInterval& x) {
  if (x.sign() == 0) return whole_line(x.bits());
  BigInterval result(x.bits());
  mpfr_ui_div(result.low.get(), 1, x.high.get(), MPFR_RNDD);
  mpfr_ui_div(result.high.get(), 1, x.low.get(), MPFR_RNDU);
  return result;
}

bool is_zero(const Real& x) { return x.is_exact() && x.special() == 0 && x.base().sign() == 0; }

// A number that is neither certainly zero nor of a certain sign, beside an infinity.
Real unknown(mpfr_prec_t bits) { return {0, whole_line(bits)}; }

}  // namespace

Real::Real(double value)
    : base_(std::isfinite(value) ? value : 0), special_(std::isfinite(value) ? 0 : value) {}

Real::Real(Rational base, BigInterval rest, int sign)
    : base_(std::move(base)),
      rest_(std::move(rest)),
      rest_sign_(sign != 0 ? sign : rest_->sign()) {}

int Real::sign() const {
  if (special_ != 0) return special_ > 0 ? 1 : special_ < 0 ? -1 : 0;
  if (!rest_ || base_.sign() == rest_sign_) return base_.sign();
  return base_.sign() == 0 ? rest_sign_ : enclose(rest_->bits()).sign();
}

BigInterval Real::enclose(mpfr_prec_t bits) const {
  return rest_ ? BigInterval(base_, bits) + *rest_ : BigInterval(base_, bits);
}

double Real::nearly() const {
  return special_ != 0 ? special_ : mpfr_get_d(enclose(128).low.get(), MPFR_RNDN);
}

Real Real::operator-() const { return *this * Real(-1); }

Real operator+(const Real& a, const Real& b) {
  if (a.special_ != 0 || b.special_ != 0) return Real(a.special_ + b.special_);
  if (a.rest_ && b.rest_)
    return {a.base_ + b.base_, *a.rest_ + *b.rest_,
            a.rest_sign_ == b.rest_sign_ ? a.rest_sign_ : 0};
  Real sum = a.rest_ ? a : b;
  sum.base_ += a.rest_ ? b.base_ : a.base_;
  return sum;
}

Real operator*(const Real& a, const Real& b) {
  if (a.special_ != 0 || b.special_ != 0) {
    const Real& other = a.special_ != 0 ? b : a;
    if (std::isinf(a.special_ + b.special_) && other.rest_ && other.sign() == 0)
      return unknown(other.rest_->bits());
    return Real(a.special_ != 0 ? a.special_ * b.sign() : b.special_ * a.sign());
  }
  // The product is base * base + a's base * b's rest + a's rest * b.
  Real product(a.base_ * b.base_);
  if (b.rest_ && a.base_.sign() != 0)
    product = product +
              Real(0, times(*b.rest_, {a.base_, b.rest_->bits()}), a.base_.sign() * b.rest_sign_);
  if (a.rest_ && !is_zero(b))
    product =
        product + Real(0, times(*a.rest_, b.enclose(a.rest_->bits())), a.rest_sign_ * b.sign());
  return product;
}

Real reciprocal(const Real& x, mpfr_prec_t bits) {
  if (x.special_ != 0 || is_zero(x)) return Real(std::isinf(x.special_) ? 0 : NAN);
  if (!x.rest_) return Real(1 / x.base_);
  Real whole(0, inverse(x.enclose(bits)), x.sign());
  if (x.base_.sign() == 0) return whole;
  // 1/(b + r) = (1 - r/(b + r)) / b
  return (Real(1) - Real(0, *x.rest_, x.rest_sign_) * whole) * Real(1 / x.base_);
}

Real log(const Real& x, mpfr_prec_t bits) {
  if (x.base_ != 1) return {0, log(x.enclose(bits))};
  return x.rest_ ? Real(0, log1p(*x.rest_), x.rest_sign_) : Real(0);
}

Real pi(mpfr_prec_t bits) {
  free_caches_with_thread();
  BigInterval value(bits);
  mpfr_const_pi(value.low.get(), MPFR_RNDD);
  mpfr_const_pi(value.high.get(), MPFR_RNDU);
  return {0, std::move(value)};
}

Real exp(const Real& x, mpfr_prec_t bits) {
  if (x.special() != 0 || is_zero(x)) return Real(std::exp(x.special()));
  return {0, exp(x.enclose(bits)), 1};
}

Real sqrt(const Real& x, mpfr_prec_t bits) {
  if (x.special() != 0) return Real(std::sqrt(x.special()));
  if (std::optional<Rational> root = x.is_exact() ? x.base().root() : std::nullopt)
    return Real(std::move(*root));
  BigInterval square = x.enclose(bits);
  if (square.low.sign() < 0) mpfr_set_zero(square.low.get(), 1);
  return {0, sqrt(square), x.sign()};
}

Real sine_or_cosine(const Real& x, bool cosine, mpfr_prec_t bits) {
  if (is_zero(x)) return Real(cosine ? 1 : 0);
  free_caches_with_thread();
  const BigInterval angle = x.enclose(bits);
  const auto function = cosine ? mpfr_cos : mpfr_sin;
  BigInterval value(bits);
  function(value.low.get(), angle.low.get(), MPFR_RNDD);
  function(value.high.get(), angle.low.get(), MPFR_RNDU);
  // Neither has a slope above 1, and this difference spans the angle's width each way.
  return {0, value + (angle - angle)};  // NOLINT(misc-redundant-expression)
}

Real logistic(const Real& x, mpfr_prec_t bits) {
  if (x.sign() >= 0) return reciprocal(Real(1) + exp(-x, bits), bits);
  const Real small = exp(x, bits);
  return small * reciprocal(Real(1) + small, bits);
}

Real capped(const Real& x, double limit, mpfr_prec_t bits) {
  if (x.special() != 0) return Real(std::isnan(x.special()) ? NAN : x.sign() * limit);
  return (logistic(x * Real(2 / Rational(limit)), bits) * Real(2) - Real(1)) * Real(limit);
}

Real normal_cdf(const Real& x, mpfr_prec_t bits) {
  if (is_zero(x)) return Real(0.5);
  if (x.sign() > 0) return Real(1) - normal_cdf(-x, bits);
  free_caches_with_thread();
  const BigInterval z = (-x * sqrt(Real(0.5), bits)).enclose(bits);
  BigInterval tail(bits);
  mpfr_erfc(tail.low.get(), z.high.get(), MPFR_RNDD);
  mpfr_erfc(tail.high.get(), z.low.get(), MPFR_RNDU);
  return Real(0, std::move(tail), 1) * Real(0.5);
}

Real frequency(double theta, Index i, Index n, mpfr_prec_t bits) {
  const Rational exponent = Rational(static_cast<double>(-i)) / static_cast<double>(n);
  return exp(log(Real(theta), bits) * Real(exponent), bits);
}

std::optional<TrueValue> round_real(const std::function<Real(mpfr_prec_t)>& at,
                                    const Format& format) {
  constexpr mpfr_prec_t first_bits = 128;
  const Real first = at(first_bits);
  if (first.special() != 0) return TrueValue{first.special()};
  if (first.is_exact()) return round_exact(first.base(), format);
  const auto value = [&](mpfr_prec_t bits) { return bits == first_bits ? first : at(bits); };
  return round_by_refining(
      format, [&](mpfr_prec_t bits) { return value(bits).enclose(bits); },
      [&](const Rational& boundary, mpfr_prec_t bits) {
        return (value(bits) - Real(boundary)).sign();
      });
}

}  // namespace lastbit
