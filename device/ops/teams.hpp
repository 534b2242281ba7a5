// A block's threads in teams, each of which reduces one row of a tensor.
#pragma once

#include "device/runtime/view.hpp"

namespace lastbit::device {

struct Teams {
  static constexpr int threads = 256;
  int64_t count;
  int lanes;  // of a team: a power of two

  // A team's size depends on its row's length alone, so other rows do not change its bits.
  static Teams for_rows(int64_t count, int64_t length) {
    constexpr int64_t per_lane = 8;
    int lanes = 1;
    while (lanes < threads && lanes * per_lane < length) lanes *= 2;
    return {count, lanes};
  }
  int64_t blocks() const { return ceil_div(count, threads / lanes); }
};

}  // namespace lastbit::device
