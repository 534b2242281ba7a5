#include "reference/ops/beta/definition.hpp"

#include <algorithm>
#include <cmath>

#include "reference/exact/parallel.hpp"
#include "reference/exact/rounding.hpp"
#include "reference/exact/truth_builder.hpp"

namespace lastbit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
// Holds any sum of a few doubles exactly.
constexpr mpfr_prec_t sum_bits = 2112;

// For a finite x. Doubles from 2^53 up are even integers.
bool is_integer(double x) {
  return std::abs(x) >= 0x1p53 || static_cast<double>(static_cast<Index>(x)) == x;
}

Index floor_below_2_53(double x) {
  const auto truncated = static_cast<Index>(x);
  return truncated - (static_cast<double>(truncated) > x ? 1 : 0);
}

// For an x that is no pole.
bool gamma_is_negative(double x) { return x < 0 && floor_below_2_53(x) % 2 != 0; }

struct ExactSum {
  double head;
  double tail;

  ExactSum(double a, double b) : head(a + b) {
    const double b_part = head - a;
    tail = (a - (head - b_part)) + (b - b_part);
  }
};

// B(x, n) = (n - 1)! / (x (x + 1) ... (x + n - 1)), which is the limit in x too. An enclosure never
// decides a tie or betaln's zero, and those need a fraction whose denominator is a power of two. No
// n above 64 gives one but in B(-n, n) = (-1)^n / n: otherwise the odd part of the product exceeds
// that of the factorial.
std::optional<Rational> rational_beta(double low, double high) {
  if (low == -high) return Rational(beta_is_negative(low, high) ? -1 : 1) / high;
  for (const auto& [n, x] : {std::pair(low, high), std::pair(high, low)}) {
    if (n < 1 || n > 64 || !is_integer(n)) continue;
    Rational value = 1 / Rational(x);
    for (int i = 1; i < n; ++i) value *= i / (Rational(x) + i);
    return value;
  }
  return std::nullopt;
}

BigInterval enclose_log_beta(double low, double high, BetaRule rule, mpfr_prec_t bits) {
  BigFloat a(sum_bits, low);
  const BigFloat b(53, high);
  if (rule == BetaRule::integer_limit) {
    mpfr_ui_sub(a.get(), 1, a.get(), MPFR_RNDN);
    mpfr_sub_d(a.get(), a.get(), high, MPFR_RNDN);
  }
  BigFloat sum(sum_bits);
  mpfr_add(sum.get(), a.get(), b.get(), MPFR_RNDN);
  for (BigFloat* x : {&a, &sum}) mpfr_prec_round(x->get(), mpfr_min_prec(x->get()), MPFR_RNDN);
  // The terms may cancel, so each needs as many more bits as its argument has before the point.
  const auto term = [bits](const BigFloat& x) {
    return log_gamma(x, bits + std::max<mpfr_exp_t>(mpfr_get_exp(x.get()), 0));
  };
  return BigInterval(bits + sum_bits / 2) + term(a) + term(b) - term(sum);
}

TrueTensor define_all(const BetaProblem& problem, BetaOutput output) {
  TruthBuilder y(problem.a.dtype(), validate(problem));
  for_each_index(y.size(), [&](Index i) {
    y.set(i, define_beta(problem.a.at(i), problem.b.at(i), output, y.format()));
  });
  return std::move(y).finish();
}

}  // namespace

const Signature& beta_signature() {
  static const Signature signature = {
      .axes = {{"n", AxisRole::independent}},
      .inputs = {{"a", "*n", types::floats()}, {"b", "*n", types::floats()}},
      .outputs = {{"y", "*n", "a"}}};
  return signature;
}

Shape validate(const BetaProblem& problem) {
  return beta_signature().bind({{"a", &problem.a}, {"b", &problem.b}}).shape_of("y");
}

BetaRule beta_rule(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return BetaRule::nan_argument;
  const double low = std::min(a, b);
  const double high = std::max(a, b);
  if (low == -infinity) return BetaRule::negative_infinity;
  if (low < 0 && is_integer(low))
    return high >= 1 && high <= -low && is_integer(high) ? BetaRule::integer_limit
                                                         : BetaRule::negative_integer;
  if (high < 0 && is_integer(high)) return BetaRule::negative_integer;
  if (a == 0 && b == 0 && std::signbit(a) != std::signbit(b)) return BetaRule::opposite_zeros;
  if (a == 0 || b == 0) return BetaRule::zero;
  if (high == infinity)
    return low > 0 ? BetaRule::infinity_and_positive : BetaRule::infinity_and_negative;
  const ExactSum sum(a, b);
  if (sum.head <= 0 && sum.tail == 0 && is_integer(sum.head)) return BetaRule::sum_at_pole;
  return BetaRule::regular;
}

double beta_from_table(BetaRule rule, double a, double b, BetaOutput output) {
  const bool log = output == BetaOutput::betaln;
  switch (rule) {
    case BetaRule::negative_integer:
    case BetaRule::opposite_zeros:
      return log ? infinity : not_a_number;
    case BetaRule::zero:
      return log ? infinity : std::copysign(infinity, a == 0 ? a : b);
    case BetaRule::infinity_and_negative:
      return !log && gamma_is_negative(std::min(a, b)) ? -infinity : infinity;
    case BetaRule::infinity_and_positive:
    case BetaRule::sum_at_pole:
      return log ? -infinity : 0;
    default:
      return not_a_number;
  }
}

bool beta_is_negative(double a, double b) {
  const double low = std::min(a, b);
  const double high = std::max(a, b);
  if (low > 0) return false;
  if (is_integer(low)) return high < 0x1p53 && static_cast<Index>(high) % 2 != 0;
  bool negative = gamma_is_negative(a) != gamma_is_negative(b);
  if (const ExactSum sum(a, b); sum.head < 0) {
    const Index floor = floor_below_2_53(sum.head) - (is_integer(sum.head) && sum.tail < 0 ? 1 : 0);
    negative = negative != (floor % 2 != 0);
  }
  return negative;
}

std::optional<TrueValue> define_beta(double a, double b, BetaOutput output, const Format& format) {
  const BetaRule rule = beta_rule(a, b);
  if (!needs_computing(rule)) return TrueValue{beta_from_table(rule, a, b, output)};
  const double low = std::min(a, b);
  const double high = std::max(a, b);
  if (const std::optional<Rational> exact = rational_beta(low, high)) {
    if (output == BetaOutput::beta) return round_exact(*exact, format);
    return round_by_refining(
        format, [&](mpfr_prec_t bits) { return log(BigInterval(*exact * exact->sign(), bits)); });
  }
  const auto log_beta = [&](mpfr_prec_t bits) { return enclose_log_beta(low, high, rule, bits); };
  if (output == BetaOutput::betaln) return round_by_refining(format, log_beta);
  const auto magnitude =
      round_by_refining(format, [&](mpfr_prec_t bits) { return exp(log_beta(bits)); });
  return magnitude && beta_is_negative(a, b) ? -*magnitude : magnitude;
}

TrueTensor beta_by_definition(const BetaProblem& problem) {
  return define_all(problem, BetaOutput::beta);
}

TrueTensor betaln_by_definition(const BetaProblem& problem) {
  return define_all(problem, BetaOutput::betaln);
}

}  // namespace lastbit
