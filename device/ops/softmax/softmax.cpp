#include "device/ops/softmax/softmax.hpp"

#include "device/ops/kernels.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

void run(const lastbit_call* call) {
  require_wide_float(*call, "x");
  const Walk<2> rows = walk_of_rows(*call, {"x", "y"});
  const int64_t n = extent(tensor(*call, "x"), -1);
  const Softmax job{Teams::for_rows(n == 0 ? 0 : rows.count, n), rows, row_view(*call, "x"),
                    row_view(*call, "y"), n};
  launch(softmax_of_rows, *call, job.blocks(), job);
}

}  // namespace

lastbit_kernel softmax_kernel() {
  return strict_kernel("softmax", abi<run>, "three-pass", activation_formats,
                       "The maximum, the sum and the quotients in f32, by up to 256 threads a row");
}

}  // namespace lastbit::device
