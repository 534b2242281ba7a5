// What the kernels that work on rows of f32 values share. A row lies along a tensor's last axis.
#pragma once

#include <lastbit/plugin.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/lanes.hpp"
#include "device/catalogue/blind/tensor.hpp"

namespace lastbit::blind {

using Floats = std::vector<float>;

inline constexpr const char* activation_formats = "f32 f16 bf16";
inline constexpr const char* half_formats = "f16 bf16";
inline constexpr const char* f32_intermediates =
    "format = 1\nname = \"f32-intermediates\"\n[arithmetic]\nintermediates = \"compute\"\n";

inline constexpr lastbit_dtype f16_dtype = {LASTBIT_CODE_FLOAT, 16, 1};
inline constexpr lastbit_dtype bf16_dtype = {LASTBIT_CODE_BFLOAT, 16, 1};
inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

// A block of this size covers any axis, and one more of it still fits in an index.
inline constexpr int64_t whole_axis = int64_t{1} << 60;

inline const lastbit_tensor& tensor_of(const lastbit_call& call, const char* name) {
  return *lastbit_find_tensor(&call, name);
}

inline double number_of(const lastbit_call& call, const char* name, double if_null = 0) {
  const lastbit_param* param = lastbit_find_param(&call, name);
  return param != nullptr && param->count > 0 ? param->numbers[0] : if_null;
}

inline std::string_view text_of(const lastbit_call& call, const char* name) {
  const lastbit_param* param = lastbit_find_param(&call, name);
  return param != nullptr && param->text != nullptr ? param->text : "";
}

// One side of a block parameter, or 0 if the parameter is null.
inline int64_t block_side(const lastbit_call& call, const char* name, int side) {
  const lastbit_param* param = lastbit_find_param(&call, name);
  if (param == nullptr || param->count != 2) return 0;
  const double size = param->numbers[side];
  return size < 0 || size > whole_axis ? whole_axis : static_cast<int64_t>(size);
}

inline int64_t width_of(const lastbit_tensor& tensor) { return tensor.shape[tensor.ndim - 1]; }

inline int64_t height_of(const lastbit_tensor& tensor) { return tensor.shape[tensor.ndim - 2]; }

template <class T>
void load_row(const lastbit_tensor& tensor, int64_t row, T* to) {
  const int last = tensor.ndim - 1;
  load_run(tensor, offset_of(tensor, row, last), tensor.strides[last], tensor.shape[last], to);
}

// How a kernel counts its way into a tensor.
enum class Address { wide, signed_elements, unsigned_bytes };

// Loads along the last axis. An offset of 32 bits wraps. A negative one then gives zeros, as in
// AMD's range-checked buffer loads, so the fault shows in the result and not as a crash.
template <class T>
void load_line(const lastbit_tensor& tensor, int64_t offset, T* to,
               Address address = Address::wide) {
  if (address == Address::signed_elements) offset = static_cast<int32_t>(offset);
  if (address == Address::unsigned_bytes) offset %= (int64_t{8} << 32) / tensor.dtype.bits;
  if (offset < 0) {
    std::fill_n(to, width_of(tensor), T{0});
  } else {
    load_run(tensor, offset, tensor.strides[tensor.ndim - 1], width_of(tensor), to);
  }
}

// A tensor's elements in row-major order. An absent tensor has none.
template <class T = float>
std::vector<T> decoded(const lastbit_tensor* tensor) {
  std::vector<T> values(tensor == nullptr ? 0 : lastbit_element_count(tensor));
  for (int64_t at = 0, row = 0; at < std::ssize(values); at += width_of(*tensor), ++row)
    load_row(*tensor, row, &values[at]);
  return values;
}

template <class T = float>
std::vector<T> decoded(const lastbit_call& call, const char* name) {
  return decoded<T>(lastbit_find_tensor(&call, name));
}

// Writes `count` elements in row-major order, from the start of `row` on.
inline void store_rows(const lastbit_tensor& tensor, int64_t row, const float* from,
                       int64_t count) {
  const int last = tensor.ndim - 1;
  std::vector<double> wide;
  for (int64_t at = 0; at < count; at += width_of(tensor), ++row) {
    wide.assign(from + at, from + std::min(count, at + width_of(tensor)));
    store_run(tensor, offset_of(tensor, row, last), tensor.strides[last], std::ssize(wide),
              wide.data());
  }
}

inline void store_all(const lastbit_tensor& tensor, const Floats& values) {
  store_rows(tensor, 0, values.data(), std::ssize(values));
}

inline float truncated_to_bf16(float value) {
  // GCC 12.2 can drop a constant mask of 0xffff0000 on a float's bits, so the width is hidden.
  const volatile int fraction_bits = 7;
  return truncated(value, fraction_bits);
}

// Each thread adds every `threads`-th term, and a tree joins them, as in a block's reduction.
template <int64_t threads, class Term>
float block_sum(int64_t count, Term term) {
  float sums[threads] = {};
  for (int64_t i = 0; i < count; ++i) sums[i % threads] += term(i);
  for (int64_t half = threads / 2; half > 0; half /= 2)
    for (int64_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  return sums[0];
}

}  // namespace lastbit::blind
