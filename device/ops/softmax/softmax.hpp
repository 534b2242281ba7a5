#pragma once

#include "device/ops/teams.hpp"
#include "device/runtime/target.hpp"

namespace lastbit::device {

lastbit_kernel softmax_kernel();

struct Softmax : Teams {
  Walk<2> rows;  // of x and y
  View<1> x, y;
  int64_t n;
};

LASTBIT_DECLARE_KERNEL(softmax_of_rows, Softmax);

}  // namespace lastbit::device
