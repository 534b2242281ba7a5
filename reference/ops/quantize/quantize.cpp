#include "reference/ops/quantize/quantize.hpp"

#include "reference/exact/parallel.hpp"
#include "reference/exact/rounding.hpp"
#include "reference/exact/truth_builder.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

constexpr Index longest_run = 1024;
constexpr double least_power = 0x1p-127;
constexpr double most_power = 0x1p127;

// A quotient of doubles is exact if it is short and multiplying back gives the dividend exactly.
inline Estimate quotient(double dividend, double divisor) {
  const double value = dividend / divisor;
  const Estimate back = Estimate{value} * Estimate{divisor};
  return {value,
          ((back.centre == dividend) & (back.radius == 0)) ? 0 : 2 * roundoff * std::abs(value)};
}

double floor_power(double value) { return value == 0 ? 0 : std::ldexp(1.0, std::ilogb(value)); }

}  // namespace

const Signature& quantize_signature() {
  using enum AxisRole;
  constexpr std::array<double, 2> positive = {0x1p-149, 0x1.fffffep127};
  static const Signature signature = {
      .axes = {{"B", batch}, {"M", independent}, {"K", reduced}},
      .inputs = {{"x", "B? M K", types::activations()},
                 {.name = "scale_ub",
                  .axes = "1",
                  .types = {DType::f32},
                  .optional = true,
                  .range = positive},
                 {.name = "global_scale",
                  .axes = "1",
                  .types = {DType::f32},
                  .optional = true,
                  .range = positive}},
      .outputs = {{.name = "y", .axes = "B? M K", .type = "out_dtype", .as_stored = true},
                  {.name = "scale",
                   .axes = "B? M/block K/block",
                   .type = "scale_dtype",
                   .as_stored = true}}};
  return signature;
}

void QuantizeProblem::for_each_run(const std::function<void(Index, Index, Index)>& visit) const {
  if (x.size() == 0) return;
  const Index rows = x.extent(-2);
  const Index length = x.extent(-1);
  const Index down = scale_shape.end()[-2];
  const Index across = scale_shape.back();
  const Index bands = element_count(scale_shape) / across;
  for_each_block(bands, divide_up(Index{1} << 16, x.size() / bands + 1),
                 [&](Index first, Index end) {
                   for (Index band = first; band < end; ++band)
                     for (Index row = band % down * block[0];
                          row < std::min(rows, (band % down + 1) * block[0]); ++row)
                       for (Index column = 0; column < length;) {
                         const Index count =
                             std::min({longest_run, block[1] - column % block[1], length - column});
                         visit((band / down * rows + row) * length + column, count,
                               band * across + column / block[1]);
                         column += count;
                       }
                 });
}

std::vector<double> QuantizeProblem::largest_magnitudes() const {
  std::vector<double> sizes(element_count(scale_shape));
  if (largest != nullptr) {
    largest->read(0, sizes);
    return sizes;
  }
  for_each_run([&](Index first, Index count, Index position) {
    std::array<double, longest_run> buffer;
    const std::span values(buffer.data(), count);
    x.read(first, values);
    each(count, [values](Index i) { values[i] = std::abs(values[i]); });
    const double own = greatest_of(values);
    sizes[position] = is_finite(own) ? std::max(sizes[position], own) : NAN;
  });
  return sizes;
}

double ceiling_scale(double value, double divisor) {
  const double below = std::clamp(floor_power(value / divisor), least_power, most_power);
  return std::min(below * divisor >= value ? below : 2 * below, most_power);
}

TrueTensor true_scales(const QuantizeProblem& problem) {
  TruthBuilder scales(problem.scale_dtype, problem.scale_shape);
  const std::vector<double> largest = problem.largest_magnitudes();
  const double most_code = format_of(problem.out_dtype).max;
  const double divisor = most_code * problem.global_scale;
  const auto set = [&](Index i) {
    if (std::isnan(largest[i])) return scales.set(i, TrueValue{NAN});
    const double size = problem.capped(largest[i]);
    if (problem.rule == ScaleRule::ceil)
      return scales.set(i, TrueValue{std::max(ceiling_scale(size, most_code),
                                              ceiling_scale(problem.scale_floor))});
    if (problem.rule == ScaleRule::floor) {
      const double power =
          std::max(floor_power(size) / floor_power(most_code), floor_power(problem.scale_floor));
      return scales.set(i, TrueValue{std::clamp(power, least_power, most_power)});
    }
    const auto [centre, radius] = quotient(size, divisor);
    const double most = scales.format().max;
    if (centre - radius < problem.scale_floor || centre + radius > most ||
        !scales.try_set(i, {.head = centre, .error = radius}))
      scales.set(
          i,
          round_exact(std::min<Rational>(
                          std::max<Rational>(Rational(size) / divisor, problem.scale_floor), most),
                      scales.format()));
  };
  for_each_block(scales.size(), 1 << 12, [&](Index first, Index end) {
    for (Index i = first; i < end; ++i) set(i);
  });
  return std::move(scales).finish();
}

TrueTensor true_codes(const QuantizeProblem& problem, const Tensor& scales) {
  TruthBuilder codes(problem.out_dtype, problem.x.shape());
  const double most = codes.format().max;
  problem.for_each_run([&](Index first, Index count, Index position) {
    const double divisor = scales.at(position) * problem.global_scale;
    if (!(divisor > 0 && divisor < INFINITY)) return;
    std::array<double, longest_run> centres;
    std::array<double, longest_run> radii;
    problem.x.read(first, std::span(centres).first(count));
    each(count, [=, y = Balls::View<double>{centres.data(), radii.data()}](Index i) {
      const Estimate code = quotient(is_finite(y.centres[i]) ? y.centres[i] : 0, divisor);
      const bool saturates = std::abs(code.centre) > most;
      y.set(i, {saturates ? std::copysign(most, code.centre) : code.centre,
                saturates ? 0 : code.radius});
    });
    std::vector<Index> open;
    codes.set_run(first, std::span(centres).first(count), std::span(radii).first(count), open);
    for (const Index i : open)
      codes.set(first + i,
                round_exact(Rational(problem.x.at(first + i)) / divisor, codes.format()));
  });
  return std::move(codes).finish();
}

}  // namespace lastbit
