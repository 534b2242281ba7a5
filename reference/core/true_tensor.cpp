#include "reference/core/true_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/core/vectorised.hpp"

namespace lastbit {
namespace {

double anchor_of(const TrueTensor& truth, Index flat) {
  const double rounded = truth.rounded.at(flat);
  if (std::isfinite(rounded)) return rounded;
  return std::copysign(truth.rounded.format().max, truth.offset[flat]);
}

// Moves each rounded value by its offset. Returns false if one was not finite.
LASTBIT_VECTORISED bool add_offsets(std::span<double> values, const double* offsets,
                                    const Format& format) {
  const auto least = std::bit_cast<std::int64_t>(format.min_normal());
  const double relative_ulp = 2 * format.unit_roundoff();
  constexpr auto exponent = std::bit_cast<std::int64_t>(std::numeric_limits<double>::infinity());
  std::int64_t largest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int64_t binade = std::max(std::bit_cast<std::int64_t>(values[i]) & exponent, least);
    values[i] += offsets[i] * (std::bit_cast<double>(binade) * relative_ulp);
    largest = std::max(largest, binade);
  }
  return largest < exponent;
}

}  // namespace

Wide TrueTensor::value(Index flat) const {
  if (offset.empty() || offset[flat] == 0) return rounded.at(flat);
  const double anchor = anchor_of(*this, flat);
  return anchor + Wide{offset[flat]} * rounded.format().ulp(anchor);
}

void TrueTensor::read(Index first, std::span<double> out) const {
  rounded.read(first, out);
  if (offset.empty() || add_offsets(out, offset.data() + first, rounded.format())) return;
  for (Index i = 0; i < std::ssize(out); ++i)
    if (!std::isfinite(out[i])) out[i] = static_cast<double>(value(first + i));
}

Wide TrueTensor::uncertainty(Index flat) const {
  if (is_exact(flat)) return 0;
  const Wide ulps = radius.empty() ? 0 : radius[flat];
  // The second term is the one rounding in value().
  return ulps * rounded.format().ulp(anchor_of(*this, flat)) + 0x1p-64L * std::abs(value(flat));
}

bool TrueTensor::is_exact(Index flat) const {
  return offset.empty() || (offset[flat] == 0 && (radius.empty() || radius[flat] == 0));
}

}  // namespace lastbit
