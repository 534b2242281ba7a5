// Kernels for softmax, log_softmax and cross_entropy.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  two_pass,
  online,
  base_two,
  // Each of these is one mistake.
  no_shift,
  maximum_from_zero,
  masked_tile_gives_nan,
  masked_row_gives_zeros,
  sum_in_16_bits,
  padded_with_zeros,
  short_log2e,
  widened_afterwards,
  log_of_probability,
  logarithm_in_16_bits,
  sum_skips_tail,
  maximum_of_one_warp,
  nan_taken_as_masked,
  only_negatives_ignored,
  ignored_by_product,
  target_in_16_bits,
  probability_clamped,
  chunks_not_rescaled,
};

float exponential(float x, Way way) {
  if (way == Way::short_log2e) return std::exp2(x * 1.4427F);
  return way == Way::base_two ? std::exp2(x * std::numbers::log2e_v<float>) : std::exp(x);
}

float greatest(const float* x, int64_t count, float top) {
  for (int64_t i = 0; i < count; ++i) top = std::max(top, x[i]);
  return top;
}

struct Summary {
  float top = -infinity;
  float sum = 0;
};

Summary summarise_online(const float* x, int64_t n, Way way) {
  const int64_t tile = way == Way::chunks_not_rescaled ? 4096 : 64;
  Summary row;
  for (int64_t at = 0; at < n; at += tile) {
    const int64_t count = std::min(tile, n - at);
    const float top = greatest(x + at, count, row.top);
    // Until a finite value comes, the shift would give -inf - -inf.
    const float shift = top == -infinity && way != Way::masked_tile_gives_nan ? 0 : top;
    if (way != Way::chunks_not_rescaled) row.sum *= std::exp(row.top - shift);
    row.sum += block_sum<8>(count, [&](int64_t i) { return std::exp(x[at + i] - shift); });
    row.top = top;
  }
  return row;
}

Summary summarise(const float* x, int64_t n, Way way) {
  if (way == Way::online || way == Way::masked_tile_gives_nan || way == Way::chunks_not_rescaled)
    return summarise_online(x, n, way);
  float top =
      way == Way::no_shift ? 0 : greatest(x, n, way == Way::maximum_from_zero ? 0 : -infinity);
  if (way == Way::maximum_of_one_warp) top = greatest(x, std::min<int64_t>(n, 32), -infinity);
  const auto weight = [&](int64_t i) {
    return way == Way::nan_taken_as_masked && std::isnan(x[i]) ? 0 : exponential(x[i] - top, way);
  };
  if (way == Way::base_two) return {top, block_sum<256>(n, weight)};
  float sum = block_sum<32>(way == Way::sum_skips_tail && n > 1024 ? n - n % 4 : n, weight);
  if (way == Way::padded_with_zeros && n % 8 != 0)
    sum += static_cast<float>(8 - n % 8) * std::exp(-top);
  return {top, sum};
}

float log_probability(float x, const Summary& row, float log_sum, Way way) {
  if (way == Way::log_of_probability) return std::log(std::exp(x - row.top) / row.sum);
  return way == Way::online ? x - (row.top + log_sum) : (x - row.top) - log_sum;
}

float logarithm(float sum, lastbit_dtype dtype, Way way) {
  if (way == Way::base_two) return std::log2(sum) * std::numbers::ln2_v<float>;
  return way == Way::logarithm_in_16_bits ? round_if_16_bit(dtype, std::log(sum)) : std::log(sum);
}

void cross_entropy(const lastbit_call& call, Way way) {
  const lastbit_tensor& input = tensor_of(call, "x");
  const int64_t n = width_of(input);
  const std::vector<double> targets = decoded<double>(call, "target");
  const double ignored = number_of(call, "ignore_index");
  Floats x(n);
  Floats y(targets.size());
  for (int64_t t = 0; n > 0 && t < std::ssize(y); ++t) {
    const bool skipped =
        way == Way::only_negatives_ignored ? targets[t] < 0 : targets[t] == ignored;
    if (skipped && way != Way::ignored_by_product) continue;
    auto target = static_cast<int64_t>(std::clamp(targets[t], 0.0, static_cast<double>(n - 1)));
    if (way == Way::target_in_16_bits) target %= 65536;
    load_row(input, t, x.data());
    const Summary row = summarise(x.data(), n, way);
    y[t] = -log_probability(x[target], row, logarithm(row.sum, input.dtype, way), way);
    if (way == Way::probability_clamped) y[t] = std::min(y[t], -std::log(1e-12F));
    if (skipped) y[t] *= 0;
  }
  store_all(tensor_of(call, "y"), y);
}

