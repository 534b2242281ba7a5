#include "device/ops/attention/problem.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lastbit::device {
namespace {

constexpr int64_t open_side = int64_t{1} << 60;
constexpr int64_t max_head_size = int64_t{1} << 30;

int64_t reach(const lastbit_param& window, int side) {
  if (window.count == 0) return open_side;
  if (window.count != 2) fail("window must be null or [left, right]");
  const double keys = window.numbers[side];
  return keys >= 0 && keys < static_cast<double>(open_side) ? static_cast<int64_t>(keys)
                                                            : open_side;
}

// Where a tensor has its heads and its places.
struct Axes {
  int head, place;
};

Axes axes_of(const lastbit_call& call, const char* name) {
  const int rank = tensor(call, name).ndim;
  if (rank == 3) return {1, 0};
  if (rank != 4) fail(std::string(name) + " must have three or four axes");
  const bool swapped =
      lastbit_find_param(&call, "order") != nullptr && choice(call, "order", {"bhsd", "bshd"}) == 1;
  return swapped ? Axes{2, 1} : Axes{1, 2};
}

int64_t heads_of(const lastbit_call& call, const char* name) {
  return tensor(call, name).shape[axes_of(call, name).head];
}

int64_t places_of(const lastbit_call& call, const char* name) {
  return tensor(call, name).shape[axes_of(call, name).place];
}

int head_size(const lastbit_call& call, const char* name) {
  const int64_t size = extent(tensor(call, name), -1);
  if (size > max_head_size) decline("the head size is over 2^30");
  return static_cast<int>(size);
}

View<3> lse_view(const lastbit_call& call) {
  const View<3> lse = view<3>(call, "lse");
  return has_tensor(call, "q_offsets") ? View<3>{lse, {0, lse.strides[2], lse.strides[1]}} : lse;
}

Sequences queries_of(const lastbit_call& call) {
  const int64_t places = places_of(call, "q");
  if (has_tensor(call, "q_offsets")) return packed_by(call, "q_offsets", places);
  return {tensor(call, "q").shape[0], places};
}

Sequences keys_of(const lastbit_call& call) {
  const int64_t places = places_of(call, "k");
  if (has_tensor(call, "kv_offsets")) return packed_by(call, "kv_offsets", places);
  const int64_t leading = tensor(call, "k").shape[0];
  if (!has_tensor(call, "block_table")) return {leading, places};
  const lastbit_tensor& table = tensor(call, "block_table");
  // A cache with no pages has no key that could be read.
  return {extent(table, -2), leading == 0 ? 0 : extent(table, -1) * places};
}

double softcap_of(const lastbit_call& call) {
  const lastbit_param* softcap = lastbit_find_param(&call, "softcap");
  if (softcap == nullptr || softcap->count == 0) return 0;
  const double cap = number(call, "softcap");
  if (format_of(tensor(call, "q")) == Format::f64) return cap;
  // A cap that became 0 or infinity in f32 would make a NaN.
  using Limits = std::numeric_limits<float>;
  return std::clamp<double>(cap, Limits::min(), Limits::max());
}

}  // namespace

View<4> heads_view(const lastbit_call& call, const char* name) {
  const lastbit_tensor* found = lastbit_find_tensor(&call, name);
  if (found == nullptr) return {};
  const Axes axes = axes_of(call, name);
  const int64_t* strides = found->strides;
  return {buffer_of(*found),
          {found->ndim == 4 ? strides[0] : 0, strides[axes.head], strides[axes.place],
           strides[found->ndim - 1]}};
}

Attention attention_of(const lastbit_call& call) {
  require_wide_float(call, "q");
  for (const char* name : {"k", "v"})
    if (!is_fp8(format_of(tensor(call, name)))) require_wide_float(call, name);
  const int64_t kv_heads = heads_of(call, "k");
  const int depth = head_size(call, "q");
  const int causal = choice(call, "causal", {"none", "top_left", "bottom_right"});
  const lastbit_param& window = param(call, "window");
  const double default_scale = 1 / std::sqrt(static_cast<double>(std::max(depth, 1)));
  return {.q = heads_view(call, "q"),
          .k = heads_view(call, "k"),
          .v = heads_view(call, "v"),
          .mask = view<4>(call, "mask"),
          .bias = view<4>(call, "bias"),
          .y = heads_view(call, "y"),
          .lse = lse_view(call),
          .block_table = view<2>(call, "block_table"),
          .k_scale = view<2>(call, "k_scale"),
          .v_scale = view<2>(call, "v_scale"),
          .alibi_slopes = view<2>(call, "alibi_slopes"),
          .kv_start = view<1>(call, "kv_start"),
          .kv_end = view<1>(call, "kv_end"),
          .sinks = view<1>(call, "sinks"),
          .queries = queries_of(call),
          .keys = keys_of(call),
          .kv_heads = kv_heads,
          .group = kv_heads == 0 ? 0 : heads_of(call, "q") / kv_heads,
          .pages = tensor(call, "k").shape[0],
          .page_size = places_of(call, "k"),
          .depth = depth,
          .value_depth = head_size(call, "v"),
          .scale = param(call, "scale").count == 0 ? default_scale : number(call, "scale"),
          .softcap = softcap_of(call),
          .bottom_right = causal == 2,
          .left = reach(window, 0),
          .right = causal != 0 ? 0 : reach(window, 1),
          .splits = 1};
}

View<4> take_for_rows(const Attention& job, int64_t splits, int64_t width, Workspace& workspace) {
  const int64_t row = splits * width;
  const int64_t head = job.queries.length * row;
  const int64_t count = job.query_rows() * row;
  const Buffer room = job.q.format == Format::f64
                          ? Buffer{workspace.take<double>(count), Format::f64}
                          : Buffer{workspace.take<float>(count), Format::f32};
  return {room, {job.queries.packed ? 0 : job.kv_heads * job.group * head, head, row, width}};
}

}  // namespace lastbit::device
