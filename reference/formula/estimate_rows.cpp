// The estimates of the primitives that reduce a row.
#include <utility>

#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Balls* const>;

constexpr Estimate unknown = {0, INFINITY};
// Up to this, a relative error's square is small enough for the factors below to cover it.
constexpr double small = 0x1p-20;

double sum_of_radii(const Balls& x) {
  return rounded_sum_of(x.radii) * (1 + static_cast<double>(x.size() + 64) * roundoff);
}

// Takes `shift` from each element. -infinity stays exact.
void subtract(const Balls& x, Estimate shift, Balls& out) {
  each(out.size(), [=, from = x.view(), to = out.view()](Index i) {
    to.set(i, from[i] + Estimate{-shift.centre, shift.radius});
  });
}

// Sets `out` to exp(x - top) for exact x. A rounded difference d errs by u|d|, which makes
// (3|d| + 16) u with exp's own error.
void weigh(const Balls& x, double top, Balls& out) {
  const auto from = x.view();
  const auto to = out.view();
  each(out.size(), [=](Index i) { to.centres[i] = from.centres[i] - top; });
  exponentiate(out.centres);
  each(out.size(), [=](Index i) {
    const double fall = top - from.centres[i];
    const double error = to.centres[i] * (3.1 * fall + 17) * roundoff;
    to.radii[i] = fall == INFINITY ? 0 : to.centres[i] == 0 ? underflow : error;
  });
}

void softmax(const Balls& x, bool logarithm, Balls& out) {
  // Moving each score by r moves each weight's logarithm by at most 2r.
  const double moved = 2 * greatest_of(x.radii);
  const double top = greatest_of(x.centres);
  if (moved > small) return out.fill(unknown);
  if (!is_finite(top)) return out.fill({NAN});
  weigh(x, top, out);
  // The sum less one weight of exactly 1 keeps its own precision, which log(sum) needs.
  const Index leader = std::ranges::find(x.centres, top) - x.centres.begin();
  const auto y = out.view();
  y.set(leader, {});
  Estimate rest = sum_of(out.centres);
  rest.radius = (rest.radius + sum_of_radii(out)) * upward;
  if (logarithm) {
    const double log = log_1_plus(rest.centre);
    const double error = 17 * roundoff * log + rest.radius / (1 + rest.centre) * (1 + small);
    const bool alone = rest.radius == 0 && rest.centre == 0;
    subtract(x, {top}, out);
    return subtract(out, {log, alone ? 0 : error + moved}, out);
  }
  y.set(leader, {1});
  const double share = 1 / (1 + rest.centre);
  const double relative = (rest.radius * share + 3 * roundoff + moved) * (1 + 2 * small);
  each(out.size(), [=](Index i) {
    const double weight = y.centres[i] * share;
    y.set(i, {weight, (y.radii[i] * share + weight * relative) * (1 + 4 * small)});
  });
}

// The mean of balls whose centres and radii are finite.
Estimate mean_of(const Balls& x) {
  const Estimate sum = sum_of(x.centres);
  const auto count = static_cast<double>(x.size());
  const double mean = sum.centre / count;
  return {mean, ((sum.radius + sum_of_radii(x)) / count + roundoff * std::abs(mean)) * upward};
}

void normalise(const Balls& x, const primitive::Normalise& form, Balls& out) {
  if (!is_finite(greatest_of(x.radii))) return out.fill(unknown);
  if (!is_finite(rounded_sum_of(x.centres)))
    return out.fill(std::ranges::all_of(x.centres, is_finite) ? unknown : Estimate{NAN});
  thread_local Balls centred;
  if (form.centred) {
    centred.centres.resize(x.size());
    centred.radii.resize(x.size());
    // Differences from the first element are mostly exact, so a constant row gives exact zeros.
    subtract(x, {x.centres[0]}, centred);
    subtract(centred, mean_of(centred), centred);
  }
  const auto h = (form.centred ? std::as_const(centred) : x).view();
  const auto y = out.view();
  each(out.size(), [=](Index i) { y.set(i, h[i] * h[i]); });
  const Estimate square = mean_of(out) + Estimate{form.eps};
  if (square.centre == 0 && square.radius == 0) return out.fill({NAN});
  if (!(square.radius < small * square.centre)) return out.fill(unknown);
  // The root halves the relative error, and it and the reciprocal round once each.
  const double scale = 1 / std::sqrt(square.centre);
  const Estimate factor = {scale, scale * (0.51 * square.radius / square.centre + 2.1 * roundoff)};
  each(out.size(), [=](Index i) { y.set(i, h[i] * factor); });
}

}  // namespace

EstimateRow estimate(const primitive::Softmax& form, Index) {
  return [&](Index, Arguments arguments, Balls& out) {
    if (out.size() > 0) softmax(*arguments[0], form.logarithm, out);
  };
}

EstimateRow estimate(const primitive::Normalise& form, Index) {
  return [&](Index, Arguments arguments, Balls& out) {
    if (out.size() > 0) normalise(*arguments[0], form, out);
  };
}

// What each addition loses is added up apart, so the radius does not grow with the length.
EstimateRow estimate(const primitive::Cumsum&, Index) {
  return [](Index, Arguments arguments, Balls& out) {
    const auto x = arguments[0]->view();
    const auto y = out.view();
    double sum = 0;
    double lost = 0;
    double radius = 0;
    for (Index i = 0; i < out.size(); ++i) {
      const double error = error_of_sum(sum, x.centres[i]);
      const bool overflows = is_finite(sum) && is_finite(x.centres[i]) && !is_finite(error);
      sum += x.centres[i];
      radius += overflows ? INFINITY : x.radii[i];
      if (is_finite(error)) {
        radius += std::abs(error_of_sum(lost, error));
        lost += error;
      }
      y.set(i, Estimate{sum} + Estimate{lost, 2 * radius});
    }
  };
}

}  // namespace lastbit
