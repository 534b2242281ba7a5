// The estimates of the activations and the waves.
#include "reference/exact/series.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"
#include "reference/formula/real.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Balls* const>;
using primitive::Activation;

// No activation has a slope above this.
constexpr double most_slope = 1.2;

// x times a gate that errs by that share of itself. A gate of 0 stands for a product below `least`.
// An infinite x is left to the definition.
inline Estimate gated(Estimate x, double gate, double relative, double least) {
  const double value = x.centre * gate;
  const double own = x.centre == 0 ? 0 : gate == 0 ? least : std::abs(value) * relative + 0x1p-1000;
  const double radius = own + most_slope * x.radius;
  const double of_special = std::abs(x.centre) == INFINITY ? INFINITY : x.radius;
  return {value, is_finite(x.centre) ? radius : of_special};
}

// The gate 1 / (1 + exp(-v)), where v = x (linear + cubic x^2) errs by at most 8 u of itself. With
// exp's own error that is (10|v| + 16) u of e = exp(-|v|), which counts in full only where v < 0.
void logistic(const Balls& argument, double linear, double cubic, Balls& out) {
  const auto x = argument.view();
  const auto y = out.view();
  const auto v_at = [=](Index i) {
    const double held = std::clamp(x.centres[i], -1e4, 1e4);
    return held * (linear + cubic * held * held);
  };
  each(out.size(), [=](Index i) { y.centres[i] = -std::abs(v_at(i)); });
  exponentiate(out.centres);
  each(out.size(), [=](Index i) {
    const double v = v_at(i);
    const double e = y.centres[i];
    y.set(i, gated(x[i], (v < 0 ? e : 1) / (1 + e), (v < 0 ? 40 - 10.1 * v : 40) * roundoff,
                   1024 * underflow));
  });
}

// The normal distribution's upper tail Q and density, at multiples of 1/16.
struct NormalTable {
  static constexpr double step = 0x1p-4;
  // Past this, |x| Q(|x|) is below the density here, which is below 2^-289.
  static constexpr double last = 20;
  std::vector<double> tails;
  std::vector<double> densities;

  NormalTable() {
    constexpr mpfr_prec_t bits = 80;
    const Real height = reciprocal(sqrt(pi(bits) * Real(2), bits), bits);
    for (int i = 0; i * step <= last; ++i) {
      const double z = i * step;
      tails.push_back(normal_cdf(Real(-z), bits).nearly());
      densities.push_back((exp(Real(-z * z / 2), bits) * height).nearly());
    }
  }
};

// Q(z + h) = Q(z) - density(z) * integral of exp(-z t - t^2/2) from 0 to h, with |h| <= 1/32. The
// integrand's series has c[k+1] = -(z h c[k] + h^2 c[k-1]) / (k+1), and |z h| <= 5/8, so 17 terms
// leave under u. Their roundings are under 40 u of |h| density(z), which is at most 1.3 Q(z + h).
// The table, the last steps and the product with x add under 20 u. Proved.
void normal(const Balls& argument, Balls& out) {
  static const NormalTable table;
  const auto x = argument.view();
  const auto y = out.view();
  const auto held = [=](Index i) {
    return std::abs(x.centres[i]) < NormalTable::last ? std::abs(x.centres[i]) : NormalTable::last;
  };
  const auto nearest_entry = [=](Index i) {
    constexpr double shifter = 0x1p52 * NormalTable::step;
    return held(i) + shifter - shifter;
  };
  // The table is read apart, since a loop that reads it is not vectorised.
  for (Index i = 0; i < out.size(); ++i) {
    const auto entry = static_cast<int>(nearest_entry(i) / NormalTable::step);
    y.set(i, {table.tails[entry], table.densities[entry]});
  }
  each(out.size(), [=](Index i) {
    const auto [tail_at_z, density] = y[i];
    const double z = nearest_entry(i);
    const double h = held(i) - z;
    double before = 0;
    double term = 1;
    double sum = 1;
#pragma GCC unroll 16
    for (int k = 1; k <= 16; ++k) {
      const double next = (z * h * term + h * h * before) * (-1.0 / k);
      before = term;
      term = next;
      sum += next * (1.0 / (k + 1));
    }
    const double tail = held(i) < NormalTable::last ? tail_at_z - density * h * sum : 0;
    y.set(i, gated(x[i], x.centres[i] < 0 ? tail : 1 - tail, 80 * roundoff, 0x1p-289));
  });
}

}  // namespace

EstimateRow estimate(const Activation& kind, Index) {
  static const double linear = sqrt(Real(8) * reciprocal(pi(80), 80), 80).nearly();
  return [kind](Index, Arguments arguments, Balls& out) {
    if (kind == Activation::gelu) return normal(*arguments[0], out);
    if (kind == Activation::silu) return logistic(*arguments[0], 1, 0, out);
    logistic(*arguments[0], linear, linear * 0.044715, out);
  };
}

// tanh(y) is (1 - e) / (1 + e) for e = exp(-2y). The error of e moves that by under 10 u, and the
// other steps by under 6 u. No slope is above 1.
EstimateRow estimate(const primitive::Cap& cap, Index) {
  return [limit = cap.limit](Index, Arguments arguments, Balls& out) {
    const auto x = arguments[0]->view();
    const auto y = out.view();
    each(out.size(), [=](Index i) {
      const double twice = 2 * (std::abs(x.centres[i]) / limit);
      y.centres[i] = twice < 1000 ? -twice : -1000;
    });
    exponentiate(out.centres);
    each(out.size(), [=](Index i) {
      const auto [centre, radius] = x[i];
      const double value = std::copysign(limit * ((1 - y.centres[i]) / (1 + y.centres[i])), centre);
      const double own = centre == 0 ? 0 : 20 * roundoff * limit + 0x1p-1000;
      y.set(i, std::isnan(centre) ? x[i] : Estimate{centre == 0 ? 0 : value, radius + own});
    });
  };
}

EstimateRow estimate(const primitive::Wave& wave, Index width) {
  constexpr mpfr_prec_t bits = 160;
  std::vector<double> heads;
  std::vector<double> tails;
  const Real ratio = frequency(wave.theta, 1, std::max<Index>(width, 1), bits);
  // In half turns for each position.
  for (Real rate = reciprocal(pi(bits), bits); std::ssize(heads) < width; rate = rate * ratio) {
    const Constant parts = constant_from(rate.enclose(bits));
    heads.push_back(parts.head);
    tails.push_back(parts.tail);
  }
  return [=](Index, Arguments arguments, Balls& out) {
    const double position = arguments[0]->centres[0];
    if (position == 0) return out.fill({wave.cosine ? 1.0 : 0.0});
    waves(position, heads, tails, wave.cosine, out.centres.data());
    each(width, [position, y = out.view(), rates = heads.data()](Index i) {
      y.radii[i] =
          20 * roundoff * std::abs(y.centres[i]) + 0x1p-96 * position * rates[i] + 0x1p-1000;
    });
  };
}

}  // namespace lastbit
