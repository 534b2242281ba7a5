// The rules of the primitives that move values, or combine them one by one.
#include "conformance/formula/rules.hpp"
#include "reference/formula/each.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Bounded>;

// `function` takes the argument's value and error.
template <class Function>
BoundRow of_one(Function function) {
  return [=](Index, Arguments arguments, Bounded y) {
    each(y.size,
         [=, x = arguments[0]](Index i) { y.errors[i] = function(x.values[i], x.errors[i]); });
  };
}

}  // namespace

// A value that the compute format does not hold is rounded when it is loaded. An index is exact.
BoundRow rule(const primitive::Input& input, const Site& site) {
  const Arithmetic& arithmetic = site.arithmetic;
  if (!is_float(input.tensor->dtype()) || arithmetic.compute.holds(input.tensor->format()))
    return [](Index, Arguments, Bounded y) { std::fill_n(y.errors, y.size, 0); };
  return [u = arithmetic.u_c, tiny = arithmetic.tiny](Index, Arguments, Bounded y) {
    each(y.size, [=](Index i) { y.errors[i] = u * finite_size(y.values[i]) + tiny; });
  };
}

BoundRow rule(const primitive::Constant& constant, const Site& site) {
  const double error = std::abs(site.arithmetic.compute.round(constant.value) - constant.value);
  return [=](Index, Arguments, Bounded y) { std::fill_n(y.errors, y.size, error); };
}

BoundRow rule(const primitive::Arrange& arrange, const Site&) {
  return [&](Index, Arguments arguments, Bounded y) {
    for (const primitive::Arrange::Run& run : arrange.runs)
      each(run.count, [run, y, x = arguments[run.argument]](Index i) {
        y.errors[run.to + i * run.to_step] = x.errors[run.from + i * run.from_step];
      });
  };
}

BoundRow rule(const primitive::Pick& pick, const Site&) {
  return [&](Index row, Arguments arguments, Bounded y) {
    const Index column = pick.column_of(row);
    y.errors[0] = column < 0 ? 0 : arguments[0].errors[column];
  };
}

BoundRow rule(const primitive::Negate&, const Site&) {
  return of_one([](double, double error) { return error; });
}

// Two inputs can only be added as they stand, which rounds once. Any other sum may be rearranged,
// as z*(1 + w) is into z + z*w, so it may round twice, each time by u_c of its terms' sizes.
BoundRow rule(const primitive::Add&, const Site& site) {
  const bool of_inputs = std::ranges::all_of(site.node.arguments, [&](int argument) {
    return std::holds_alternative<primitive::Input>(site.formula.nodes()[argument].primitive);
  });
  const double u = site.arithmetic.u_c;
  return [=, of_sum = of_inputs ? u : 0, of_terms = of_inputs ? 0 : 2 * u,
          tiny = site.arithmetic.tiny](Index, Arguments arguments, Bounded y) {
    each(y.size, [=, a = arguments[0], b = arguments[1]](Index i) {
      y.errors[i] = (a.errors[i] + b.errors[i]) * (1 + 2 * u) + of_sum * finite_size(y.values[i]) +
                    of_terms * (finite_size(a.values[i]) + finite_size(b.values[i])) + tiny;
    });
  };
}

// Each factor's error is multiplied by the other factor. A kernel may group a chain of products in
// another way, so two roundings are allowed.
BoundRow rule(const primitive::Multiply&, const Site& site) {
  return [u = site.arithmetic.u_c, tiny = site.arithmetic.tiny](Index, Arguments arguments,
                                                                Bounded y) {
    each(y.size, [=, a = arguments[0], b = arguments[1]](Index i) {
      const double left = finite_size(a.values[i]);
      const double right = finite_size(b.values[i]);
      const double given = left * b.errors[i] + (right + b.errors[i]) * a.errors[i];
      y.errors[i] = given + 2 * u * (left * right + given) + tiny;
    });
  };
}

BoundRow rule(const primitive::Finite&, const Site&) {
  return of_one(
      [](double value, double error) { return std::abs(value) == INFINITY ? excused : error; });
}

// One rounding to the input's format, which may underflow or overflow. It costs u_r of the value,
// and not half an ULP, since a kernel may round a rescaled value.
BoundRow rule(const primitive::Storable&, const Site& site) {
  const Arithmetic& arithmetic = site.arithmetic;
  if (arithmetic.contract.intermediates_in_compute)
    return of_one([](double, double error) { return error; });
  const Format& format = arithmetic.input;
  // On average a rounding loses under half of its bound.
  const double u = format.unit_roundoff() / (arithmetic.for_expected ? 2 : 1);
  const double underflow = arithmetic.underflow_in(format);
  if (!arithmetic.for_lean)
    return of_one([=, most = format.max](double value, double error) {
      const double size = finite_size(value) + error;
      return size > most ? excused : error + u * size + underflow;
    });
  // Multiplying by 2^k + 1 splits off the leading bits (Veltkamp). Rounding a value that is off by
  // e then loses at most e more than rounding the true one.
  return of_one([=, splitter = 0x1p53 * u + 1](double value, double error) {
    const double size = finite_size(value);
    const double scaled = splitter * size;
    return 2 * error + std::abs(size - (scaled - (scaled - size))) + underflow;
  });
}

