#pragma once

#include "device/ops/teams.hpp"
#include "device/runtime/target.hpp"

namespace lastbit::device {

lastbit_kernel quantize_kernel();

enum class ScaleRule : uint8_t { nearest, floor, ceil };

// A team finds one block's scale. Then a thread writes one byte of y.
struct Quantize : Teams {
  View<3> x, y, scale;
  View<1> scale_ub, global_scale;
  int64_t batch, m, k;
  int64_t block_rows, block_columns;
  int64_t scale_rows, scale_columns;
  ScaleRule rule;

  LASTBIT_ANYWHERE int codes_per_byte() const { return y.format == Format::e2m1 ? 2 : 1; }
};

LASTBIT_DECLARE_KERNEL(quantize_scales, Quantize);
LASTBIT_DECLARE_KERNEL(quantize_codes, Quantize);

}  // namespace lastbit::device
