#include "reference/exact/rational.hpp"

#include <algorithm>
#include <bit>
#include <boost/multiprecision/gmp.hpp>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace lastbit {
namespace {

using Integer = boost::multiprecision::mpz_int;

// significand * 2^exponent
struct Dyadic {
  std::int64_t significand;
  int exponent;
};

Dyadic split(double value) {
  const auto bits = std::bit_cast<std::int64_t>(value);
  const int biased = static_cast<int>(bits >> 52 & 0x7ff);
  const std::int64_t size = (bits & ((std::int64_t{1} << 52) - 1)) | std::int64_t{biased > 0} << 52;
  return {bits < 0 ? -size : size, std::max(biased, 1) - 1075};
}

}  // namespace

struct Rational::Fraction {
  boost::multiprecision::mpq_rational value;
};

Rational::Rational(double value) : fraction_(std::make_unique<Fraction>()) {
  if (!std::isfinite(value)) throw std::domain_error("a fraction cannot be NaN or infinite");
  mpq_set_d(fraction_->value.backend().data(), value);
}

Rational::Rational(const Rational& other)
    : fraction_(std::make_unique<Fraction>(*other.fraction_)) {}
Rational::Rational(Rational&& other) noexcept = default;
Rational::~Rational() = default;

Rational& Rational::operator=(Rational other) noexcept {
  fraction_.swap(other.fraction_);
  return *this;
}

Rational Rational::dot(std::span<const double> a, std::span<const double> b) {
  // Products of one exponent share a counter, which holds 2^20 of them. All are 0 between calls.
  constexpr int unit = -2 * 1074;
  constexpr std::size_t most_terms = 1 << 20;
  thread_local std::vector<__int128> counters(4096);
  __int128* const counts = counters.data();
  Integer sum = 0;
  Integer part;
  for (std::size_t first = 0; first < a.size(); first += most_terms) {
    int least = 4096;
    int most = 0;
    for (std::size_t i = first; i < std::min(a.size(), first + most_terms); ++i) {
      if (a[i] == 0 || b[i] == 0) continue;
      const Dyadic left = split(a[i]);
      const Dyadic right = split(b[i]);
      const int place = left.exponent + right.exponent - unit;
      counts[place] += static_cast<__int128>(left.significand) * right.significand;
      least = std::min(least, place);
      most = std::max(most, place);
    }
    for (int place = least; place <= most; ++place)
      if (const __int128 count = std::exchange(counts[place], 0); count != 0) {
        part = static_cast<std::int64_t>(count >> 64);
        part <<= 64;
        part += static_cast<std::uint64_t>(count);
        part <<= place;
        sum += part;
      }
  }
  Rational result;
  result.fraction_->value = sum;
  mpq_div_2exp(result.fraction_->value.backend().data(), result.gmp(), -unit);
  return result;
}

Rational& Rational::operator+=(const Rational& other) {
  fraction_->value += other.fraction_->value;
  return *this;
}

Rational& Rational::operator-=(const Rational& other) {
  fraction_->value -= other.fraction_->value;
  return *this;
}

Rational& Rational::operator*=(const Rational& other) {
  fraction_->value *= other.fraction_->value;
  return *this;
}

Rational& Rational::operator/=(const Rational& other) {
  fraction_->value /= other.fraction_->value;
  return *this;
}

int Rational::sign() const { return fraction_->value.sign(); }

Index Rational::floor() const {
  Integer quotient;
  mpz_fdiv_q(quotient.backend().data(), mpq_numref(gmp()), mpq_denref(gmp()));
  return quotient.convert_to<Index>();
}

Index Rational::ceil() const { return -(*this * -1).floor(); }

Index Rational::nearest() const {
  const Index up = (*this + 0.5).floor();
  const Index down = (*this - 0.5).ceil();
  return up % 2 == 0 ? up : down;
}

std::optional<Rational> Rational::root() const {
  Rational result;
  mpq_ptr own = result.fraction_->value.backend().data();
  const bool exact = sign() >= 0 && mpz_root(mpq_numref(own), mpq_numref(gmp()), 2) != 0 &&
                     mpz_root(mpq_denref(own), mpq_denref(gmp()), 2) != 0;
  return exact ? std::optional(std::move(result)) : std::nullopt;
}

mpq_srcptr Rational::gmp() const { return fraction_->value.backend().data(); }

std::strong_ordering operator<=>(const Rational& a, const Rational& b) {
  return a.fraction_->value.compare(b.fraction_->value) <=> 0;
}

bool operator==(const Rational& a, const Rational& b) { return (a <=> b) == 0; }

Rational operator+(Rational a, const Rational& b) { return std::move(a += b); }
Rational operator-(Rational a, const Rational& b) { return std::move(a -= b); }
Rational operator*(Rational a, const Rational& b) { return std::move(a *= b); }
Rational operator/(Rational a, const Rational& b) { return std::move(a /= b); }

double nonfinite_dot(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i)
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) sum += a[i] * b[i];
  return sum;
}

}  // namespace lastbit
