#include "device/ops/attention/attention.hpp"

#include <algorithm>
#include <cmath>

#include "device/ops/kernels.hpp"
#include "device/ops/unit_variant.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

constexpr int64_t open_side = int64_t{1} << 60;
constexpr int64_t max_decode_queries = 16;

int64_t reach(const lastbit_param& window, int side) {
  if (window.count == 0) return open_side;
  if (window.count != 2) fail("window must be null or [left, right]");
  const double keys = window.numbers[side];
  return keys >= 0 && keys < static_cast<double>(open_side) ? static_cast<int64_t>(keys)
                                                            : open_side;
}

// With one split. Declines what no attention kernel can do.
Attention attention_of(const lastbit_call& call) {
  for (const char* name : {"q", "k", "v"}) require_wide_float(call, name);
  const lastbit_tensor& q = tensor(call, "q");
  const lastbit_tensor& k = tensor(call, "k");
  if (q.ndim != 4 || k.ndim != 4) fail("q and k must have four axes");
  const int64_t depth = q.shape[3];
  if (depth > Attention::max_depth) decline("the head size is over 256");
  const int causal = choice(call, "causal", {"none", "top_left", "bottom_right"});
  const lastbit_param& window = param(call, "window");
  const double default_scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1)));
  return {.q = view<4>(call, "q"),
          .k = view<4>(call, "k"),
          .v = view<4>(call, "v"),
          .mask = view<4>(call, "mask"),
          .bias = view<4>(call, "bias"),
          .y = view<4>(call, "y"),
          .lse = view<3>(call, "lse"),
          .kv_start = view<1>(call, "kv_start"),
          .kv_end = view<1>(call, "kv_end"),
          .batch = q.shape[0],
          .kv_heads = k.shape[1],
          .group = k.shape[1] == 0 ? 0 : q.shape[1] / k.shape[1],
          .queries = q.shape[2],
          .keys = k.shape[2],
          .depth = static_cast<int>(depth),
          .scale = param(call, "scale").count == 0 ? default_scale : number(call, "scale"),
          .bottom_right = causal == 2,
          .left = reach(window, 0),
          .right = causal != 0 ? 0 : reach(window, 1),
          .splits = 1,
          .keys_per_split = k.shape[2]};
}

void check_tiled(const lastbit_call* call) { attention_of(*call); }

void run_tiled(const lastbit_call* call) {
  const Prefill job{attention_of(*call)};
  launch(job.q.format == Format::f64 ? attend_in_f64 : attend_in_f32, *call, job.blocks(), job);
}

void check_matrix(const lastbit_call* call) {
  present_variant(*call);
  const Attention job = attention_of(*call);
  if (bit_width(job.q.format) != 16 || job.k.format != job.q.format || job.v.format != job.q.format)
    decline("q, k and v must all be f16 or all bf16");
}

void run_matrix(const lastbit_call* call) {
  check_matrix(call);
  const MatrixAttention job{attention_of(*call), lies_in_chunks(*call, "q"),
                            lies_in_chunks(*call, "k"), lies_in_chunks(*call, "v")};
  const int warp_size = present_variant(*call).unit == MatrixUnit::mi300 ? 64 : 32;
  launch(job.q.format == Format::f16 ? attend_f16_on_matrix_unit : attend_bf16_on_matrix_unit,
         *call, job.blocks(warp_size), job);
}

// The split depends on Sk alone, so a row's bits do not change with the size of its batch.
Decode plan_splits(const lastbit_call& call, Workspace& workspace) {
  constexpr int64_t max_splits = Decode::threads;  // the combine step has a thread for each
  constexpr int64_t min_tiles = 4;
  Decode job{attention_of(call)};
  if (job.queries > max_decode_queries) decline("decode takes at most 16 queries");
  const int64_t tiles = ceil_div(job.keys, Attention::tile_keys);
  job.keys_per_split = std::max(min_tiles, ceil_div(tiles, max_splits)) * Attention::tile_keys;
  job.splits = std::max<int64_t>(1, ceil_div(job.keys, job.keys_per_split));
  const int64_t count = job.batch * job.kv_heads * job.group_rows() * job.splits * (job.depth + 2);
  if (job.q.format == Format::f64) {
    job.partials = workspace.take<double>(count);
  } else {
    job.partials = workspace.take<float>(count);
  }
  return job;
}

void check_split(const lastbit_call* call) {
  Workspace workspace(*call);
  plan_splits(*call, workspace);
}

void run_split(const lastbit_call* call) {
  Workspace workspace(*call);
  const Decode job = plan_splits(*call, workspace);
  workspace.require();
  const bool f64 = job.q.format == Format::f64;
  launch(f64 ? attend_split_in_f64 : attend_split_in_f32, *call, job.blocks(), job);
  launch(f64 ? combine_splits_in_f64 : combine_splits_in_f32, *call,
         job.batch * job.kv_heads * job.group_rows(), job);
}

}  // namespace

lastbit_kernel tiled_attention_kernel() {
  lastbit_kernel kernel =
      strict_kernel("attention", abi<run_tiled>, "tiled", wide_formats,
                    "Online softmax over tiles of 32 queries and 32 keys, without a matrix unit");
  kernel.supports = abi<check_tiled>;
  kernel.flags |= LASTBIT_KERNEL_WRITES_LSE;
  return kernel;
}

lastbit_kernel matrix_attention_kernel(MatrixUnit unit) {
  lastbit_kernel kernel =
      strict_kernel("attention", abi<run_matrix>, nullptr, "f16 bf16",
                    "Prefill: both products on the matrix unit, and an online softmax in f32");
  kernel.supports = abi<check_matrix>;
  kernel.flags |= LASTBIT_KERNEL_WRITES_LSE;
  return on_matrix_unit(kernel, unit, "prefill");
}

lastbit_kernel split_kv_attention_kernel() {
  lastbit_kernel kernel = strict_kernel(
      "attention", abi<run_split>, "split-kv", wide_formats,
      "Decode: up to 64 blocks share a row's keys, and a second kernel combines them");
  kernel.supports = abi<check_split>;
  kernel.workspace_bytes = &workspace_bytes<plan_splits>;
  kernel.flags |= LASTBIT_KERNEL_WRITES_LSE;
  return kernel;
}

}  // namespace lastbit::device
