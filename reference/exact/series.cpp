#include "reference/exact/series.hpp"

#include "reference/exact/interval.hpp"

namespace lastbit {
namespace {

constexpr mpfr_prec_t bits = 192;
constexpr int terms = 20;

// The Bernoulli numbers obey sum(B(k) / (k! (n + 1 - k)!), k <= n) = 0.
std::vector<Rational> bernoulli_numbers(const std::vector<Rational>& factorials) {
  std::vector<Rational> numbers = {1};
  for (std::size_t n = 1; n + 1 < factorials.size(); ++n) {
    Rational sum;
    for (std::size_t k = 0; k < n; ++k) sum -= numbers[k] / (factorials[k] * factorials[n + 1 - k]);
    numbers.push_back(sum * factorials[n]);
  }
  return numbers;
}

Series compute_series() {
  const auto enclose = [](const Rational& value) { return BigInterval(value, bits); };
  BigInterval pi(bits);
  mpfr_const_pi(pi.low.get(), MPFR_RNDD);
  mpfr_const_pi(pi.high.get(), MPFR_RNDU);
  std::vector<Rational> factorials = {1};
  for (int n = 1; n <= 2 * terms + 1; ++n) factorials.push_back(factorials.back() * n);
  const std::vector<Rational> bernoulli = bernoulli_numbers(factorials);

  Series all{.pi = constant_from(pi),
             .log_2 = constant_from(log(enclose(2))),
             .half_log_2_pi = constant_from(log(sqrt(pi + pi)))};
  BigInterval odd_power_of_pi = pi;
  for (int i = 0; i < terms; ++i) {
    const int odd = 2 * i + 1;
    all.exp.push_back(constant_from(enclose(1 / factorials[i])));
    all.log.push_back(constant_from(enclose(Rational(2) / odd)));
    all.sin_pi.push_back(
        constant_from(enclose((i % 2 == 0 ? 1 : -1) / factorials[odd]) * odd_power_of_pi));
    all.stirling.push_back(constant_from(enclose(bernoulli[odd + 1] / (odd * (odd + 1)))));
    odd_power_of_pi = odd_power_of_pi * pi * pi;
  }
  return all;
}

}  // namespace

Constant constant_from(const BigInterval& enclosure) {
  const double head = mpfr_get_d(enclosure.low.get(), MPFR_RNDN);
  return {head, mpfr_get_d((enclosure - BigInterval(head, bits)).low.get(), MPFR_RNDN)};
}

const Series& series() {
  static const Series all = compute_series();
  return all;
}

}  // namespace lastbit
