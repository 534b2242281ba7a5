// Kernels for rms_norm and layer_norm.
#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  warp,
  wide_block,
  rounds_on_the_way,
  welford,
  // Each of these is one mistake.
  eps_outside_root,
  eps_fixed,
  squares_in_f16,
  mean_over_padding,
  offset_weight_rounded,
  z_rounded_before_offset,
  offset_without_weight,
  weights_wrap,
  residual_not_updated,
  variance_from_squares,
  sample_variance,
  padding_in_variance,
  merge_as_equals,
  mean_in_16_bits,
  bias_needs_weight,
  eps_as_floor,
};

void rms_norm(const lastbit_call& call, Way way) {
  const lastbit_tensor& input = tensor_of(call, "x");
  const auto narrow = [&](float value) { return round_if_16_bit(input.dtype, value); };
  const int64_t n = width_of(input);
  const Floats weight = decoded(call, "weight");
  const Floats residual = decoded(call, "residual");
  const auto offset = static_cast<float>(number_of(call, "weight_offset"));
  const float eps = way == Way::eps_fixed ? 1e-6F : static_cast<float>(number_of(call, "eps"));
  Floats values = decoded(&input);
  for (size_t i = 0; i < residual.size(); ++i) {
    values[i] += residual[i];
    if (way == Way::rounds_on_the_way) values[i] = narrow(values[i]);
  }
  if (const lastbit_tensor* sum = lastbit_find_tensor(&call, "new_residual"))
    store_all(*sum, way == Way::residual_not_updated ? residual : values);

  const bool rounds_z =
      offset == 0 ? way == Way::rounds_on_the_way : way == Way::z_rounded_before_offset;
  const auto count = static_cast<float>(way == Way::mean_over_padding ? padded(n) : n);
  for (int64_t at = 0; at < std::ssize(values); at += n) {
    float* h = &values[at];
    const auto square = [&](int64_t i) {
      return way == Way::squares_in_f16 ? round_if_16_bit(f16_dtype, h[i] * h[i]) : h[i] * h[i];
    };
    const float mean = way == Way::wide_block ? block_sum<256>(n, square) * (1 / count)
                                              : block_sum<32>(n, square) / count;
    const float root = way == Way::eps_outside_root ? std::sqrt(mean) + eps : std::sqrt(mean + eps);
    for (int64_t i = 0; i < n; ++i) {
      h[i] = way == Way::wide_block ? h[i] / root : h[i] * (1 / root);
      if (weight.empty()) {
        if (way == Way::offset_without_weight) h[i] *= 1 + offset;
        continue;
      }
      float factor = offset + weight[way == Way::weights_wrap ? i % 8192 : i];
      if (way == Way::offset_weight_rounded && offset != 0) factor = narrow(factor);
      h[i] = (rounds_z ? narrow(h[i]) : h[i]) * factor;
    }
  }
  store_all(tensor_of(call, "y"), values);
}

struct Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;
};

Moments welford(const float* x, int64_t n, Way way) {
  constexpr int64_t threads = 32;
  Moments parts[threads];
  for (int64_t i = 0; i < n; ++i) {
    Moments& part = parts[i % threads];
    const float step = x[i] - part.mean;
    part.count += 1;
    part.mean += step / part.count;
    part.squares += step * (x[i] - part.mean);
  }
  for (int64_t half = threads / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) {
      Moments& part = parts[i];
      const Moments& other = parts[i + half];
      if (other.count == 0) continue;
      const float step = other.mean - part.mean;
      const float share =
          way == Way::merge_as_equals ? 0.5F : other.count / (part.count + other.count);
      part.mean += step * share;
      part.squares += other.squares + step * step * part.count * share;
      part.count += other.count;
    }
  }
  return parts[0];
}

Moments moments(const float* x, int64_t n, Way way) {
  if (way == Way::welford || way == Way::merge_as_equals) return welford(x, n, way);
  const auto count = static_cast<float>(n);
  const float mean = block_sum<32>(n, [&](int64_t i) { return x[i]; }) / count;
  if (way == Way::variance_from_squares) {
    const float squares = block_sum<32>(n, [&](int64_t i) { return x[i] * x[i]; });
    return {count, mean, std::max(squares - count * mean * mean, 0.0F)};
  }
  return {count, mean,
          block_sum<32>(way == Way::padding_in_variance ? padded(n) : n, [&](int64_t i) {
            const float deviation = (i < n ? x[i] : 0) - mean;
            return deviation * deviation;
          })};
}

