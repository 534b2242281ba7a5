// What each elementwise step of a kernel may lose by itself.
#include "conformance/graph/kernel_walk.hpp"
#include "reference/formula/each.hpp"

namespace lastbit {
namespace {

// `error` takes an element's position, and the largest size that the kernel's result may have. A
// NaN or an infinity must be met exactly, and an exact zero stays one.
template <class Error>
void add_unless_zero(Balls& out, Error error) {
  each(out.size(), [=, y = out.view()](Index i) {
    const double size = finite_size(y.centres[i]) + y.radii[i];
    const double own = error(i, size);
    y.radii[i] += size > 0 && size < INFINITY ? own : 0;
  });
}

template <class Error>
void add_always(Balls& out, Error error) {
  each(out.size(), [=, y = out.view()](Index i) {
    const double size = finite_size(y.centres[i]) + y.radii[i];
    const double own = error(i, size);
    y.radii[i] += std::abs(y.centres[i]) + own < INFINITY ? own : 0;
  });
}

// A sum may be rearranged, as z*(1 + w) is into z + z*w, so it may round twice, each time by u_c of
// its terms' sizes. No arrangement keeps 1 - 1 from being 0, which masks rely on. An accumulator
// that starts from the second term rounds that at each of its additions.
void of_addition(const Arithmetic& arithmetic, const GraphNode& node, BallArguments arguments,
                 Balls& out) {
  const double of_start =
      additions_in(arithmetic, static_cast<double>(node.terms)) * arithmetic.u_a;
  add_always(out, [=, u = arithmetic.u_c, tiny = arithmetic.tiny, a = arguments[0]->view(),
                   b = arguments[1]->view()](Index i, double size) {
    const double left = std::abs(a.centres[i]) + a.radii[i];
    const double right = std::abs(b.centres[i]) + b.radii[i];
    const double own = 2 * u * (left + right) + of_start * right + tiny;
    return size + std::min(std::abs(left - 1), left) == 0 ? 0 : own;
  });
}

// It costs u of the value, and not half an ULP, since a kernel may round a rescaled value.
void of_storing(const Arithmetic& arithmetic, const Format& format, Balls& out) {
  if (arithmetic.contract.intermediates_in_compute && format.bits() < 32) return;
  const double u = format.unit_roundoff();
  const double underflow = arithmetic.underflow_in(format);
  // Multiplying by 2^k + 1 splits off the leading bits (Veltkamp). Rounding a value that is off by
  // e then loses at most e more than rounding the true one.
  if (arithmetic.for_lean)
    return add_unless_zero(out, [=, splitter = 0x1p53 * u + 1, y = out.view()](Index i, double) {
      const double size = std::abs(y.centres[i]);
      const double scaled = splitter * size;
      return y.radii[i] + std::abs(size - (scaled - (scaled - size))) + underflow;
    });
  add_unless_zero(out, [=, most = format.max * (1 + u / 2)](Index, double size) {
    return size > most ? INFINITY : u * size + underflow;
  });
}

// A scalar is rounded to the compute format, or to the type of the tensor that it meets.
void of_constant(const Arithmetic& arithmetic, const GraphNode& node, Balls& out) {
  if (!is_finite(node.value)) return;
  double error = std::abs(arithmetic.compute.round(node.value) - node.value);
  if (node.format && !arithmetic.contract.intermediates_in_compute)
    error = std::max(error, std::abs(format_of(*node.format).round(node.value) - node.value));
  out.fill({node.value, error});
}

void of_function(const Arithmetic& arithmetic, Step step, const Balls& argument, Balls& out) {
  const double u = arithmetic.u_c;
  const double e_t = arithmetic.tanh_error();
  const double least = std::max(flushed_below, arithmetic.tiny);
  const auto reach = [x = argument.view()](Index i) {
    return finite_size(x.centres[i]) + x.radii[i];
  };
  switch (step) {
    // Changing the base rounds the argument, which moves the result by that share of itself.
    case Step::exp:
      return add_unless_zero(
          out, [=](Index i, double size) { return size * (4 * reach(i) + 8) * u + least; });
    case Step::expm1:
      return add_unless_zero(
          out, [=](Index i, double size) { return size * (4 * reach(i) + 16) * u + least; });
    // A fast logarithm errs by 2^-21.4 near 1, and by 3 ULP elsewhere. So does log(1 + exp(x)).
    case Step::log:
    case Step::softplus:
      return add_always(out, [=](Index, double size) { return 8 * u * (1 + size); });
    case Step::log1p:
      return add_unless_zero(out, [=](Index, double size) { return 16 * u * size + least; });
    // Each may come from the other, with a product or a rough reciprocal.
    case Step::sqrt:
    case Step::rsqrt:
      return add_unless_zero(out, [=](Index, double size) { return 8 * u * size; });
    // Each may come from another, as 2 sigmoid(2x) - 1 gives tanh, so the error is absolute.
    case Step::sigmoid:
    case Step::tanh:
      return add_always(out, [=](Index, double) { return e_t; });
    case Step::erf:
      return add_always(out, [=](Index, double) { return 16 * u; });
    // A fast one multiplies by 1 / (2 pi) first.
    case Step::sin:
    case Step::cos:
      return add_always(out, [=](Index i, double) { return (16 + 4 * reach(i)) * u; });
    // As for primitive::Activation.
    default:
      return add_unless_zero(out, [=, most = arithmetic.compute.max / 2](Index i, double) {
        return reach(i) > most ? INFINITY : e_t * reach(i) + least;
      });
  }
}

}  // namespace

void add_own_errors(const Arithmetic& arithmetic, const GraphNode& node, BallArguments arguments,
                    Balls& out) {
  const double u = arithmetic.u_c;
  if (is_function(node.step)) return of_function(arithmetic, node.step, *arguments[0], out);
  switch (node.step) {
    case Step::constant:
      return of_constant(arithmetic, node, out);
    case Step::add:
      return of_addition(arithmetic, node, arguments, out);
    // A kernel may group a chain of products in another way, so two roundings are allowed.
    case Step::multiply:
      return add_unless_zero(
          out, [u, tiny = arithmetic.tiny](Index, double size) { return 2 * u * size + tiny; });
    // A rough reciprocal and a product. The reciprocal may overflow, or be flushed.
    case Step::divide:
      return add_unless_zero(out, [u, least = std::max(flushed_below, arithmetic.tiny),
                                   normal = arithmetic.compute.min_normal(),
                                   b = arguments[1]->view()](Index i, double size) {
        const double divisor = std::abs(b.centres[i]);
        return divisor < normal || divisor * normal > 1 ? INFINITY : 4 * u * size + least;
      });
    case Step::storable:
      return of_storing(arithmetic, format_of(node.format.value()), out);
    default:
      return;
  }
}

}  // namespace lastbit
