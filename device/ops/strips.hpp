// A matrix shared among threads that never meet: each has a few columns of one row.
#pragma once

#include "device/runtime/view.hpp"

namespace lastbit::device {

struct Strips {
  static constexpr int threads = 128;
  static constexpr int width = 4;
  int64_t rows, columns;

  // A row with no columns still gets a thread.
  LASTBIT_ANYWHERE int64_t lanes() const { return larger<int64_t>(ceil_div(columns, width), 1); }
  int64_t blocks() const { return ceil_div(rows * lanes(), threads); }
};

}  // namespace lastbit::device
