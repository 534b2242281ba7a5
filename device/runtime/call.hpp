// Reads a lastbit_call on the host.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "device/runtime/sequences.hpp"
#include "device/runtime/status.hpp"
#include "device/runtime/view.hpp"

namespace lastbit::device {

// These fail when the call lacks the name.
const lastbit_tensor& tensor(const lastbit_call& call, const char* name);
const lastbit_param& param(const lastbit_call& call, const char* name);
double number(const lastbit_call& call, const char* name);
// The place of a string parameter's value among `choices`.
int choice(const lastbit_call& call, const char* name,
           std::initializer_list<std::string_view> choices);
// One side of a parameter `[rows, columns]`, from 1 to the axis's length. -1 is the whole axis.
int64_t block_length(const lastbit_param& block, int axis, int64_t length);

inline bool has_tensor(const lastbit_call& call, const char* name) {
  return lastbit_find_tensor(&call, name) != nullptr;
}

// The length of an axis, where -1 is the last. A tensor of lower rank has the length 1 there.
inline int64_t extent(const lastbit_tensor& tensor, int axis) {
  return tensor.ndim + axis < 0 ? 1 : tensor.shape[tensor.ndim + axis];
}

// Declines a type that no kernel reads.
Format format_of(const lastbit_tensor& tensor);
inline Buffer buffer_of(const lastbit_tensor& tensor) { return {tensor.data, format_of(tensor)}; }

// Decline a call unless the named tensor is f64, f32, f16 or bf16; or FP8.
void require_wide_float(const lastbit_call& call, const char* name);
void require_fp8(const lastbit_call& call, const char* name);

// The named tensor, broadcast to `rank` axes. An absent one has no data.
template <int rank>
View<rank> view(const lastbit_call& call, const char* name) {
  const lastbit_tensor* found = lastbit_find_tensor(&call, name);
  if (found == nullptr) return {};
  if (found->ndim > rank) fail(std::string(name) + " has too many axes");
  View<rank> result{buffer_of(*found), {}};
  for (int axis = 0; axis < found->ndim; ++axis)
    result.strides[rank - found->ndim + axis] = found->shape[axis] == 1 ? 0 : found->strides[axis];
  return result;
}

// Whether each row of the named tensor is a whole number of aligned chunks, with no gaps.
bool lies_in_chunks(const lastbit_call& call, const char* name);

template <int tensors>
Walk<tensors> scalar_walk() {
  return {.count = 1, .rank = 0, .shape = {}, .strides = {}};
}

// Adds an innermost axis, and merges it with the one before where every tensor allows.
template <int tensors>
void add_axis(Walk<tensors>& walk, int64_t length, typename Walk<tensors>::Offsets strides) {
  walk.count *= length;
  if (length == 1 || walk.count == 0) return;
  bool merges = walk.rank > 0;
  for (int t = 0; merges && t < tensors; ++t)
    merges = walk.strides[walk.rank - 1].of[t] == strides.of[t] * length;
  if (!merges) {
    if (walk.rank == walk.max_rank) decline("more than 16 axes with unrelated strides");
    walk.shape[walk.rank++] = 1;
  }
  walk.shape[walk.rank - 1] *= length;
  walk.strides[walk.rank - 1] = strides;
}

// The starts of the rows along the last axis, in tensors of the first one's shape. An absent
// tensor's offsets are zero.
template <int tensors>
Walk<tensors> walk_of_rows(const lastbit_call& call, const char* const (&names)[tensors]) {
  const lastbit_tensor& first = tensor(call, names[0]);
  Walk<tensors> walk = scalar_walk<tensors>();
  for (int axis = 0; axis + 1 < first.ndim; ++axis) {
    typename Walk<tensors>::Offsets strides{};
    for (int t = 0; t < tensors; ++t)
      if (has_tensor(call, names[t])) strides.of[t] = tensor(call, names[t]).strides[axis];
    add_axis(walk, first.shape[axis], strides);
  }
  return walk;
}

// The named tensor's last axis. An absent one has no data.
View<1> row_view(const lastbit_call& call, const char* name);

// The sequences into which the named offsets cut `length` places.
Sequences packed_by(const lastbit_call& call, const char* name, int64_t length);

// Hands out a call's workspace in aligned pieces. Before there is one, it only adds up their sizes.
class Workspace {
 public:
  explicit Workspace(const lastbit_call& call) : call_(call) {}

  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(static_cast<uint64_t>(count), sizeof(T)));
  }
  uint64_t bytes() const { return used_; }
  // Fails unless the call's workspace holds everything taken.
  void require() const;

 private:
  void* take_bytes(uint64_t count, uint64_t size);

  const lastbit_call& call_;
  uint64_t used_ = 0;  // saturates, so that an impossible size stays impossible
};

// lastbit_kernel::workspace_bytes for a function that lays out a call's workspace.
template <auto plan>
uint64_t workspace_bytes(const lastbit_call* call) noexcept {
  try {
    Workspace workspace(*call);
    plan(*call, workspace);
    return workspace.bytes();
  } catch (const std::exception&) {
    return 0;  // `run` makes the same plan, and has a way to say what is wrong
  }
}

}  // namespace lastbit::device
