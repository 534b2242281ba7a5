// Kernels for rope.
#include <algorithm>
#include <cmath>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  in_f32,
  base_two,
  rounds_on_the_way,
  // Each of these is one mistake.
  position_in_16_bits,
  position_in_a_short,
  positions_consecutive,
  frequencies_in_16_bits,
  exponent_over_head,
  partner_at_half_head,
  style_ignored,
  theta_fixed,
  one_pair_a_thread,
  rest_unwritten,
  rest_turned_by_zero,
};

Floats frequencies(double theta, int64_t pairs, int64_t span, Way way) {
  Floats values(pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(span);
    values[i] = way == Way::base_two ? std::exp2(-exponent * static_cast<float>(std::log2(theta)))
                                     : 1 / static_cast<float>(std::pow(theta, exponent));
    if (way == Way::frequencies_in_16_bits) values[i] = round_if_16_bit(bf16_dtype, values[i]);
  }
  return values;
}

void compute(const lastbit_call& call, Way way) {
  const lastbit_tensor& y = tensor_of(call, "y");
  const auto narrow = [&](float value) {
    return way == Way::rounds_on_the_way ? round_if_16_bit(y.dtype, value) : value;
  };
  const int64_t heads = y.shape[1];
  const int64_t width = y.shape[2];
  const auto rotary =
      static_cast<int64_t>(number_of(call, "rotary_dim", static_cast<double>(width)));
  const int64_t pairs = rotary / 2;
  const bool interleaved = text_of(call, "style") == "interleaved" && way != Way::style_ignored;
  const int64_t distance =
      interleaved ? 1 : (way == Way::partner_at_half_head ? width : rotary) / 2;
  const Floats speeds = frequencies(way == Way::theta_fixed ? 10000 : number_of(call, "theta"),
                                    pairs, way == Way::exponent_over_head ? width : rotary, way);
  const lastbit_tensor* cos_table = lastbit_find_tensor(&call, "cos");
  const std::vector<double> positions = decoded<double>(call, "positions");
  Floats values = decoded(call, "x");
  Floats cosines(pairs);
  Floats sines(pairs);
  for (int64_t token = 0; token < y.shape[0]; ++token) {
    auto position = static_cast<int64_t>(positions[token]);
    if (way == Way::positions_consecutive) position = static_cast<int64_t>(positions[0]) + token;
    if (way == Way::position_in_a_short) position %= 65536;
    if (cos_table != nullptr && pairs > 0) {
      position = std::min(position, cos_table->shape[0] - 1);
      load_row(*cos_table, position, cosines.data());
      load_row(tensor_of(call, "sin"), position, sines.data());
    } else {
      auto place = static_cast<float>(position);
      if (way == Way::position_in_16_bits) place = round_if_16_bit(y.dtype, place);
      for (int64_t i = 0; i < pairs; ++i) {
        cosines[i] = std::cos(place * speeds[i]);
        sines[i] = std::sin(place * speeds[i]);
      }
    }
    for (int64_t head = 0; head < heads; ++head) {
      float* x = &values[(token * heads + head) * width];
      const int64_t turned =
          way == Way::one_pair_a_thread ? std::clamp<int64_t>(512 - head * pairs, 0, pairs) : pairs;
      for (int64_t i = 0; i < turned; ++i) {
        float* pair = x + (interleaved ? 2 * i : i);
        const float a = pair[0];
        const float b = pair[distance];
        const float cosine = narrow(cosines[i]);
        const float sine = narrow(sines[i]);
        pair[0] = narrow(a * cosine) - narrow(b * sine);
        pair[distance] = way == Way::base_two ? std::fma(b, cosine, a * sine)
                                              : narrow(b * cosine) + narrow(a * sine);
      }
      // A cosine of 1 and a sine of 0 copy finite values only.
      for (int64_t i = rotary; way == Way::rest_turned_by_zero && i + 1 < width; i += 2) {
        const float a = x[i];
        x[i] -= x[i + 1] * 0;
        x[i + 1] += a * 0;
      }
      store_rows(y, token * heads + head, x, way == Way::rest_unwritten ? rotary : width);
    }
  }
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {"rope", "sound/rope-f32", all, Way::in_f32,
     "Takes the frequencies as reciprocals of powers, and rounds only its results.",
     f32_intermediates},
    {"rope", "sound/rope-exp2-fma", all, Way::base_two,
     "Takes the frequencies from exp2, and fuses one product with its sum."},
    {"rope", "sound/rope-rounds-on-the-way", all, Way::rounds_on_the_way,
     "Rounds the cosines, the sines and the products to x's format."},
    {"rope", "faulty/blind-rope-position-in-16-bits", half_formats, Way::position_in_16_bits,
     "Converts the position to x's format."},
    {"rope", "faulty/blind-rope-position-in-a-short", all, Way::position_in_a_short,
     "Keeps the low 16 bits of the position."},
    {"rope", "faulty/blind-rope-positions-consecutive", all, Way::positions_consecutive,
     "Counts on from the first token's position."},
    {"rope", "faulty/blind-rope-frequencies-in-bf16", all, Way::frequencies_in_16_bits,
     "Keeps its frequencies in bf16."},
    {"rope", "faulty/blind-rope-exponent-over-head", all, Way::exponent_over_head,
     "Divides the exponent by D rather than by rotary_dim."},
    {"rope", "faulty/blind-rope-partner-at-half-head", all, Way::partner_at_half_head,
     "Pairs elements D/2 apart when only a part of the head turns."},
    {"rope", "faulty/blind-rope-style-ignored", all, Way::style_ignored,
     "Pairs elements as neox does in either style."},
    {"rope", "faulty/blind-rope-theta-fixed", all, Way::theta_fixed,
     "Takes theta to be 10000 whatever it is given."},
    {"rope", "faulty/blind-rope-one-pair-a-thread", all, Way::one_pair_a_thread,
     "Turns only the first 512 pairs of a token."},
    {"rope", "faulty/blind-rope-rest-unwritten", all, Way::rest_unwritten,
     "Does not copy the elements from rotary_dim on."},
    {"rope", "faulty/blind-rope-rest-turned-by-zero", all, Way::rest_turned_by_zero,
     "Turns the elements from rotary_dim on by a zero angle, which spreads a NaN."},
};

}  // namespace

void add_rope(std::vector<lastbit_kernel>& kernels) { add_variants<compute>(kernels, variants); }

}  // namespace lastbit::blind
