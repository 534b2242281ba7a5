#include "reference/ops/quantile/definition.hpp"

#include <algorithm>
#include <cmath>

#include "reference/exact/rounding.hpp"
#include "reference/exact/truth_builder.hpp"

namespace lastbit {
namespace {

// The zero-based, real index of a continuous method.
Rational continuous_index(QuantileMethod method, double q, double count) {
  // Hyndman and Fan's alpha and beta, in twenty-fourths.
  constexpr std::array<std::array<double, 2>, 6> constants = {
      {{24, 24}, {0, 24}, {12, 12}, {0, 0}, {8, 8}, {9, 9}}};
  const auto [alpha, beta] = constants.at(static_cast<std::size_t>(method));
  return (Rational(q) * (24 * (count + 1) - alpha - beta) + (alpha - 24)) / 24;
}

}  // namespace

const Signature& quantile_signature() {
  using enum AxisRole;
  static const Signature signature = {
      .axes = {{"Q", listed}, {"slices", independent}, {"n", sorted}},
      .inputs = {{"x", "*slices n", types::floats()},
                 {.name = "q", .axes = "Q", .types = {DType::f64}, .range = {{0, 1}}}},
      .outputs = {{"y", "Q *slices", "x"}},
      .placed_by = "axis"};
  return signature;
}

Shape validate(const QuantileProblem& problem) {
  return quantile_signature()
      .bind({{"x", &problem.x}, {"q", &problem.q}}, problem.axis)
      .shape_of("y");
}

QuantilePosition quantile_position(QuantileMethod method, double q, Index count) {
  const auto between = [count](Index low, Index high, Rational weight) {
    return QuantilePosition{std::clamp<Index>(low, 0, count - 1),
                            std::clamp<Index>(high, 0, count - 1), std::move(weight)};
  };
  const auto at = [&](Index index) { return between(index, index, 0); };
  const auto n = static_cast<double>(count);
  if (is_continuous(method)) {
    const Rational h = continuous_index(method, q, n);
    const Index low = h.floor();
    return between(low, h.ceil(), h - static_cast<double>(low));
  }
  const Rational p = Rational(q) * (method < QuantileMethod::inverted_cdf ? n - 1 : n);
  switch (method) {
    case QuantileMethod::lower:
      return at(p.floor());
    case QuantileMethod::higher:
      return at(p.ceil());
    case QuantileMethod::nearest:
      return at(p.nearest());
    case QuantileMethod::midpoint:
      return between(p.floor(), p.ceil(), 0.5);
    case QuantileMethod::inverted_cdf:
      return at(p.ceil() - 1);
    case QuantileMethod::averaged_inverted_cdf:
      return between(p.ceil() - 1, p.floor(), 0.5);
    default:
      return at(p.nearest() - 1);
  }
}

TrueValue interpolate_exactly(double low, double high, const Rational& weight,
                              const Format& format) {
  // A -0 sorts first, so `high` is -0 only if both are.
  if (low == high) return {high};
  if (std::isinf(low) || std::isinf(high)) return {low + high};
  return round_exact((Rational(high) - low) * weight + low, format);
}

TrueTensor quantile_by_definition(const QuantileProblem& problem) {
  TruthBuilder y(problem.x.dtype(), validate(problem));
  const Slices slices(problem.x.shape(), problem.axis);
  for (Index slice = 0; slice < slices.count() && y.size() > 0; ++slice) {
    std::vector<double> sorted(slices.length);
    for (Index i = 0; i < slices.length; ++i) sorted[i] = problem.x.at(slices.flat(slice, i));
    const bool had_nan = std::erase_if(sorted, [](double x) { return std::isnan(x); }) > 0;
    if (had_nan && problem.nan_policy == NanPolicy::propagate) sorted.clear();
    std::ranges::sort(sorted, [](double a, double b) {
      return a < b || (a == b && std::signbit(a) && !std::signbit(b));
    });
    for (Index i = 0; i < problem.q.size(); ++i) {
      TrueValue value{std::numeric_limits<double>::quiet_NaN()};
      if (!sorted.empty()) {
        const auto [low, high, weight] =
            quantile_position(problem.method, problem.q.at(i), std::ssize(sorted));
        value = interpolate_exactly(sorted[low], sorted[high], weight, y.format());
      }
      y.set(i * slices.count() + slice, value);
    }
  }
  return std::move(y).finish();
}

}  // namespace lastbit