void layer_norm(const lastbit_call& call, Way way) {
  const lastbit_tensor& input = tensor_of(call, "x");
  const auto narrow = [&](float value) {
    return way == Way::rounds_on_the_way ? round_if_16_bit(input.dtype, value) : value;
  };
  const int64_t n = width_of(input);
  const Floats weight = decoded(call, "weight");
  const Floats bias =
      way == Way::bias_needs_weight && weight.empty() ? Floats() : decoded(call, "bias");
  const auto eps = static_cast<float>(number_of(call, "eps"));
  Floats values = decoded(&input);
  for (int64_t at = 0; at < std::ssize(values); at += n) {
    float* x = &values[at];
    Moments row = moments(x, n, way);
    if (way == Way::mean_in_16_bits) row.mean = round_if_16_bit(input.dtype, row.mean);
    const float variance =
        row.squares / (way == Way::sample_variance && n > 1 ? row.count - 1 : row.count);
    const float root =
        std::sqrt(way == Way::eps_as_floor ? std::max(variance, eps) : variance + eps);
    for (int64_t i = 0; i < n; ++i) {
      x[i] =
          narrow(way == Way::welford ? (x[i] - row.mean) * (1 / root) : (x[i] - row.mean) / root);
      if (!weight.empty()) x[i] = narrow(x[i] * weight[i]);
      if (!bias.empty()) x[i] += bias[i];
    }
  }
  store_all(tensor_of(call, "y"), values);
}

void compute(const lastbit_call& call, Way way) {
  (std::string_view(call.op) == "rms_norm" ? rms_norm : layer_norm)(call, way);
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {"rms_norm", "sound/rms-norm-warp", all, Way::warp,
     "Adds the squares across a warp, and multiplies by the root's reciprocal."},
    {"rms_norm", "sound/rms-norm-wide-block", all, Way::wide_block,
     "Adds the squares across 256 threads, divides by the root, and rounds only its results.",
     f32_intermediates},
    {"rms_norm", "sound/rms-norm-rounds-on-the-way", all, Way::rounds_on_the_way,
     "Rounds h to x's format, and z too before a weight that has no offset."},
    {"layer_norm", "sound/layer-norm-two-pass", all, Way::warp,
     "Finds the mean and then the variance, and rounds only its result.", f32_intermediates},
    {"layer_norm", "sound/layer-norm-welford", all, Way::welford,
     "Runs Welford's method in 32 threads, and merges them in a tree."},
    {"layer_norm", "sound/layer-norm-rounds-on-the-way", all, Way::rounds_on_the_way,
     "Rounds z, and its product with the weight, to x's format."},
    {"rms_norm", "faulty/blind-rms-norm-eps-outside-root", all, Way::eps_outside_root,
     "Adds eps to the root."},
    {"rms_norm", "faulty/blind-rms-norm-eps-fixed", all, Way::eps_fixed,
     "Takes eps to be 1e-6 whatever it is given."},
    {"rms_norm", "faulty/blind-rms-norm-squares-in-f16", "f16", Way::squares_in_f16,
     "Squares in f16, which overflows from 256 on."},
    {"rms_norm", "faulty/blind-rms-norm-mean-over-padding", all, Way::mean_over_padding,
     "Divides by the row's length rounded up to a multiple of 8."},
    {"rms_norm", "faulty/blind-rms-norm-offset-weight-rounded", half_formats,
     Way::offset_weight_rounded, "Adds the offset to the weight in x's format."},
    {"rms_norm", "faulty/blind-rms-norm-z-rounded-before-offset", half_formats,
     Way::z_rounded_before_offset, "Rounds z to x's format before a weight that has an offset."},
    {"rms_norm", "faulty/blind-rms-norm-offset-without-weight", all, Way::offset_without_weight,
     "Takes a missing weight to be 1, and adds the offset to it."},
    {"rms_norm", "faulty/blind-rms-norm-weights-wrap", all, Way::weights_wrap,
     "Reuses the first 8192 weights for each later chunk of a row."},
    {"rms_norm", "faulty/blind-rms-norm-residual-not-updated", all, Way::residual_not_updated,
     "Gives back the residual without adding x to it."},
    {"rms_norm", "faulty/blind-rms-norm-undeclared-rounding", half_formats, Way::rounds_on_the_way,
     "Rounds h and z to x's format, though it promises not to.", f32_intermediates},
    {"layer_norm", "faulty/blind-layer-norm-variance-from-squares", "f32 f16",
     Way::variance_from_squares, "Takes the variance as the mean square less the squared mean."},
    {"layer_norm", "faulty/blind-layer-norm-sample-variance", all, Way::sample_variance,
     "Divides the variance by n - 1."},
    {"layer_norm", "faulty/blind-layer-norm-padding-in-variance", all, Way::padding_in_variance,
     "Counts the zeros that pad a row to a multiple of 8 as deviations from the mean."},
    {"layer_norm", "faulty/blind-layer-norm-merge-as-equals", all, Way::merge_as_equals,
     "Merges Welford's parts as if each had seen as many values."},
    {"layer_norm", "faulty/blind-layer-norm-mean-in-16-bits", half_formats, Way::mean_in_16_bits,
     "Passes the mean through x's format."},
    {"layer_norm", "faulty/blind-layer-norm-bias-needs-weight", all, Way::bias_needs_weight,
     "Adds the bias only when there is a weight too."},
    {"layer_norm", "faulty/blind-layer-norm-eps-as-floor", all, Way::eps_as_floor,
     "Takes the greater of the variance and eps rather than their sum."},
};

}  // namespace

void add_norms(std::vector<lastbit_kernel>& kernels) { add_variants<compute>(kernels, variants); }

}  // namespace lastbit::blind