// The gate lies in [0, 1] and may be 1 + tanh or 1 + erf, halved, so its error e_t is absolute. No
// activation has a slope above 1.2. A kernel may halve last, which overflows past half the range.
BoundRow rule(const primitive::Activation&, const Site& site) {
  const Arithmetic& arithmetic = site.arithmetic;
  const double e_t = arithmetic.tanh_error();
  return of_one([=, most = arithmetic.compute.max / 2,
                 least = std::max(flushed_below, arithmetic.tiny)](double value, double error) {
    const double size = finite_size(value) + error;
    return size > most ? excused : 1.2 * error + e_t * size + least;
  });
}

// Rounding the exponent -i/n, and theta's logarithm, moves the frequency by up to 4 u_c ln(theta)
// of itself. The power, a reciprocal, the position and the product add 8 u_c. No slope is above 1,
// and the sine itself may err by 16 u_c.
BoundRow rule(const primitive::Wave& wave, const Site& site) {
  const double u = site.arithmetic.u_c;
  const auto width = static_cast<double>(site.node.width);
  std::vector<double> per_position(site.node.width);
  for (Index i = 0; i < site.node.width; ++i)
    per_position[i] =
        (8 + 4 * std::log(wave.theta)) * u * std::pow(wave.theta, -static_cast<double>(i) / width);
  return [=](Index, Arguments arguments, Bounded y) {
    each(y.size, [y, u, position = arguments[0].values[0], rates = per_position.data()](Index i) {
      y.errors[i] = std::min(position * rates[i], 2.0) + 16 * u;
    });
  };
}

BoundRow rule(const primitive::Tabulated& table, const Site& site) {
  return [&table, u = site.arithmetic.u_c](Index row, Arguments, Bounded y) {
    std::fill_n(y.errors, y.size, table.roundings ? u * table.roundings(row) : 0);
  };
}

BoundRow rule(const primitive::Choose& choice, const Site&) {
  return [&](Index row, Arguments arguments, Bounded y) {
    std::copy_n(arguments[choice.takes_first(row) ? 0 : 1].errors, y.size, y.errors);
  };
}

// The quotient is largest where the divisor is least. A rough reciprocal and a product add 4 u_c.
BoundRow rule(const primitive::Divide&, const Site& site) {
  return [u = site.arithmetic.u_c, least = std::max(flushed_below, site.arithmetic.tiny)](
             Index, Arguments arguments, Bounded y) {
    each(y.size, [=, a = arguments[0], b = arguments[1]](Index i) {
      const double size = finite_size(y.values[i]);
      const double divisor = std::abs(b.values[i]) - b.errors[i];
      const double given = (a.errors[i] + size * b.errors[i]) / divisor;
      y.errors[i] = std::isnan(b.values[i]) ? 0
                    : divisor > least       ? given + 4 * u * (size + given) + least
                                            : excused;
    });
  };
}

// The root is concave, so it moves most downward, and never by more than the root of the error.
BoundRow rule(const primitive::Root&, const Site& site) {
  return of_one([u = site.arithmetic.u_c](double value, double error) {
    const double size = finite_size(value);
    const double given =
        error >= size ? std::sqrt(error) : error / (std::sqrt(size) + std::sqrt(size - error));
    return given + 4 * u * (std::sqrt(size) + given);
  });
}

// The slope is 1 - tanh^2, and grows at most by e^2t over a distance of t limits. The quotient and
// the product cost 8 u_c of the limit.
double error_of_cap(const Arithmetic& arithmetic, double limit, double capped, double error) {
  const double share = finite_size(capped) / limit;
  const double reach = 2 * error / limit;
  const double slope = reach < 1 ? std::min(1.0, (1 - share * share + 0x1p-50) / (1 - reach)) : 1;
  return slope * error + limit * (arithmetic.tanh_error() * share + 8 * arithmetic.u_c);
}

BoundRow rule(const primitive::Cap& cap, const Site& site) {
  return [&cap, &arithmetic = site.arithmetic](Index, Arguments arguments, Bounded y) {
    for (Index i = 0; i < y.size; ++i)
      y.errors[i] = error_of_cap(arithmetic, cap.limit, y.values[i], arguments[0].errors[i]);
  };
}

}  // namespace lastbit
