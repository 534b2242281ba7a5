#pragma once

#include "device/ops/attention/attention.hpp"

namespace lastbit::device {

lastbit_kernel attention_backward_kernel();

enum class Gradient : uint8_t { dq, dk, dv };

// The forward pass is in `partials`, as one split, or else in the stored `y` and `lse`.
struct AttentionBackward : Prefill {
  View<4> dy;
  View<4> terms;  // for each row of q: its largest score, its sum of weights, and dot(dy, y)
  static constexpr int terms_each = 3;

  // A launch works out one gradient, and a block has 32 of its rows.
  Gradient wanted;
  View<4> gradient;

  LASTBIT_ANYWHERE BlockShape gradient_shape() const {
    return {rows, columns, wanted == Gradient::dv ? value_depth : depth};
  }
  int64_t gradient_blocks() const {
    if (gradient_shape().width == 0) return 0;
    if (wanted == Gradient::dq) return gradient_shape().blocks(*this);
    return kv_heads * keys.tiles(1, rows) * gradient_shape().parts();
  }
};

LASTBIT_DECLARE_KERNEL(attention_terms_in_f32, AttentionBackward);
LASTBIT_DECLARE_KERNEL(attention_terms_in_f64, AttentionBackward);
LASTBIT_DECLARE_KERNEL(attention_gradient_in_f32, AttentionBackward);
LASTBIT_DECLARE_KERNEL(attention_gradient_in_f64, AttentionBackward);

}  // namespace lastbit::device
