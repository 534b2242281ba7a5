// The steps that move, combine and compare values one by one.
#include <numeric>

#include "reference/formula/each.hpp"
#include "reference/graph/steps.hpp"

namespace lastbit {
namespace {

template <class Function>
void of_one(BallArguments arguments, Balls& out, Function function) {
  each(out.size(),
       [=, x = arguments[0]->view(), y = out.view()](Index i) { y.set(i, function(x[i])); });
}

template <class Function>
void of_two(BallArguments arguments, Balls& out, Function function) {
  each(out.size(), [=, a = arguments[0]->view(), b = arguments[1]->view(),
                    y = out.view()](Index i) { y.set(i, function(a[i], b[i])); });
}

// The ball operators leave an infinity open, but it is certain where both signs are.
void settle_infinities(BallArguments arguments, Balls& out) {
  const auto has_sign = [](Estimate x) { return x.radius == 0 || std::abs(x.centre) > x.radius; };
  for (Index i = 0; i < out.size(); ++i) {
    if (out.radii[i] < INFINITY) continue;
    const Estimate a = arguments[0]->view()[i];
    const Estimate b = arguments[1]->view()[i];
    const bool is_special = !is_finite(a.centre) || !is_finite(b.centre) || b.centre == 0;
    const bool is_nan = std::isnan(a.centre) || std::isnan(b.centre);
    const bool certain = is_nan ? is_finite(a.radius + b.radius) : has_sign(a) && has_sign(b);
    out.radii[i] = is_special && certain ? 0 : INFINITY;
  }
}

// The loser counts only as far as it can reach past the winner.
inline Estimate greater_of(Estimate a, Estimate b) {
  const bool takes_a = a.centre >= b.centre || std::isnan(a.centre);
  const double gap = std::abs(a.centre - b.centre) * (1 - 0x1p-50);
  const double beyond = (takes_a ? b.radius : a.radius) - gap;
  const double own = takes_a ? a.radius : b.radius;
  const double radius = beyond > own ? beyond * upward : own;
  return {takes_a ? a.centre : b.centre, a.radius + b.radius < INFINITY ? radius : INFINITY};
}

inline Estimate negated(Estimate x) { return {-x.centre, x.radius}; }

// An answer of 0 or 1 that could be the other has the radius 1.
template <class Comparison>
void compare(BallArguments arguments, Balls& out, Comparison holds) {
  of_two(arguments, out, [=](Estimate a, Estimate b) {
    const double reach = (a.radius + b.radius) * upward;
    const double doubt = reach > 0 && std::abs(a.centre - b.centre) <= reach ? 1 : 0;
    return Estimate{holds(a.centre, b.centre) ? 1.0 : 0.0, reach < INFINITY ? doubt : INFINITY};
  });
}

// Under a doubtful condition the ball holds both answers.
void select(BallArguments arguments, Balls& out) {
  each(out.size(), [condition = arguments[0]->view(), a = arguments[1]->view(),
                    b = arguments[2]->view(), y = out.view()](Index i) {
    const bool takes_a = condition.centres[i] != 0;
    const double own = takes_a ? a.radii[i] : b.radii[i];
    const double apart = a.centres[i] == b.centres[i] ? 0 : std::abs(a.centres[i] - b.centres[i]);
    const double other = (apart + (takes_a ? b.radii[i] : a.radii[i])) * upward;
    const double both = other + condition.radii[i] < INFINITY ? std::max(own, other) : INFINITY;
    y.set(i, {takes_a ? a.centres[i] : b.centres[i], condition.radii[i] == 0 ? own : both});
  });
}

// A rounding never falls, so the ends of the ball decide.
template <class Rounding>
void round_with(BallArguments arguments, Balls& out, Rounding rounded) {
  of_one(arguments, out, [=](Estimate x) {
    const double centre = rounded(x.centre);
    if (is_finite(centre) != is_finite(x.centre)) return unknown_ball;
    if (x.radius == 0) return Estimate{centre};
    const double reach = x.radius * upward + 2 * roundoff * std::abs(x.centre);
    const double low = rounded(x.centre - reach);
    const double high = rounded(x.centre + reach);
    return Estimate{centre,
                    is_finite(high - low) ? std::max(high - centre, centre - low) : INFINITY};
  });
}

// fmod is exact, and so is the rest for integers below 2^53.
Estimate quotient_of(Estimate a, Estimate b) {
  const double rest = std::fmod(a.centre, b.centre);
  if (!is_finite(rest) || std::abs(a.centre) > 0x1p53) return unknown_ball;
  const double down = rest != 0 && (rest < 0) != (b.centre < 0) ? 1 : 0;
  return {(a.centre - rest) / b.centre - down, a.radius + b.radius == 0 ? 0 : INFINITY};
}

Estimate common_bits_of(Estimate a, Estimate b) {
  if (!(std::abs(a.centre) + std::abs(b.centre) < 0x1p62)) return unknown_ball;
  const auto bits = [](Estimate x) { return static_cast<Index>(x.centre); };
  return {static_cast<double>(bits(a) & bits(b)), a.radius + b.radius == 0 ? 0 : INFINITY};
}

}  // namespace

void estimate_elements(const GraphNode& node, Index first, BallArguments arguments, Balls& out) {
  using enum Step;
  switch (node.step) {
    case constant:
      return out.fill({node.value});
    case iota:
      out.fill({});
      return std::iota(out.centres.begin(), out.centres.end(), static_cast<double>(first));
    case copy:
    case storable:
      out = *arguments[0];
      return;
    case negate:
      return of_one(arguments, out, [](Estimate x) { return negated(x); });
    case abs:
      return of_one(arguments, out,
                    [](Estimate x) { return Estimate{std::abs(x.centre), x.radius}; });
    case add:
      return of_two(arguments, out, std::plus<Estimate>());
    case multiply:
      of_two(arguments, out, std::multiplies<Estimate>());
      return settle_infinities(arguments, out);
    case divide:
      of_two(arguments, out, std::divides<Estimate>());
      return settle_infinities(arguments, out);
    case quotient:
      return of_two(arguments, out, quotient_of);
    case bit_and:
      return of_two(arguments, out, common_bits_of);
    case maximum:
      return of_two(arguments, out, [](Estimate a, Estimate b) { return greater_of(a, b); });
    case minimum:
      return of_two(arguments, out, [](Estimate a, Estimate b) {
        return negated(greater_of(negated(a), negated(b)));
      });
    case less:
      return compare(arguments, out, std::less<>());
    case less_equal:
      return compare(arguments, out, std::less_equal<>());
    case equal:
      return compare(arguments, out, std::equal_to<>());
    case is_nan:
      return of_one(arguments, out, [](Estimate x) {
        return Estimate{std::isnan(x.centre) ? 1.0 : 0.0, x.radius < INFINITY ? 0 : INFINITY};
      });
    case where:
      return select(arguments, out);
    case floor:
      return round_with(arguments, out, [](double x) { return std::floor(x); });
    case nearest:
      return round_with(arguments, out, [](double x) { return std::rint(x); });
    case narrow:
      return round_with(arguments, out, [&format = format_of(node.format.value())](double x) {
        return format.round(x);
      });
    default:
      return estimate_function(node.step, *arguments[0], out);
  }
}

}  // namespace lastbit
