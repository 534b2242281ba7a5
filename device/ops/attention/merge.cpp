#include "device/ops/attention/merge.hpp"

#include "device/ops/kernels.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

void run(const lastbit_call* call) {
  for (const char* name : {"partial_y", "partial_lse"}) require_wide_float(*call, name);
  const lastbit_tensor& values = tensor(*call, "partial_y");
  const lastbit_tensor& scores = tensor(*call, "partial_lse");
  const lastbit_tensor& y = tensor(*call, "y");
  const lastbit_tensor* lse = lastbit_find_tensor(call, "lse");
  if (y.ndim == 0 || values.ndim != y.ndim + 1 || scores.ndim != y.ndim)
    fail("partial_y must have one axis more than y and partial_lse");
  Walk<4> rows = scalar_walk<4>();
  for (int axis = 0; axis + 1 < y.ndim; ++axis)
    add_axis(rows, y.shape[axis],
             {values.strides[axis + 1], scores.strides[axis + 1], y.strides[axis],
              lse != nullptr ? lse->strides[axis] : 0});
  launch_merge(*call, {{rows.count, extent(y, -1)},
                       rows,
                       {buffer_of(values), {values.strides[0], values.strides[y.ndim]}},
                       {buffer_of(scores), {scores.strides[0]}},
                       row_view(*call, "y"),
                       lse != nullptr ? buffer_of(*lse) : Buffer{},
                       values.shape[0],
                       false});
}

}  // namespace

void launch_merge(const lastbit_call& call, const Merge& job) {
  const bool f64 = job.values.format == Format::f64 || job.scores.format == Format::f64;
  launch(f64 ? merge_in_f64 : merge_in_f32, call, job.blocks(), job);
}

lastbit_kernel attention_merge_kernel() {
  lastbit_kernel kernel = strict_kernel("attention_merge", abi<run>, "two-pass", wide_formats,
                                        "The largest lse, then the weighted sum of the parts");
  kernel.flags |= LASTBIT_KERNEL_WRITES_LSE;
  return kernel;
}

}  // namespace lastbit::device
