#pragma once

#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// Where one query's row begins in a tensor that broadcasts to [B,Hq,Sq,Sk], and whether it holds a
// value for each key or one for all.
struct BroadcastRow {
  Index first = 0;
  Index step;

  BroadcastRow(const Tensor& tensor, const QueryRow& row) {
    const auto extent = [&](int axis) { return -axis <= tensor.rank() ? tensor.extent(axis) : 1; };
    int axis = -4;
    for (const Index position : {row.batch, row.head, row.query, Index{0}}) {
      first = first * extent(axis) + (extent(axis) == 1 ? 0 : position);
      ++axis;
    }
    step = extent(-1) == 1 ? 0 : 1;
  }
};

}  // namespace lastbit
