// Kernels for quantize.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  divide,
  reciprocal,
  top_over_amax,
  amax_floor,
  scale_floor,
  // Each of these is one mistake.
  codes_unsaturated,
  ties_away,
  codes_truncated,
  through_f16,
  subnormal_codes_flushed,
  fnuz_negative_zero,
  fnuz_top_is_224,
  amax_signed,
  amax_skips_tail,
  amax_of_first_chunk,
  upper_bound_ignored,
  codes_from_unrounded_scale,
  scale_unsaturated,
  zero_block_divided,
  ceil_of_short_quotient,
  floor_of_rounded_log,
  scales_column_major,
  returns_when_empty,
};

enum class Rule { nearest, floor, ceil };

// The gap between the format's values around this one.
float spacing(const SmallFloat& format, float value) {
  const int exponent = std::isnormal(value) ? std::ilogb(value) : format.least_exponent;
  return std::ldexp(1.0F, std::max(exponent, format.least_exponent) - format.fraction_bits);
}

struct Quantizer {
  Way way;
  Rule rule;
  SmallFloat format;
  bool e4m3_scale;
  float upper_bound;
  float global;

  float limited(float amax) const {
    if (way != Way::upper_bound_ignored) amax = std::min(amax, upper_bound);
    return way == Way::amax_floor ? std::max(amax, 1e-4F) : amax;
  }

  float quotient(float amax) const {
    const float top = way == Way::fnuz_top_is_224 && format.largest == 240 ? 224 : format.largest;
    const float divisor = top * global;
    if (way == Way::reciprocal && std::isnormal(1 / divisor)) return amax * (1 / divisor);
    const float value = std::isinf(divisor) ? amax / top / global : amax / divisor;
    return way == Way::scale_floor ? std::max(value, 0x1p-18F) : value;
  }

  int exponent(float amax) const {
    if (rule == Rule::floor) {
      if (amax == 0) return -127;
      const int top = way == Way::floor_of_rounded_log
                          ? static_cast<int>(std::floor(std::log2(amax)))
                          : std::ilogb(amax);
      return std::max(top - std::ilogb(format.largest), way == Way::scale_floor ? -18 : -127);
    }
    const float least =
        way == Way::ceil_of_short_quotient ? truncated_to_bf16(quotient(amax)) : quotient(amax);
    if (least == 0) return -127;
    int above = 0;
    const bool is_power = std::frexp(least, &above) == 0.5F;
    return is_power ? above - 1 : above;
  }

  float scale(float amax) const {
    if (rule != Rule::nearest) return std::ldexp(1.0F, std::clamp(exponent(amax), -127, 127));
    const float value = std::min(quotient(amax), std::numeric_limits<float>::max());
    if (!e4m3_scale) return value;
    const float step = spacing(small_float_of(LASTBIT_CODE_E4M3), value);
    const float rounded = std::nearbyint(value / step) * step;
    return way == Way::scale_unsaturated ? rounded : std::min(rounded, 448.0F);
  }

  // The store rounds to nearest even, so only the other roundings are done here.
  float code(float value) const {
    if (way != Way::codes_unsaturated) value = std::clamp(value, -format.largest, format.largest);
    switch (way) {
      case Way::ties_away:
        return std::round(value / spacing(format, value)) * spacing(format, value);
      case Way::codes_truncated:
        return std::trunc(value / spacing(format, value)) * spacing(format, value);
      case Way::through_f16:
        return round_if_16_bit(f16_dtype, value);
      case Way::subnormal_codes_flushed:
        return std::abs(value) < std::ldexp(1.0F, format.least_exponent) ? 0 : value;
      case Way::fnuz_negative_zero:
        // The pattern of -0 is these formats' NaN.
        return !format.has_negative_zero && std::signbit(value) && -2 * value <= spacing(format, 0)
                   ? not_a_number
                   : value;
      default:
        return value;
    }
  }

  // Replaces a block by its codes, and returns its scale. `corner` is its first element's index.
  float convert(Floats& x, int64_t corner, int64_t rows, int64_t columns, int64_t pitch) const {
    int64_t seen = columns;
    if (way == Way::amax_skips_tail && columns > 8) seen -= columns % 8;
    if (way == Way::amax_of_first_chunk) seen = std::min<int64_t>(columns, 8192);
    float amax = 0;
    bool finite = true;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < seen; ++k) {
        const float value = x[corner + row * pitch + k];
        finite = finite && std::isfinite(value);
        amax = std::max(amax, way == Way::amax_signed ? value : std::abs(value));
      }
    }
    amax = limited(amax);
    const float result = finite ? scale(amax) : not_a_number;
    const bool unrounded = way == Way::codes_from_unrounded_scale && rule == Rule::nearest;
    const float divisor = (unrounded ? quotient(amax) : result) * global;
    const bool blank = !finite || (divisor == 0 && way != Way::zero_block_divided);
    float factor = way == Way::reciprocal ? 1 / divisor : 0;
    // Q/A stands for the scale only where that has kept all of f32's bits.
    if (way == Way::top_over_amax && rule == Rule::nearest && !e4m3_scale &&
        std::isnormal(result) && std::isnormal(quotient(amax)))
      factor = format.largest / amax;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < columns; ++k) {
        float& value = x[corner + row * pitch + k];
        value = blank ? 0 : code(std::isnormal(factor) ? value * factor : value / divisor);
      }
    }
    return result;
  }
};

