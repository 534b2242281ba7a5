#include "device/ops/quantize/quantize.hpp"

#include "device/ops/kernels.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

ScaleRule rule_of(const lastbit_call& call) {
  if (param(call, "scale_rule").text != nullptr)
    return static_cast<ScaleRule>(choice(call, "scale_rule", {"nearest", "floor", "ceil"}));
  return format_of(tensor(call, "scale")) == Format::e8m0 ? ScaleRule::floor : ScaleRule::nearest;
}

void run(const lastbit_call* call) {
  require_wide_float(*call, "x");
  const lastbit_tensor& x = tensor(*call, "x");
  const lastbit_tensor& scale = tensor(*call, "scale");
  const int64_t m = extent(x, -2);
  const int64_t k = extent(x, -1);
  const int64_t rows = block_length(param(*call, "block"), 0, m);
  const int64_t columns = block_length(param(*call, "block"), 1, k);
  const Quantize job{Teams::for_rows(lastbit_element_count(&scale), rows * columns),
                     view<3>(*call, "x"),
                     view<3>(*call, "y"),
                     view<3>(*call, "scale"),
                     view<1>(*call, "scale_ub"),
                     view<1>(*call, "global_scale"),
                     extent(x, -3),
                     m,
                     k,
                     rows,
                     columns,
                     extent(scale, -2),
                     extent(scale, -1),
                     rule_of(*call)};
  launch(quantize_scales, *call, job.blocks(), job);
  launch_each(quantize_codes, *call, lastbit_element_count(&x) / job.codes_per_byte(), job);
}

}  // namespace

lastbit_kernel quantize_kernel() {
  return strict_kernel("quantize", abi<run>, "two-pass", activation_formats,
                       "One kernel finds each block's scale, and a second divides by it");
}

}  // namespace lastbit::device
