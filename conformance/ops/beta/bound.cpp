#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/trigamma.hpp>
#include <cfloat>
#include <cmath>

#include "conformance/contract/precision.hpp"
#include "conformance/ops/beta/beta.hpp"

namespace lastbit {
namespace {

namespace policies = boost::math::policies;
using Quiet = policies::policy<policies::pole_error<policies::ignore_error>,
                               policies::overflow_error<policies::ignore_error>>;

constexpr Wide infinite = std::numeric_limits<Wide>::infinity();
constexpr Wide undefined = std::numeric_limits<Wide>::quiet_NaN();

// |a * (psi(a) - psi(a + b))|: how far log|B| moves for a relative change of a.
Wide sensitivity(Wide a, Wide b) {
  // For a small step the difference would cancel, and the midpoint's slope is good to 2^-16.
  const Wide to_pole = a > 0 ? a : std::abs(a - std::round(a));
  if (std::abs(b) < to_pole / 256)
    return std::abs(a * b * boost::math::trigamma(a + b / 2, Quiet()));
  return std::abs(a * (boost::math::digamma(a, Quiet()) - boost::math::digamma(a + b, Quiet())));
}

Wide log_gamma_size(Wide x) {
  int sign = 0;
  return std::abs(lgammal_r(x, &sign));
}

// C, the error of log|B| in units of roundoff that rounding the arguments and the logarithm causes.
Wide condition(Wide a, Wide b, Wide log_size, const Contract& contract) {
  if (beta_rule(static_cast<double>(a), static_cast<double>(b)) == BetaRule::integer_limit) {
    if (a > b) std::swap(a, b);
    a = 1 - a - b;
  }
  const Wide conditioned = 1 + log_size + sensitivity(a, b) + sensitivity(b, a);
  if (contract.beta.bound == BetaBound::conditioned) return conditioned;
  const Wide terms = log_gamma_size(a) + log_gamma_size(b) + log_gamma_size(a + b);
  if (contract.beta.conventions != BetaConventions::jax || std::max(a, b) < 8)
    return conditioned + terms;
  // JAX adds only two terms once the larger argument is 8 or more: the smaller one's log-gamma, and
  // the difference of the other two, which it takes from a series. That difference is log|B| less
  // the first term, so the two are at most |log|B|| + 2*|lgamma(min(a, b))| in size.
  return conditioned + std::min(terms, log_size + 2 * log_gamma_size(std::min(a, b)));
}

// The factors 16 and 32 are requirements, as for a math library's functions, not derived limits.
Wide bound_of(bool logarithm, double a, double b, Wide t, const Format& format,
              const Precision& precision, const Contract& contract) {
  if (contract.beta.bound == BetaBound::forward) {
    if (logarithm) return 32 * precision.u_c * (1 + std::abs(t));
    // 16 ULP of the compute format, or half an ULP of an output narrower than that.
    if (format.fraction_bits < precision.compute.fraction_bits && format.bits() < 32)
      return format.ulp(t) / 2;
    return 16 * std::max(format.ulp(t), precision.compute.ulp(t));
  }
  if (logarithm) return 32 * precision.u_c * condition(a, b, std::abs(t), contract);
  if (t == 0) return precision.tiny;
  return std::abs(t) * std::expm1(32 * precision.u_c *
                                  condition(a, b, std::abs(std::log(std::abs(t))), contract)) +
         precision.tiny;
}

bool is_pole(double x) { return std::isfinite(x) && x <= 0 && x == std::floor(x); }

// What a library gives in place of the table's value. Empty where it follows the table.
std::vector<Wide> convention_for(BetaConventions conventions, bool logarithm, double a, double b,
                                 BetaRule rule) {
  const bool two_poles = is_pole(a) && is_pole(b);
  if (conventions == BetaConventions::jax &&
      (rule == BetaRule::integer_limit || two_poles || std::isinf(a) || std::isinf(b)))
    return {undefined};
  if (conventions != BetaConventions::scipy) return {};
  if (rule == BetaRule::negative_integer && two_poles && !logarithm) return {infinite, -infinite};
  if (rule == BetaRule::negative_infinity || rule == BetaRule::negative_integer ||
      rule == BetaRule::opposite_zeros || rule == BetaRule::zero)
    return {infinite};
  return {};
}

}  // namespace

Allowances allow_beta(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances;
  Allowance& y = allowances["y"];
  if (contract.exact) return allowances;

  const bool logarithm = problem.op == "betaln";
  const Tensor& a = problem.input("a");
  const Tensor& b = problem.input("b");
  const TrueTensor& exact = truth.at("y");
  const Precision precision(contract, a.dtype());
  const bool forward = contract.beta.bound == BetaBound::forward;
  y.keeps_sign = !logarithm && !forward;
  y.vacuity = logarithm ? Vacuity::tenth_of_log_size : Vacuity::half_of_value;
  y.tests_bias = a.format().fraction_bits < precision.compute.fraction_bits;
  y.bound.resize(a.size());
  // beta's half ULP is room for roundings, which explain no lean.
  if (y.tests_bias && forward && !logarithm) y.lean.resize(a.size());
  if (contract.beta.conventions != BetaConventions::standard) y.rules.resize(a.size());

  for (Index flat = 0; flat < a.size(); ++flat) {
    const BetaRule rule = beta_rule(a.at(flat), b.at(flat));
    for (const Wide value :
         convention_for(contract.beta.conventions, logarithm, a.at(flat), b.at(flat), rule)) {
      y.rules[flat] = Rule::replaced;
      y.alternatives[flat].push_back({value, value});
    }
    const Wide t = exact.value(flat);
    if ((rule != BetaRule::regular && rule != BetaRule::integer_limit) || !std::isfinite(t))
      continue;
    // A power of two must get its own ULP, on whichever side of it the estimate falls.
    const Wide size = std::abs(t) + exact.uncertainty(flat);
    const Wide bound =
        bound_of(logarithm, a.at(flat), b.at(flat), size, a.format(), precision, contract);
    y.bound[flat] = bound < DBL_MAX ? static_cast<double>(bound) : DBL_MAX;
  }
  return allowances;
}

}  // namespace lastbit
