#pragma once

#include "device/ops/strips.hpp"
#include "device/runtime/target.hpp"

namespace lastbit::device {

lastbit_kernel attention_merge_kernel();

struct Merge : Strips {
  Walk<4> origins;  // of the rows of values, scores, y and lse
  View<2> values;   // by part and column
  View<1> scores;
  View<1> y;
  Buffer lse;
  int64_t parts;
  // The parts are Attention::partials, whose scores follow their columns. A part's lse would lose
  // the sum of its weights beside a large score, so they keep the two apart.
  bool of_splits;
};

void launch_merge(const lastbit_call& call, const Merge& job);

LASTBIT_DECLARE_KERNEL(merge_in_f32, Merge);
LASTBIT_DECLARE_KERNEL(merge_in_f64, Merge);

}  // namespace lastbit::device
