// A thread's strip of a matrix.
#pragma once

#include "device/ops/strips.hpp"
#include "device/runtime/dialect.hpp"

namespace lastbit::device {

struct Strip {
  int64_t lanes, columns;
  int64_t row;  // past the last for a spare thread
  int64_t lane;

  LASTBIT_DEVICE Strip(const Strips& strips, int64_t block)
      : lanes(strips.lanes()),
        columns(strips.columns),
        row(item_index(strips, block) / lanes),
        lane(item_index(strips, block) - row * lanes) {}

  // Calls visit(i, column) for the strip's columns. Those of neighbouring threads are adjacent, so
  // that their loads coalesce.
  template <class Visit>
  LASTBIT_DEVICE void for_each(Visit visit) const {
    LASTBIT_UNROLL
    for (int i = 0; i < Strips::width; ++i)
      if (lane + i * lanes < columns) visit(i, lane + i * lanes);
  }
};

}  // namespace lastbit::device
