// Where attention's rows lie, in every layout, and which keys a query sees. The forward and the
// backward kernels share it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "device/catalogue/blind/rows.hpp"

namespace lastbit::blind {

inline constexpr const char* approximate_tanh_contract =
    "format = 1\nname = \"approximate-tanh\"\n[arithmetic]\ntanh = \"approximate\"\n";

struct Keys {
  int64_t first;
  int64_t end;

  int64_t count() const { return std::max<int64_t>(end - first, 0); }
};

struct Sequence {
  int64_t batch;
  int64_t first_query;  // This and `first_key` are 0 unless the batch is packed.
  int64_t queries;
  int64_t first_key;
  int64_t keys;
  Keys range;
};

// A weight under the smallest normal becomes 0, because subnormals are slow.
template <class T>
T weight_of(T exponent, bool base_two = false) {
  if (exponent < (sizeof(T) == 4 ? -87.3365 : -708.3964)) return 0;
  return base_two ? std::exp2(exponent * std::numbers::log2e_v<T>) : std::exp(exponent);
}

template <class T>
void store_line(const lastbit_tensor& tensor, int64_t offset, const T* from) {
  static std::vector<double> wide;
  wide.assign(from, from + width_of(tensor));
  store_run(tensor, offset, tensor.strides[tensor.ndim - 1], width_of(tensor), wide.data());
}

// An extreme scale or cap does not fit a float, or magnifies what underflows in one.
inline bool needs_doubles(const lastbit_call& call) {
  const auto is_extreme = [&](const char* name) {
    const double size = std::abs(number_of(call, name));
    return size > 0x1p60 || (size != 0 && size < 0x1p-60);
  };
  return is_f64(tensor_of(call, "q")) || is_extreme("scale") || is_extreme("softcap");
}

struct Sequences {
  explicit Sequences(const lastbit_call& of) : call(of) {}

  const lastbit_tensor* find(const char* name) const { return lastbit_find_tensor(&call, name); }

  Sequence sequence(int64_t batch) const {
    const auto read = [&](const lastbit_tensor* indices, int64_t at, int64_t fallback) {
      return indices ? static_cast<int64_t>(load(*indices, at * indices->strides[0])) : fallback;
    };
    const int64_t first_query = read(q_offsets, batch, 0);
    const int64_t first_key = read(kv_offsets, batch, 0);
    const int64_t capacity = k.shape[row_axis] * (block_table ? block_table->shape[1] : 1);
    const int64_t keys = read(kv_offsets, batch + 1, capacity) - first_key;
    return {batch,     first_query, read(q_offsets, batch + 1, q.shape[row_axis]) - first_query,
            first_key, keys,        {read(kv_start, batch, 0), read(kv_end, batch, keys)}};
  }

  int64_t offset(const lastbit_tensor& tensor, int64_t batch, int64_t head, int64_t row) const {
    const int64_t* strides = tensor.strides;
    if (tensor.ndim == 3) return row * strides[0] + head * strides[1];
    return batch * strides[0] + head * strides[head_axis] + row * strides[row_axis];
  }

  int64_t query_at(const lastbit_tensor& tensor, const Sequence& s, int64_t head, int64_t i) const {
    return offset(tensor, s.batch, head, s.first_query + i);
  }

  int64_t key_at(const lastbit_tensor& tensor, const Sequence& s, int64_t head, int64_t j) const {
    return offset(tensor, s.batch, head, s.first_key + j);
  }

  int64_t lse_at(const Sequence& s, int64_t head, int64_t i) const {
    const int64_t* strides = lse->strides;
    if (q_offsets) return (s.first_query + i) * strides[0] + head * strides[1];
    return s.batch * strides[0] + head * strides[1] + i * strides[2];
  }

  // Query i sits this far past key i.
  int64_t diagonal(const Sequence& s) const { return from_end ? s.range.end - s.queries : 0; }

  Keys visible(const Sequence& s, int64_t position) const {
    return {std::max(s.range.first, position - left),
            std::min(s.range.end, position + (is_causal ? 0 : right) + 1)};
  }

  // Reads a tensor that broadcasts to [batches, heads].
  static double of_head(const lastbit_tensor* tensor, int64_t batch, int64_t head, double absent) {
    if (tensor == nullptr) return absent;
    return load(*tensor,
                batch * broadcast_stride(*tensor, 2, 0) + head * broadcast_stride(*tensor, 2, 1));
  }

  // Gives each key its bias, or -inf where the mask hides it.
  template <class T>
  void load_biases(int64_t batch, int64_t head, int64_t i, Keys keys, std::vector<T>& to) {
    const auto read = [&](const lastbit_tensor& tensor, auto* into) {
      const auto stride = [&](int axis) { return broadcast_stride(tensor, 4, axis); };
      load_run(tensor,
               batch * stride(0) + head * stride(1) + i * stride(2) + keys.first * stride(3),
               stride(3), keys.count(), into);
    };
    to.assign(keys.count(), 0);
    if (bias) read(*bias, to.data());
    if (!mask) return;
    kept.resize(keys.count());
    read(*mask, kept.data());
    for (int64_t at = 0; at < keys.count(); ++at)
      if (kept[at] == 0) to[at] = -infinity;
  }

  int64_t window_side(int side) const {
    const lastbit_param& window = *lastbit_find_param(&call, "window");
    return window.count == 0 ? whole_axis : block_side(call, "window", side);
  }

  const lastbit_call& call;
  const lastbit_tensor& q = *find("q");
  const lastbit_tensor& k = *find("k");
  const lastbit_tensor& v = *find("v");
  const lastbit_tensor* y = find("y");
  const lastbit_tensor* lse = find("lse");
  const lastbit_tensor* mask = find("mask");
  const lastbit_tensor* bias = find("bias");
  const lastbit_tensor* kv_start = find("kv_start");
  const lastbit_tensor* kv_end = find("kv_end");
  const lastbit_tensor* q_offsets = find("q_offsets");
  const lastbit_tensor* kv_offsets = find("kv_offsets");
  const lastbit_tensor* block_table = find("block_table");
  const lastbit_tensor* slopes = find("alibi_slopes");
  const lastbit_tensor* sinks = find("sinks");

  int head_axis = text_of(call, "order") == "bshd" ? 2 : 1;
  int row_axis = 3 - head_axis;
  int64_t batches = q_offsets ? q_offsets->shape[0] - 1 : q.shape[0];
  int64_t kv_heads = k.shape[kv_offsets ? 1 : head_axis];
  int64_t group = q.shape[q_offsets ? 1 : head_axis] / std::max<int64_t>(kv_heads, 1);
  int64_t key_pitch = padded(width_of(k));
  int64_t value_pitch = padded(width_of(v));
  double default_scale = 1 / std::sqrt(static_cast<double>(width_of(q)));
  double scale = number_of(call, "scale", default_scale);
  double softcap = number_of(call, "softcap");
  bool is_causal = text_of(call, "causal") != "none";
  bool from_end = text_of(call, "causal") == "bottom_right";
  int64_t left = window_side(0);
  int64_t right = window_side(1);
  Floats kept;
};

}  // namespace lastbit::blind
