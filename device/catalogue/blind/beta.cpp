// Beta by reflection and Stirling's series, in extended precision.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>
#include <utility>
#include <vector>

#include "device/catalogue/blind/tensor.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Fault { none, shared_strides, packed_pairs };

using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64, "an f64 beta needs 11 spare bits");

constexpr Real pi = std::numbers::pi_v<Real>;
constexpr Real infinity = std::numeric_limits<Real>::infinity();
constexpr Real not_a_number = std::numeric_limits<Real>::quiet_NaN();

// Beta is sign * exp(log). The sign is NaN at a pole whose limit has none.
struct Logarithm {
  Real log;
  Real sign = 1;
};

bool is_integer(double value) { return value == std::floor(value); }

Real parity(double integer) { return is_integer(integer / 2) ? 1 : -1; }

// Gives sin(pi * (high + low)) without rounding the sum, which may lie beside an integer.
Real sin_pi(double high, double low = 0) {
  const double whole = std::nearbyint(high);
  return parity(whole) * std::sin(pi * (static_cast<Real>(high - whole) + low));
}

Real stirling_remainder(Real x) {
  constexpr Real terms[] = {1.0L / 156,  -691.0L / 360360, 1.0L / 1188, -1.0L / 1680,
                            1.0L / 1260, -1.0L / 360,      1.0L / 12};
  const Real inverse = 1 / x;
  Real sum = 0;
  for (const Real term : terms) sum = sum * inverse * inverse + term;
  return sum * inverse;
}

Real log_positive_beta(Real p, Real q) {
  constexpr Real series_start = 12;
  if (p > q) std::swap(p, q);
  const Real power = p - 0.5L;
  Real factor = 1;
  const auto raise = [&](Real& argument) {
    int steps = 0;
    for (; argument < series_start; ++steps) {
      factor *= (p + q) / argument;
      argument += 1;
    }
    return steps;
  };
  raise(q);
  const int steps = raise(p);
  const Real share = p / (p + q);
  // These powers cancel the factor, which loses less here than between two logarithms.
  for (int step = 0; step < steps; ++step) factor *= share;
  return std::log(factor * std::sqrt(2 * pi / q)) + power * std::log(share) +
         q * std::log1p(-share) + stirling_remainder(p) + stirling_remainder(q) -
         stirling_remainder(p + q);
}

Logarithm times(Real factor, Real log) {
  return {log + std::log(std::abs(factor)), std::copysign(Real{1}, factor)};
}

// Here a is negative and no integer, and b is finite, no pole, and at least a.
Logarithm reflect(double a, double b) {
  const Real sum = static_cast<Real>(a) + b;
  if (sum > 0) return times(pi / (sin_pi(a) * b), -log_positive_beta(1 - Real{a}, sum));
  // The larger magnitude is a's, so this recovers exactly what the sum rounds away.
  const double high = a + b;
  const Real sine = sin_pi(high, b - (high - a));
  if (sine == 0) return {-infinity};
  if (b > 0) return times(sine / sin_pi(a), log_positive_beta(b, 1 - sum));
  return times(pi * sine / (sin_pi(a) * sin_pi(b) * (1 - sum)),
               -log_positive_beta(1 - Real{a}, 1 - Real{b}));
}

Logarithm log_beta(double a, double b) {
  if (!(a > -infinity && b > -infinity)) return {not_a_number};
  if (a > b) std::swap(a, b);
  if (a < 0 && is_integer(a) && is_integer(b) && b >= 1 && b <= -a)
    return {log_positive_beta(-Real{a} - b + 1, b), parity(b)};
  if ((a < 0 && is_integer(a)) || (b < 0 && is_integer(b))) return {infinity, not_a_number};
  if (a == 0 && b == 0 && std::signbit(a) != std::signbit(b)) return {infinity, not_a_number};
  if (a == 0 || b == 0) return {infinity, std::copysign(1.0, a == 0 ? a : b)};
  if (b == infinity)
    return a > 0 ? Logarithm{-infinity} : Logarithm{infinity, parity(std::floor(a))};
  return a > 0 ? Logarithm{log_positive_beta(a, b)} : reflect(a, b);
}

void beta(const lastbit_call& call, Fault fault) {
  const lastbit_tensor& a = *lastbit_find_tensor(&call, "a");
  const lastbit_tensor& b = *lastbit_find_tensor(&call, "b");
  const lastbit_tensor& y = *lastbit_find_tensor(&call, "y");
  const bool wants_log = std::string_view(call.op) == "betaln";
  const int64_t count = lastbit_element_count(&y);
  const bool is_packed =
      fault == Fault::packed_pairs && b.dtype.bits == 16 && count >= 65536 && count % 8 == 0;
  const lastbit_tensor& b_layout = fault == Fault::shared_strides ? a : b;
  for (int64_t i = 0; i < count; ++i) {
    const Logarithm result = log_beta(
        load(a, offset_of(a, i)), load_clamped(b, offset_of(b_layout, is_packed ? i - i % 2 : i)));
    store(y, offset_of(y, i),
          static_cast<double>(wants_log ? result.log : result.sign * std::exp(result.log)));
  }
}

constexpr Variant<Fault> variants[] = {
    {"beta", "sound/blind-extended-stirling", wide_formats, Fault::none,
     "Reflection and Stirling's series, in extended precision."},
    {"betaln", "sound/blind-extended-log-stirling", wide_formats, Fault::none,
     "Reflection and Stirling's series, in extended precision."},
    {"beta", "faulty/blind-b-by-a-strides", "f32", Fault::shared_strides,
     "Reads b with the strides of a."},
    {"beta", "faulty/blind-packed-pairs", "f16", Fault::packed_pairs,
     "Its vector path for large aligned tensors takes the low half of b for both lanes."},
};

}  // namespace

void add_beta(std::vector<lastbit_kernel>& kernels) { add_variants<beta>(kernels, variants); }

}  // namespace lastbit::blind
