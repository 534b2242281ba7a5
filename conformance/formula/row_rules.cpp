// The rules of the primitives that reduce a row. Each bounds a family of algorithms, and not one
// sequence of steps.
#include "conformance/formula/row_sums.hpp"
#include "conformance/formula/rules.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Bounded>;

std::span<double> errors_of(Bounded row) { return {row.errors, row.errors + row.size}; }
std::span<const double> values_of(Bounded row) { return {row.values, row.values + row.size}; }
void fill(Bounded row, double error) { std::fill_n(row.errors, row.size, error); }

// The root of the mean of the squares of x - shift. It uses `scratch`.
double rms_of(const double* x, double shift, std::span<double> scratch) {
  each(std::ssize(scratch), [=](Index i) { scratch[i] = (x[i] - shift) * (x[i] - shift); });
  return std::sqrt(rounded_sum_of(scratch) / static_cast<double>(scratch.size()));
}

}  // namespace

// Subtracting the greatest score m, changing the base and exp move the logarithm of weight j by at
// most r_j = 4 u_c (|x_j| + |m|) + e_x. So the logarithm of their sum moves by at most
// log(sum p_j exp(r_j)). The sum's n additions, a rescaling and the logarithm add the rest of
// E_lse.
void bound_softmax(const Arithmetic& arithmetic, bool logarithm, Bounded x, Bounded y) {
  const double u = arithmetic.u_c;
  const double top = greatest_of(values_of(x));
  if (!is_finite(greatest_of(errors_of(x)))) return fill(y, excused);
  if (!is_finite(top)) return fill(y, 0);
  // Past this, the rounding of m alone can make exp overflow.
  if (8 * u * std::abs(top) > std::log(arithmetic.compute.max) / 2) return fill(y, excused);
  const bool coarse_exp = arithmetic.input.bits() == 16 && !arithmetic.for_lean;
  const double e_x = std::max(coarse_exp ? 0x1p-12 : 0x1p-22, 4 * u);
  const std::span weights = errors_of(y);
  each(y.size, [=](Index i) { weights[i] = x.values[i] - top; });
  exponentiate(weights);
  const double sum = rounded_sum_of(weights);
  const auto n = static_cast<double>(y.size);
  double of_sum = n * arithmetic.u_a;
  // An online softmax rescales its sum whenever the maximum rises.
  if (arithmetic.for_expected)
    of_sum =
        std::min(of_sum, expected_sum_error(weights, arithmetic.accumulator.unit_roundoff()) / sum +
                             rises_of(values_of(x)) * arithmetic.u_a);
  each(y.size, [=](Index i) {
    const double r = x.errors[i] + 4 * u * (finite_size(x.values[i]) + std::abs(top)) + e_x;
    weights[i] = std::min(x.values[i] - top + r, 700.0);
  });
  exponentiate(weights);
  const double least = std::max(flushed_below, arithmetic.tiny);
  const double of_lse = std::log(rounded_sum_of(weights) / sum) + u + n * least + of_sum +
                        4 * arithmetic.u_a + 4 * u * std::abs(top + std::log(sum));
  if (logarithm)
    return each(y.size, [=, most = arithmetic.compute.max / 4](Index i) {
      const double size = std::abs(x.values[i]);
      const double error = x.errors[i] + of_lse + 4 * u * (size + std::abs(y.values[i]));
      y.errors[i] = size == INFINITY ? 0 : size > most ? excused : error;
    });
  // That is t * expm1(r + E_lse), and a weight stays within [0, 1].
  each(y.size, [=, factor = std::exp(of_lse) / sum](Index i) {
    const double error = std::min(weights[i] * factor - y.values[i] + least, 1.0);
    y.errors[i] = x.values[i] == -INFINITY ? 0 : error;
  });
}