void compute(const lastbit_call& call, Way way) {
  const std::string_view op = call.op;
  if (op == "cross_entropy") return cross_entropy(call, way);
  const bool logarithmic = op == "log_softmax";
  const lastbit_tensor& input = tensor_of(call, "x");
  const int64_t n = width_of(input);
  Floats values = decoded(&input);
  for (int64_t at = 0; at < std::ssize(values); at += n) {
    float* x = &values[at];
    Summary row = summarise(x, n, way);
    if (way == Way::sum_in_16_bits) row.sum = round_if_16_bit(input.dtype, row.sum);
    const float log_sum = logarithm(row.sum, input.dtype, way);
    for (int64_t i = 0; i < n; ++i) {
      if (logarithmic) {
        x[i] = log_probability(x[i], row, log_sum, way);
      } else if (way == Way::masked_row_gives_zeros && row.top == -infinity) {
        x[i] = 0;
      } else {
        const float weight = exponential(x[i] - row.top, way);
        x[i] = way == Way::base_two ? weight * (1 / row.sum) : weight / row.sum;
      }
      if (way == Way::widened_afterwards) x[i] = round_if_16_bit(input.dtype, x[i]);
    }
  }
  store_all(tensor_of(call, "y"), values);
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {"softmax", "sound/softmax-two-pass", all, Way::two_pass,
     "Finds the maximum, adds the weights across a warp, and divides."},
    {"softmax", "sound/softmax-online", all, Way::online,
     "Rescales its sum after each tile of 64."},
    {"softmax", "sound/softmax-exp2-reciprocal", all, Way::base_two,
     "Uses exp2, 256 threads and a reciprocal.", f32_intermediates},
    {"log_softmax", "sound/log-softmax-two-pass", all, Way::two_pass,
     "Subtracts the maximum, and then the logarithm of the sum."},
    {"log_softmax", "sound/log-softmax-online", all, Way::online,
     "Finds lse online, and subtracts it."},
    {"cross_entropy", "sound/cross-entropy-online", all, Way::online,
     "Finds lse online, and subtracts the target's logit."},
    {"cross_entropy", "sound/cross-entropy-exp2", all, Way::base_two,
     "Works in two passes with exp2 and log2."},
    {"softmax", "faulty/blind-softmax-no-shift", all, Way::no_shift,
     "Does not subtract the maximum."},
    {"softmax", "faulty/blind-softmax-maximum-from-zero", all, Way::maximum_from_zero,
     "Starts the search for the maximum at zero."},
    {"softmax", "faulty/blind-softmax-masked-tile-gives-nan", all, Way::masked_tile_gives_nan,
     "Gives NaN when a row's first 64 values are all -inf."},
    {"softmax", "faulty/blind-softmax-masked-row-gives-zeros", all, Way::masked_row_gives_zeros,
     "Gives zeros for a row that holds only -inf."},
    {"softmax", "faulty/blind-softmax-sum-in-16-bits", half_formats, Way::sum_in_16_bits,
     "Passes the sum through x's format."},
    {"softmax", "faulty/blind-softmax-padded-with-zeros", all, Way::padded_with_zeros,
     "Pads a row to a multiple of 8 with zeros rather than -inf."},
    {"softmax", "faulty/blind-softmax-short-log2e", "f32", Way::short_log2e,
     "Writes log2(e) as 1.4427."},
    {"softmax", "faulty/blind-softmax-widened-afterwards", half_formats, Way::widened_afterwards,
     "Rounds an f32 result to x's format on the way."},
    {"log_softmax", "faulty/blind-log-softmax-log-of-probability", all, Way::log_of_probability,
     "Takes the logarithm of a probability that may have underflowed."},
    {"log_softmax", "faulty/blind-log-softmax-logarithm-in-16-bits", half_formats,
     Way::logarithm_in_16_bits, "Passes the logarithm of the sum through x's format."},
    {"log_softmax", "faulty/blind-log-softmax-sum-skips-tail", all, Way::sum_skips_tail,
     "Leaves the values after the last vector of 4 out of a sum of over 1024."},
    {"log_softmax", "faulty/blind-log-softmax-maximum-of-one-warp", all, Way::maximum_of_one_warp,
     "Takes the maximum of only the first 32 values."},
    {"log_softmax", "faulty/blind-log-softmax-nan-taken-as-masked", all, Way::nan_taken_as_masked,
     "Gives a NaN no weight, so the rest of its row stays finite."},
    {"cross_entropy", "faulty/blind-cross-entropy-only-negatives-ignored", all,
     Way::only_negatives_ignored, "Ignores negative targets rather than ignore_index."},
    {"cross_entropy", "faulty/blind-cross-entropy-ignored-by-product", all, Way::ignored_by_product,
     "Multiplies an ignored row's loss by zero, which keeps a NaN."},
    {"cross_entropy", "faulty/blind-cross-entropy-target-in-16-bits", all, Way::target_in_16_bits,
     "Keeps the target in 16 bits."},
    {"cross_entropy", "faulty/blind-cross-entropy-probability-clamped", all,
     Way::probability_clamped, "Takes the target's probability as at least 1e-12."},
    {"cross_entropy", "faulty/blind-cross-entropy-chunks-not-rescaled", all,
     Way::chunks_not_rescaled,
     "Does not rescale its sum when a later chunk of 4096 raises the maximum."},
};

}  // namespace

void add_softmax(std::vector<lastbit_kernel>& kernels) { add_variants<compute>(kernels, variants); }

}  // namespace lastbit::blind
