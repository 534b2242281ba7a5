// Kernels for gelu, silu_and_mul and gelu_and_mul.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <utility>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  as_written,
  no_cancelling,
  coarse_tanh,
  rounds_gate,
  fast_exp,
  // Each of these is one mistake.
  always_tanh,
  exp_overflows,
  short_coefficient,
  tails_cut,
  nan_lost,
  tail_unwritten,
  bf16_truncated,
  halves_swapped,
  gate_clamped,
  half_aligned_down,
  gate_in_f16,
  grid_limit,
  always_erf,
  pairs_interleaved,
  one_element_a_thread,
  zero_shortcut,
};

float gelu(float x, bool tanh_form, Way way) {
  if (way == Way::tails_cut && std::abs(x) > 4) return std::max(x, 0.0F);
  if (way == Way::nan_lost && !(x > -10)) return 0;
  if (!tanh_form) {
    const float argument = x * (std::numbers::sqrt2_v<float> / 2);
    return 0.5F * x * (way == Way::no_cancelling ? std::erfc(-argument) : 1 + std::erf(argument));
  }
  const float cubic = way == Way::short_coefficient ? 0.0447F : 0.044715F;
  const float inner = 0.7978845608F * (x + cubic * x * x * x);
  if (way == Way::no_cancelling) return x / (1 + std::exp(-2 * inner));
  if (way == Way::exp_overflows)
    return 0.5F * x * (1 + (std::exp(2 * inner) - 1) / (std::exp(2 * inner) + 1));
  // An f16 result is as good as a hardware tanh has to be.
  if (way == Way::coarse_tanh) return 0.5F * x * (1 + round_if_16_bit(f16_dtype, std::tanh(inner)));
  return 0.5F * x * (1 + std::tanh(inner));
}

float silu(float x, Way way) {
  if (way == Way::gate_clamped) x = std::min(x, 7.0F);
  if (way == Way::exp_overflows) return x * (std::exp(x) / (1 + std::exp(x)));
  if (way == Way::fast_exp) return x * (1 / (1 + std::exp2(-x * std::numbers::log2e_v<float>)));
  return x / (1 + std::exp(-x));
}

void gated(const lastbit_call& call, bool tanh_form, Way way) {
  const bool is_silu = std::string_view(call.op) == "silu_and_mul";
  const lastbit_tensor& y = tensor_of(call, "y");
  const int64_t n = width_of(y);
  const Floats values = decoded(call, "x");
  int64_t rows = lastbit_element_count(&y) / n;
  if (way == Way::grid_limit) rows = std::min<int64_t>(rows, 65535);
  const int64_t second = way == Way::half_aligned_down && n > 8 ? n - n % 8 : n;
  Floats out(way == Way::one_element_a_thread ? std::min<int64_t>(n, 1024) : n);
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = &values[row * 2 * n];
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      float a = x[way == Way::pairs_interleaved ? 2 * i : i];
      float b = x[way == Way::pairs_interleaved ? 2 * i + 1 : second + i];
      if (way == Way::halves_swapped) std::swap(a, b);
      float gate = is_silu ? silu(a, way) : gelu(a, tanh_form, way);
      if (way == Way::rounds_gate) gate = round_if_16_bit(y.dtype, gate);
      if (way == Way::gate_in_f16) gate = round_if_16_bit(f16_dtype, gate);
      out[i] = way == Way::zero_shortcut && b == 0 ? 0 : gate * b;
    }
    store_rows(y, row, out.data(), std::ssize(out));
  }
}

