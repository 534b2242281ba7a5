#include "device/ops/rms_norm/rms_norm.hpp"

#include "device/ops/kernels.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

void run(const lastbit_call* call) {
  require_wide_float(*call, "x");
  const Walk<4> rows = walk_of_rows(*call, {"x", "residual", "y", "new_residual"});
  const int64_t n = extent(tensor(*call, "x"), -1);
  const RmsNorm job{Teams::for_rows(n == 0 ? 0 : rows.count, n),
                    rows,
                    row_view(*call, "x"),
                    row_view(*call, "residual"),
                    row_view(*call, "y"),
                    row_view(*call, "new_residual"),
                    row_view(*call, "weight"),
                    n,
                    number(*call, "eps"),
                    number(*call, "weight_offset")};
  launch(rms_norm_of_rows, *call, job.blocks(), job);
}

}  // namespace

lastbit_kernel rms_norm_kernel() {
  return strict_kernel("rms_norm", abi<run>, "two-pass", activation_formats,
                       "Wholly in f64, by up to 256 threads a row");
}

}  // namespace lastbit::device
