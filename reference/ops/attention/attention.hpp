#pragma once

#include <optional>

#include "reference/core/signature.hpp"
#include "reference/core/true_tensor.hpp"

namespace lastbit {

enum class Causal : std::uint8_t { none, top_left, bottom_right };
inline constexpr std::array<std::string_view, 3> causal_names = {"none", "top_left",
                                                                 "bottom_right"};

// -1 leaves a side open.
struct Window {
  Index left = -1;
  Index right = -1;
};

// Keys in [first, end); first <= end.
struct KeyRange {
  Index first;
  Index end;

  Index size() const { return end - first; }
  // Its keys that `other` has too. If there are none, the result still lies within `other`.
  KeyRange within(KeyRange other) const {
    return {std::clamp(first, other.first, other.end), std::clamp(end, other.first, other.end)};
  }
  // The least range that holds the keys of both.
  KeyRange joined(KeyRange other) const {
    if (size() == 0 || other.size() == 0) return size() == 0 ? other : *this;
    return {std::min(first, other.first), std::max(end, other.end)};
  }
};

// One query of one head.
struct QueryRow {
  Index batch;
  Index head;
  Index query;
};

// Refers to its tensors, which must outlive it.
struct AttentionProblem {
  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  const Tensor* mask = nullptr;
  const Tensor* bias = nullptr;
  const Tensor* kv_start = nullptr;
  const Tensor* kv_end = nullptr;
  std::optional<double> scale;  // by default the exact 1/sqrt(D)
  Causal causal = Causal::none;
  Window window;
  // Places a window as bottom_right does even when `causal` is none, as FlashAttention does.
  bool window_from_end = false;
  const Tensor* k_scale = nullptr;
  const Tensor* v_scale = nullptr;
  const Tensor* alibi_slopes = nullptr;
  const Tensor* sinks = nullptr;
  std::optional<double> softcap;

  // These hold for a valid problem.
  Index batches() const { return q.extent(0); }
  Index query_heads() const { return q.extent(1); }
  Index key_heads() const { return k.extent(1); }
  Index queries() const { return q.extent(2); }
  Index keys() const { return k.extent(2); }
  Index depth() const { return q.extent(3); }
  Index value_depth() const { return v.extent(3); }
  // Whether it has none of the five above, and k and v have q's format and head size.
  bool is_plain() const;
  // Of k_scale or v_scale, for a key head that counts through the batches.
  double scale_at(const Tensor* scales, Index head) const;
  double slope_of(const QueryRow& row) const;
  // ALiBi's term, which is exact, for as many keys as `out` holds.
  void alibi_from(const QueryRow& row, Index first_key, std::span<double> out) const;
  Index key_head(Index head) const { return head / (query_heads() / key_heads()); }
  // The row of y or element of lse at that row-major position.
  QueryRow row_at(Index flat) const {
    return {flat / queries() / query_heads(), flat / queries() % query_heads(), flat % queries()};
  }

  // [kv_start, kv_end)
  KeyRange stored_keys(Index batch) const;
  // The stored keys that causality and the window leave.
  KeyRange reachable_keys(const QueryRow& row) const;
  // The bias of each of the Sk keys (0 without one), and -inf for each key that is not visible.
  void key_biases(const QueryRow& row, std::span<double> out) const;
  // The same for as many keys as `out` holds, from `first_key` on.
  void key_biases_from(const QueryRow& row, Index first_key, std::span<double> out) const;
};

// Of a plain problem.
const Signature& attention_signature();
// The shape of y. Throws InputError if the problem is not valid.
Shape validate(const AttentionProblem& problem);
// Its part that looks at no tensor.
void validate_parameters(const AttentionProblem& problem);

struct AttentionTruth {
  TrueTensor y;
  TrueTensor lse;  // f64 for f64 inputs, and otherwise f32
};

AttentionTruth attention(const AttentionProblem& problem);
// The same from the plain definition, which is slow. It is the oracle for the function above.
AttentionTruth attention_by_definition(const AttentionProblem& problem);

}  // namespace lastbit
