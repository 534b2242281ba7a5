#pragma once

#include "device/ops/teams.hpp"
#include "device/runtime/target.hpp"

namespace lastbit::device {

lastbit_kernel rms_norm_kernel();

struct RmsNorm : Teams {
  Walk<4> rows;  // of x, residual, y and new_residual
  View<1> x, residual, y, new_residual, weight;
  int64_t n;
  double eps, weight_offset;
};

LASTBIT_DECLARE_KERNEL(rms_norm_of_rows, RmsNorm);

}  // namespace lastbit::device