void compute(const lastbit_call& call, Way way) {
  const lastbit_tensor& y = tensor_of(call, "y");
  const lastbit_tensor& scale = tensor_of(call, "scale");
  const auto scalar = [&](const char* name, float if_absent) {
    const Floats values = decoded(call, name);
    return values.empty() ? if_absent : values[0];
  };
  const std::string_view named = text_of(call, "scale_rule");
  Rule rule = named == "ceil" ? Rule::ceil : Rule::nearest;
  if (named == "floor" || (named.empty() && scale.dtype.code == LASTBIT_CODE_E8M0))
    rule = Rule::floor;
  const Quantizer quantizer = {.way = way,
                               .rule = rule,
                               .format = small_float_of(y.dtype.code),
                               .e4m3_scale = scale.dtype.code == LASTBIT_CODE_E4M3,
                               .upper_bound = scalar("scale_ub", infinity),
                               .global = scalar("global_scale", 1)};
  Floats x = decoded(call, "x");
  if (x.empty() && way == Way::returns_when_empty) return;
  const int64_t height = height_of(y);
  const int64_t width = width_of(y);
  const int64_t block_rows = block_side(call, "block", 0);
  const int64_t block_columns = block_side(call, "block", 1);
  const int64_t down = height_of(scale);
  const int64_t across = width_of(scale);
  Floats scales(lastbit_element_count(&scale));
  for (int64_t at = 0; at < std::ssize(scales); ++at) {
    const int64_t batch = at / across / down;
    const int64_t i = at / across % down;
    const int64_t j = at % across;
    const int64_t row = i * block_rows;
    const int64_t k = j * block_columns;
    scales[way == Way::scales_column_major ? (batch * across + j) * down + i : at] =
        quantizer.convert(x, (batch * height + row) * width + k, std::min(block_rows, height - row),
                          std::min(block_columns, width - k), width);
  }
  store_all(y, x);
  store_all(scale, scales);
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {"quantize", "sound/quantize-divide", all, Way::divide, "Divides each element by the scale."},
    {"quantize", "sound/quantize-reciprocal", all, Way::reciprocal,
     "Multiplies by reciprocals, for the scale and for the codes."},
    {"quantize", "sound/quantize-top-over-amax", all, Way::top_over_amax,
     "Multiplies by Q/A where the scale is an f32 quotient."},
    {"quantize", "sound/quantize-amax-floor", all, Way::amax_floor,
     "Takes A as at least 1e-4, as its contract says.", "deepgemm"},
    {"quantize", "sound/quantize-scale-floor", all, Way::scale_floor,
     "Takes the scale as at least 2^-18, as its contract says.",
     "format = 1\nname = \"scale-floor\"\n[quantize]\nscale_floor = 3.814697265625e-6\n"},
    {"quantize", "faulty/blind-quantize-codes-unsaturated", all, Way::codes_unsaturated,
     "Converts to FP8 without clamping first."},
    {"quantize", "faulty/blind-quantize-ties-away", all, Way::ties_away,
     "Rounds a tie between two codes away from zero."},
    {"quantize", "faulty/blind-quantize-codes-truncated", all, Way::codes_truncated,
     "Rounds the codes toward zero."},
    {"quantize", "faulty/blind-quantize-through-f16", all, Way::through_f16,
     "Rounds each quotient to f16 on the way to its code."},
    {"quantize", "faulty/blind-quantize-subnormal-codes-flushed", all, Way::subnormal_codes_flushed,
     "Gives zero for a quotient below the smallest normal code."},
    {"quantize", "faulty/blind-quantize-fnuz-negative-zero", all, Way::fnuz_negative_zero,
     "Keeps the sign of a zero code in the formats where that is a NaN."},
    {"quantize", "faulty/blind-quantize-fnuz-top-is-224", all, Way::fnuz_top_is_224,
     "Takes the largest e4m3fnuz value to be half of e4m3's."},
    {"quantize", "faulty/blind-quantize-amax-signed", all, Way::amax_signed,
     "Takes a block's greatest value for its greatest magnitude."},
    {"quantize", "faulty/blind-quantize-amax-skips-tail", all, Way::amax_skips_tail,
     "Leaves the elements after the last full vector of 8 out of the maximum."},
    {"quantize", "faulty/blind-quantize-amax-of-first-chunk", all, Way::amax_of_first_chunk,
     "Takes the maximum over only the first 8192 columns of a block."},
    {"quantize", "faulty/blind-quantize-upper-bound-ignored", all, Way::upper_bound_ignored,
     "Ignores scale_ub."},
    {"quantize", "faulty/blind-quantize-undeclared-amax-floor", all, Way::amax_floor,
     "Takes A as at least 1e-4 without saying so."},
    {"quantize", "faulty/blind-quantize-codes-from-unrounded-scale", all,
     Way::codes_from_unrounded_scale,
     "Divides by the scale as it was before it was rounded to e4m3."},
    {"quantize", "faulty/blind-quantize-scale-unsaturated", all, Way::scale_unsaturated,
     "Lets an e4m3 scale overflow to NaN."},
    {"quantize", "faulty/blind-quantize-zero-block-divided", all, Way::zero_block_divided,
     "Divides a block of zeros by its zero scale."},
    {"quantize", "faulty/blind-quantize-ceil-of-short-quotient", all, Way::ceil_of_short_quotient,
     "Looks at only 7 of the quotient's fraction bits when it rounds up to a power of two."},
    {"quantize", "faulty/blind-quantize-floor-of-rounded-log", "f32", Way::floor_of_rounded_log,
     "Takes the floor of an f32 logarithm, which rounds up just below a power of two."},
    {"quantize", "faulty/blind-quantize-scales-column-major", all, Way::scales_column_major,
     "Writes the scales in column-major order."},
    {"quantize", "faulty/blind-quantize-returns-when-empty", all, Way::returns_when_empty,
     "Writes no scale for an empty row."},
};

}  // namespace

void add_quantize(std::vector<lastbit_kernel>& kernels) {
  add_variants<compute>(kernels, variants);
}

}  // namespace lastbit::blind