void compute(const lastbit_call& call, Way way) {
  const bool tanh_form =
      way == Way::always_tanh || (way != Way::always_erf && text_of(call, "approximate") == "tanh");
  if (std::string_view(call.op) != "gelu") return gated(call, tanh_form, way);
  Floats values = decoded(call, "x");
  if (way == Way::tail_unwritten && values.size() > 8) values.resize(values.size() / 8 * 8);
  for (float& value : values) {
    value = gelu(value, tanh_form, way);
    if (way == Way::bf16_truncated && !std::isnan(value)) value = truncated_to_bf16(value);
  }
  store_all(tensor_of(call, "y"), values);
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {"gelu", "sound/gelu-as-written", all, Way::as_written,
     "Adds 1 to erf or to tanh, and lets that cancel."},
    {"gelu", "sound/gelu-no-cancelling", all, Way::no_cancelling,
     "Uses erfc, or a sigmoid for the tanh form."},
    {"gelu", "sound/gelu-coarse-tanh", all, Way::coarse_tanh,
     "Uses a tanh of 11 bits, as its contract says.", "flash"},
    {"silu_and_mul", "sound/silu-and-mul-rounds-gate", all, Way::rounds_gate,
     "Rounds the activation to x's format before the product."},
    {"silu_and_mul", "sound/silu-and-mul-fast-exp", all, Way::fast_exp,
     "Uses exp2 and a reciprocal, and rounds only its result.", f32_intermediates},
    {"gelu_and_mul", "sound/gelu-and-mul-rounds-gate", all, Way::rounds_gate,
     "Rounds the activation to x's format before the product."},
    {"gelu_and_mul", "sound/gelu-and-mul-no-cancelling", all, Way::no_cancelling,
     "Uses erfc or a sigmoid, and rounds only its result.", f32_intermediates},
    {"gelu", "faulty/blind-gelu-always-tanh", all, Way::always_tanh,
     "Uses the tanh form when erf is asked for."},
    {"gelu", "faulty/blind-gelu-exp-overflows", all, Way::exp_overflows,
     "Makes tanh from a quotient of exponentials, which is NaN for a large x."},
    {"gelu", "faulty/blind-gelu-short-coefficient", "f32", Way::short_coefficient,
     "Writes the cubic term's coefficient as 0.0447."},
    {"gelu", "faulty/blind-gelu-tails-cut", all, Way::tails_cut,
     "Turns into a ReLU beyond 4 on either side."},
    {"gelu", "faulty/blind-gelu-nan-lost", all, Way::nan_lost,
     "Gives zero for whatever is not above -10, and so for a NaN."},
    {"gelu", "faulty/blind-gelu-tail-unwritten", all, Way::tail_unwritten,
     "Leaves the elements after the last full vector of 8 unwritten."},
    {"gelu", "faulty/blind-gelu-bf16-truncated", "bf16", Way::bf16_truncated,
     "Makes bf16 by dropping the low half of an f32."},
    {"gelu", "faulty/blind-gelu-undeclared-coarse-tanh", all, Way::coarse_tanh,
     "Uses a tanh of 11 bits without saying so."},
    {"silu_and_mul", "faulty/blind-silu-and-mul-halves-swapped", all, Way::halves_swapped,
     "Applies the activation to the second half."},
    {"silu_and_mul", "faulty/blind-silu-and-mul-exp-overflows", all, Way::exp_overflows,
     "Takes the sigmoid as exp(a)/(1 + exp(a)), which is NaN for a large a."},
    {"silu_and_mul", "faulty/blind-silu-and-mul-gate-clamped", all, Way::gate_clamped,
     "Clamps the gate at 7, as one model asks."},
    {"silu_and_mul", "faulty/blind-silu-and-mul-half-aligned-down", all, Way::half_aligned_down,
     "Starts the second half at a multiple of 8."},
    {"silu_and_mul", "faulty/blind-silu-and-mul-gate-in-f16", "f32 bf16", Way::gate_in_f16,
     "Holds the activation in f16 whatever x's format is."},
    {"silu_and_mul", "faulty/blind-silu-and-mul-grid-limit", all, Way::grid_limit,
     "Stops after 65,535 rows, the limit of a grid's second axis."},
    {"gelu_and_mul", "faulty/blind-gelu-and-mul-always-erf", all, Way::always_erf,
     "Uses erf when the tanh form is asked for."},
    {"gelu_and_mul", "faulty/blind-gelu-and-mul-pairs-interleaved", all, Way::pairs_interleaved,
     "Takes a and b from alternate elements."},
    {"gelu_and_mul", "faulty/blind-gelu-and-mul-one-element-a-thread", all,
     Way::one_element_a_thread, "Writes only the first 1024 elements of a row."},
    {"gelu_and_mul", "faulty/blind-gelu-and-mul-zero-shortcut", all, Way::zero_shortcut,
     "Gives zero wherever b is zero, even beside a NaN."},
};

}  // namespace

void add_activations(std::vector<lastbit_kernel>& kernels) {
  add_variants<compute>(kernels, variants);
}

}  // namespace lastbit::blind
