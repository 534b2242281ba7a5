// The codes come from the scale as it was stored, so a block of any shape, and a byte of FP4 that
// two blocks share, need no case of their own.
#include "device/ops/quantize/quantize.hpp"
#include "device/ops/team.hpp"
#include "device/runtime/numbers.hpp"

namespace lastbit::device {

LASTBIT_DEVICE float global_scale_of(const Quantize& job) {
  return job.global_scale.data == nullptr ? 1.0F : load<float>(job.global_scale, 0);
}

// f64 has no subnormal or overflow here, so the exponents and fractions give both rules exactly.
LASTBIT_DEVICE int scale_exponent(double magnitude, double largest, ScaleRule rule) {
  constexpr uint64_t fraction = (uint64_t{1} << 52) - 1;
  const auto a = reinterpret<uint64_t>(magnitude);
  const auto q = reinterpret<uint64_t>(largest);
  int exponent = static_cast<int>(a >> 52) - static_cast<int>(q >> 52);
  if (rule == ScaleRule::ceil && (a & fraction) > (q & fraction)) ++exponent;
  return smaller(larger(exponent, -127), 127);
}

// The stored pattern, from that of the block's largest magnitude in f32.
LASTBIT_DEVICE uint32_t scale_bits(const Quantize& job, uint32_t top) {
  const Format format = job.scale.format;
  // All ones is NaN in each of the three formats.
  if (top >= infinity_bits(Format::f32)) return ~0U;
  auto magnitude = reinterpret<float>(top);
  if (job.scale_ub.data != nullptr) magnitude = smaller(magnitude, load<float>(job.scale_ub, 0));
  const double largest = largest_value(layout_of(job.y.format));
  if (job.rule != ScaleRule::nearest) {
    const auto biased = static_cast<uint32_t>(scale_exponent(magnitude, largest, job.rule) + 127);
    return format == Format::e8m0 ? biased : reinterpret<uint32_t>(decode_e8m0(biased));
  }
  constexpr double largest_f32 = 0x1.fffffep127;
  const auto scale =
      static_cast<float>(smaller(magnitude / (largest * global_scale_of(job)), largest_f32));
  return format == Format::f32 ? reinterpret<uint32_t>(scale) : encode_narrow(scale, format);
}

LASTBIT_DEVICE void find_scale(const Quantize& job, TeamShared<uint32_t>& shared, int64_t block) {
  const Team team(job, block, job.block_rows * job.block_columns);
  const int64_t across = team.row % job.scale_columns;
  const int64_t down = team.row / job.scale_columns % job.scale_rows;
  const int64_t batch = team.row / job.scale_columns / job.scale_rows;

  // As integers the magnitudes order as they do in f32, with NaN last.
  uint32_t top = 0;
  team.for_each([&](int64_t i) {
    const int64_t row_in_block = job.block_rows == 1 ? 0 : i / job.block_columns;
    const int64_t row = down * job.block_rows + row_in_block;
    const int64_t column = (across - row_in_block) * job.block_columns + i;
    if (row >= job.m || column >= job.k) return;
    top = larger(
        top, reinterpret<uint32_t>(load<float>(job.x, job.x.at(batch, row, column))) & 0x7fffffffU);
  });
  top = team.largest(top, shared);

  if (team.length == 0 || team.lane != 0) return;
  const uint32_t bits = scale_bits(job, top);
  const int64_t offset = job.scale.at(batch, down, across);
  if (job.scale.format == Format::f32) {
    static_cast<uint32_t*>(job.scale.data)[offset] = bits;
  } else {
    static_cast<uint8_t*>(job.scale.data)[offset] = static_cast<uint8_t>(bits);
  }
}
LASTBIT_KERNEL(quantize_scales, TeamShared<uint32_t>, find_scale)

// Two roundings before the last, of the contract's eight. A power of two divides exactly.
LASTBIT_DEVICE uint32_t code_of(const Quantize& job, int64_t batch, int64_t row, int64_t column) {
  const int64_t offset = job.scale.at(batch, row / job.block_rows, column / job.block_columns);
  const float divisor = load_quantized(job.scale, offset) * global_scale_of(job);
  if (is_nan(divisor) || divisor == 0) return 0;
  const F32 x = load<float>(job.x, job.x.at(batch, row, column));
  return encode_narrow(plain(x / divisor), job.y.format);
}

LASTBIT_DEVICE void write_codes(const Quantize& job, NoShared&, int64_t block) {
  const int codes = job.codes_per_byte();
  const int64_t first = item_index(job, block) * codes;
  const int64_t column = first % job.k;
  const int64_t row = first / job.k % job.m;
  const int64_t batch = first / job.k / job.m;
  if (batch >= job.batch) return;
  uint32_t byte = 0;
  LASTBIT_KEEP_LOOP
  for (int i = 0; i < codes; ++i) byte |= code_of(job, batch, row, column + i) << 4 * i;
  static_cast<uint8_t*>(job.y.data)[job.y.at(batch, row, column) / codes] =
      static_cast<uint8_t>(byte);
}
LASTBIT_KERNEL(quantize_codes, NoShared, write_codes)

}  // namespace lastbit::device
