// Kernels for cumsum.
#include <algorithm>
#include <cmath>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  in_order,
  tiles,
  doubling,
  // Each of these is one mistake.
  total_in_16_bits,
  carry_in_16_bits,
  carry_of_one_tile,
  short_tile_without_carry,
  triangular_product,
  compensated,
  axis_ignored,
};

void scan_tile(float* x, int64_t count, Way way) {
  if (way == Way::triangular_product) {
    for (int64_t i = 0; i < count; ++i)
      if (!std::isfinite(x[i])) std::fill(x, x + i, not_a_number);
  }
  if (way == Way::doubling) {
    for (int64_t step = 1; step < count; step *= 2)
      for (int64_t i = count - 1; i >= step; --i) x[i] += x[i - step];
  } else {
    for (int64_t i = 1; i < count; ++i) x[i] += x[i - 1];
  }
}

void scan(Floats& x, lastbit_dtype dtype, Way way) {
  int64_t tile = way == Way::in_order || way == Way::total_in_16_bits ? 1 : 128;
  if (way == Way::carry_of_one_tile) tile = 2048;
  if (way == Way::triangular_product) tile = 16;
  float carry = 0;
  for (int64_t at = 0; at < std::ssize(x); at += tile) {
    const int64_t count = std::min(tile, std::ssize(x) - at);
    scan_tile(&x[at], count, way);
    const float total = x[at + count - 1];
    if (way == Way::short_tile_without_carry && count < tile) carry = 0;
    for (int64_t i = 0; i < count; ++i) x[at + i] += carry;
    carry = way == Way::carry_of_one_tile ? total : carry + total;
    if (way == Way::total_in_16_bits || way == Way::carry_in_16_bits)
      carry = round_if_16_bit(dtype, carry);
  }
}

// Compensation takes inf - inf after an infinity, where a plain sum keeps the infinity.
void compensated_scan(Floats& x) {
  float sum = 0;
  float lost = 0;
  for (float& value : x) {
    const float term = value - lost;
    value = sum + term;
    lost = (value - sum) - term;
    sum = value;
  }
}

void compute(const lastbit_call& call, Way way) {
  const lastbit_tensor& x = tensor_of(call, "x");
  const lastbit_tensor& y = tensor_of(call, "y");
  int axis = way == Way::axis_ignored ? -1 : static_cast<int>(number_of(call, "axis"));
  if (axis < 0) axis += x.ndim;
  const int64_t n = x.shape[axis];
  Floats line(n);
  std::vector<double> wide;
  for (int64_t i = 0; i < lastbit_element_count(&x) / n; ++i) {
    load_run(x, offset_of(x, i, axis), x.strides[axis], n, line.data());
    if (way == Way::compensated) {
      compensated_scan(line);
    } else {
      scan(line, x.dtype, way);
    }
    wide.assign(line.begin(), line.end());
    store_run(y, offset_of(y, i, axis), y.strides[axis], n, wide.data());
  }
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {"cumsum", "sound/cumsum-in-order", all, Way::in_order, "Keeps one f32 total."},
    {"cumsum", "sound/cumsum-tiles", all, Way::tiles,
     "Scans tiles of 128 in order, and adds a carry to each."},
    {"cumsum", "sound/cumsum-doubling", all, Way::doubling,
     "Scans tiles of 128 by doubling steps, and adds a carry to each."},
    {"cumsum", "faulty/blind-cumsum-total-in-16-bits", half_formats, Way::total_in_16_bits,
     "Keeps its total in x's format."},
    {"cumsum", "faulty/blind-cumsum-carry-in-16-bits", half_formats, Way::carry_in_16_bits,
     "Passes the carry between tiles of 128 through x's format."},
    {"cumsum", "faulty/blind-cumsum-carry-of-one-tile", all, Way::carry_of_one_tile,
     "Carries only the previous tile of 2048 rather than all before it."},
    {"cumsum", "faulty/blind-cumsum-short-tile-without-carry", all, Way::short_tile_without_carry,
     "Adds no carry to a short last tile."},
    {"cumsum", "faulty/blind-cumsum-triangular-product", all, Way::triangular_product,
     "Scans tiles of 16 with a triangular matrix, whose zeros spread a NaN backwards."},
    {"cumsum", "faulty/blind-cumsum-compensation-loses-infinity", all, Way::compensated,
     "Uses Kahan's sum, which turns into NaN after an infinity."},
    {"cumsum", "faulty/blind-cumsum-axis-ignored", all, Way::axis_ignored,
     "Always scans along the last axis."},
};

}  // namespace

void add_cumsum(std::vector<lastbit_kernel>& kernels) { add_variants<compute>(kernels, variants); }

}  // namespace lastbit::blind
