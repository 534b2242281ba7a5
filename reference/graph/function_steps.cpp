// The elementary functions. Their values come from the project's own exp, log and sine, with errors
// in u = 2^-53. An argument's radius is multiplied by the steepest slope within it.
#include <numbers>

#include "reference/exact/series.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"
#include "reference/formula/real.hpp"
#include "reference/graph/steps.hpp"

namespace lastbit {
namespace {

constexpr double largest_exponent = 700;
// Covers the roundings in a slope.
constexpr double far_upward = 1 + 0x1p-30;

// An argument's centre and radius, and exp(-scale |centre|) where the function uses that.
struct Point {
  double x;
  double r;
  double e;
};

// At least exp(distance + r), given that e is exp(distance).
double exp_within(double e, double distance, double r) {
  return (r < 1 ? e * (1 + r + r * r) : std::exp(distance + r)) + underflow;
}

// What exponentiate() errs by.
double error_of_exp(double x, double e) {
  return e == 0 ? underflow : e * (2 * std::abs(x) + 17) * roundoff;
}

Estimate exp_at(Point p) {
  if (p.x > largest_exponent) return p.x == INFINITY ? Estimate{INFINITY} : unknown_ball;
  if (p.x == -INFINITY) return {};
  const double own = p.x == 0 ? 0 : error_of_exp(p.x, p.e);
  const double given = p.r < 1 ? (p.e + own) * p.r * (1 + p.r) : std::exp(p.x + p.r);
  return {p.e, own + given * far_upward};
}

// For |x| <= 1/2, where 16 terms leave under u, and their roundings are under 8 u.
double series_of_expm1(double x) {
  double sum = 1;
  for (int k = 16; k >= 2; --k) sum = 1 + sum * x / k;
  return sum * x;
}

Estimate expm1_at(Point p) {
  if (std::abs(p.x) > 0.5) return exp_at(p) + Estimate{-1};
  const double value = series_of_expm1(p.x);
  return {value, 10 * roundoff * std::abs(value) + p.r * exp_within(p.e, p.x, p.r) * far_upward};
}

// The logarithm of `whole`, which is 1 + excess. Each is within u of itself.
Estimate log_at(double whole, double excess, double r) {
  if (whole == INFINITY) return {INFINITY};
  if (whole < -r) return {NAN};
  if (whole == 0 && r == 0) return {-INFINITY};
  if (whole < 0x1p-990 || whole > 0x1p990) return unknown_ball;
  const double value = excess >= 0 ? log_1_plus(excess) : -log_1_plus(-excess / whole);
  const double room = whole * (1 - 2 * roundoff) - r;
  return {value, room > 0 ? 20 * roundoff * std::abs(value) + r / room * far_upward : INFINITY};
}

// A ball that reaches below 0 is taken to stop there, as a sum of squares does.
Estimate sqrt_at(Point p) {
  if (p.x < 0) return p.x < -p.r ? Estimate{NAN} : unknown_ball;
  const double root = std::sqrt(p.x);
  if (root == INFINITY) return {root};
  const double own = std::fma(root, root, -p.x) == 0 ? 0 : roundoff * root;
  const double given = p.r >= p.x ? std::sqrt(p.r) : p.r / (root + std::sqrt(p.x - p.r));
  return {root, own + given * far_upward};
}

Estimate rsqrt_at(Point p) {
  const double value = 1 / std::sqrt(p.x);
  if (p.x < -p.r || p.x == INFINITY || (p.x == 0 && p.r == 0)) return {value};
  if (p.x <= p.r) return {value, INFINITY};
  return {value, value * (3 * roundoff + p.r / (p.x - p.r) / 2) * far_upward};
}

Estimate sigmoid_at(Point p) {
  const double value = (p.x < 0 ? p.e : 1) / (1 + p.e);
  const double own =
      p.x == 0 || std::isinf(p.x) ? 0 : error_of_exp(p.x, p.e) + 3 * roundoff * value;
  const double slope = std::min(0.25, exp_within(p.e, -std::abs(p.x), p.r));
  return {value, own + std::min(p.r * slope * far_upward, 1.0)};
}

// tanh|x| is -m / (2 + m) for m = expm1(-2|x|).
Estimate tanh_at(Point p) {
  if (std::isinf(p.x)) return {std::copysign(1.0, p.x)};
  const double exponent = -2 * std::abs(p.x);
  const double m = exponent >= -0.5 ? series_of_expm1(exponent) : p.e - 1;
  const double size = -m / (2 + m);
  const double slope = std::min(1.0, 4 * exp_within(p.e, exponent, 2 * p.r));
  return {std::copysign(size, p.x), 64 * roundoff * size + std::min(p.r * slope * far_upward, 2.0)};
}

Estimate softplus_at(Point p) {
  if (std::isinf(p.x)) return {std::max(p.x, 0.0)};
  const double value = std::max(p.x, 0.0) + log_1_plus(p.e);
  const double slope = p.x < 0 ? std::min(1.0, exp_within(p.e, p.x, p.r)) : 1;
  return {value, error_of_exp(p.x, p.e) + 18 * roundoff * value + p.r * slope * far_upward};
}

// Here e is gelu(z) for z = -|x| sqrt(2), which is z (1 - erf|x|) / 2. Near 0 that would cancel.
Estimate erf_at(Point p) {
  if (std::isinf(p.x)) return {std::copysign(1.0, p.x)};
  const double size = std::abs(p.x);
  double value = 1 + std::numbers::sqrt2 * p.e / size;
  if (size < 0.5) {
    double sum = 0;
    for (int k = 14; k >= 0; --k) sum = 1.0 / (2 * k + 1) - sum * size * size / (k + 1);
    value = 2 * std::numbers::inv_sqrtpi * size * sum;
  }
  const double near = std::max(size - p.r, 0.0);
  const double given = p.r == 0 ? 0 : std::min(1.13 * std::exp(-near * near) * p.r, 2.0);
  return {std::copysign(value, p.x), 128 * roundoff * value + given};
}

Estimate wave_at(Point p, bool cosine) {
  static const Constant half_turns = constant_from(reciprocal(pi(160), 160).enclose(160));
  const double size = std::abs(p.x);
  if (size > 0x1p50) return size == INFINITY ? Estimate{NAN} : unknown_ball;
  if (size == 0) return {cosine ? 1.0 : p.x, std::min(p.r, 2.0)};
  double value = 0;
  waves(size, {&half_turns.head, 1}, {&half_turns.tail, 1}, cosine, &value);
  return {!cosine && p.x < 0 ? -value : value,
          20 * roundoff * std::abs(value) + 0x1p-96 * size + 0x1p-1000 + std::min(p.r, 2.0)};
}

void activate(primitive::Activation kind, const Balls& x, Balls& out) {
  estimate(kind, out.size())(0, std::array{&x}, out);
}

// Sets each centre to exp(exponent(x)).
template <class Exponent>
void prepare(const Balls& x, Balls& out, Exponent exponent) {
  for (Index i = 0; i < out.size(); ++i) {
    const double own = exponent(x.centres[i]);
    out.centres[i] = own < largest_exponent ? std::max(own, -1000.0) : largest_exponent;
  }
  exponentiate(out.centres);
}

template <class Function>
void apply(const Balls& x, Balls& out, Function function) {
  for (Index i = 0; i < out.size(); ++i) {
    const auto [centre, radius] = x.view()[i];
    const bool is_known = radius < INFINITY;
    const Estimate y = std::isnan(centre)
                           ? Estimate{NAN}
                           : function(Point{centre, is_known ? radius : 0, out.centres[i]});
    out.view().set(i, {y.centre, is_known && y.radius < INFINITY ? y.radius : INFINITY});
  }
}

void estimate_erf(const Balls& x, Balls& out) {
  thread_local Balls z;
  resize(z, x.size());
  for (Index i = 0; i < x.size(); ++i)
    z.view().set(i, {-std::abs(x.centres[i]) * std::numbers::sqrt2});
  activate(primitive::Activation::gelu, z, out);
  apply(x, out, erf_at);
}

}  // namespace

void estimate_function(Step step, const Balls& x, Balls& out) {
  if (step == Step::exp || step == Step::expm1) prepare(x, out, std::identity());
  if (step == Step::sigmoid || step == Step::softplus)
    prepare(x, out, [](double value) { return -std::abs(value); });
  if (step == Step::tanh) prepare(x, out, [](double value) { return -2 * std::abs(value); });
  switch (step) {
    case Step::exp:
      return apply(x, out, [](Point p) { return exp_at(p); });
    case Step::expm1:
      return apply(x, out, expm1_at);
    case Step::log:
      return apply(x, out, [](Point p) { return log_at(p.x, p.x - 1, p.r); });
    case Step::log1p:
      return apply(x, out, [](Point p) { return log_at(1 + p.x, p.x, p.r); });
    case Step::sqrt:
      return apply(x, out, sqrt_at);
    case Step::rsqrt:
      return apply(x, out, rsqrt_at);
    case Step::sigmoid:
      return apply(x, out, [](Point p) { return sigmoid_at(p); });
    case Step::tanh:
      return apply(x, out, tanh_at);
    case Step::softplus:
      return apply(x, out, softplus_at);
    case Step::erf:
      return estimate_erf(x, out);
    case Step::sin:
    case Step::cos:
      return apply(x, out, [=](Point p) { return wave_at(p, step == Step::cos); });
    case Step::gelu:
      return activate(primitive::Activation::gelu, x, out);
    case Step::gelu_tanh:
      return activate(primitive::Activation::gelu_tanh, x, out);
    default:
      return activate(primitive::Activation::silu, x, out);
  }
}

}  // namespace lastbit