// The sum of n squares, eps, the root and the quotient move z by (n + 8) u_a of itself. A mean errs
// by that share of rms(x), which moves each z by that share of rms(x)/s, and moves s no more. That
// admits two passes and Welford's method, but not mean(x^2) - mean^2, which errs by its square.
// Errors e in x move s, and the mean, by at most rms(e).
void bound_normalise(const Arithmetic& arithmetic, const primitive::Normalise& form, Bounded x,
                     Bounded y) {
  const auto n = static_cast<double>(y.size);
  const double given = rms_of(x.errors, 0, errors_of(y));
  if (!is_finite(given)) return fill(y, excused);
  const double rms = rms_of(x.values, 0, errors_of(y));
  if (!is_finite(rms)) return fill(y, 0);
  const double spread =
      form.centred ? rms_of(x.values, sum_of(values_of(x)).centre / n, errors_of(y)) : rms;
  const double square = spread * spread + form.eps;
  const double s = std::sqrt(square);
  const double most = std::min(arithmetic.compute.max, arithmetic.accumulator.max) / 2;
  if (square < flushed_below || n * (rms + given) * (rms + given) + form.eps > most || given >= s)
    return fill(y, excused);
  const double sums = (n + 8) * arithmetic.u_a;
  double of_mean = form.centred ? sums * (1 + rms / s) : 0;
  double own = form.centred ? of_mean : std::expm1(sums);
  if (arithmetic.for_expected) {
    // rms_of() has left the squares there.
    const double u = arithmetic.accumulator.unit_roundoff();
    const double of_squares = expected_sum_error(errors_of(y), u) / (n * square);
    if (form.centred)
      of_mean =
          std::min(of_mean, (expected_mean_error(values_of(x), u) + 8 * arithmetic.u_a * rms) / s);
    own = std::min(own, of_mean + of_squares + 8 * arithmetic.u_a);
  }
  // Each square may underflow, and so may eps.
  own += 2 * arithmetic.tiny / square;
  each(y.size, [=, per_error = 1 / (s - given), shift = form.centred ? given : 0,
                least = std::max(flushed_below, arithmetic.tiny)](Index i) {
    const double size = std::abs(y.values[i]);
    const double moved = (x.errors[i] + shift + size * given) * per_error;
    y.errors[i] = moved + own * (size + moved) + of_mean + least;
  });
}

// Each of j additions errs by at most u_a of a partial sum, in any order. None errs while the terms
// are multiples of one power of two, and their sizes add up to few enough of it.
void bound_cumsum(const Arithmetic& arithmetic, Bounded x, Bounded y) {
  const Format& accumulator = arithmetic.accumulator;
  const double exact_steps = 1 / accumulator.unit_roundoff();
  const double least = std::max(arithmetic.tiny, accumulator.min_subnormal());
  double given = 0;
  double size = 0;
  double finest = INFINITY;
  for (Index j = 0; j < y.size; ++j) {
    const double term = finite_size(x.values[j]);
    given += x.errors[j];
    size += term + x.errors[j];
    finest = std::min(finest, lowest_bit(term));
    const bool exact = given == 0 && size < finest * exact_steps && finest >= least;
    const double own = static_cast<double>(j) * (arithmetic.u_a * size + least);
    y.errors[j] = size > accumulator.max ? excused : exact ? 0 : given + own;
  }
}

BoundRow rule(const primitive::Softmax& form, const Site& site) {
  return [&form, &arithmetic = site.arithmetic](Index, Arguments arguments, Bounded y) {
    if (y.size > 0) bound_softmax(arithmetic, form.logarithm, arguments[0], y);
  };
}

BoundRow rule(const primitive::Normalise& form, const Site& site) {
  return [&form, &arithmetic = site.arithmetic](Index, Arguments arguments, Bounded y) {
    if (y.size > 0) bound_normalise(arithmetic, form, arguments[0], y);
  };
}

BoundRow rule(const primitive::Cumsum&, const Site& site) {
  return [&arithmetic = site.arithmetic](Index, Arguments arguments, Bounded y) {
    bound_cumsum(arithmetic, arguments[0], y);
  };
}

// Each of n additions errs by at most u_a of a partial sum, in any order.
BoundRow rule(const primitive::Sum&, const Site& site) {
  return [&arithmetic = site.arithmetic](Index, Arguments arguments, Bounded y) {
    const Bounded x = arguments[0];
    const double given = rounded_sum_of(errors_of(x));
    const double size = profile_of(values_of(x)).sum + given;
    const double own = static_cast<double>(x.size + 4) * (arithmetic.u_a * size + arithmetic.tiny);
    y.errors[0] = size > arithmetic.accumulator.max ? excused : given + own;
  };
}

}  // namespace lastbit
