// Strided access to a call's tensors, in any format. Offsets and steps count elements.
#pragma once

#include <lastbit/plugin.h>

#include <cstdint>

namespace lastbit::blind {

inline bool is_f64(const lastbit_tensor& tensor) {
  return tensor.dtype.code == LASTBIT_CODE_FLOAT && tensor.dtype.bits == 64;
}

// An FP8 format, or e2m1.
struct SmallFloat {
  int fraction_bits;
  int least_exponent;
  float largest;
  bool has_negative_zero;
  uint8_t overflow_code;
};

SmallFloat small_float_of(int code);

// Rounds to nearest even in f16 or bf16, and leaves the value alone for any other type.
float round_if_16_bit(lastbit_dtype dtype, float value);

// T is float or double.
template <class T>
void load_run(const lastbit_tensor& tensor, int64_t offset, int64_t step, int64_t count, T* to);

// Rounds once, to nearest even. The tensor has a float format. Only e2m1 saturates, and e8m0 must
// be given a NaN or a power of two that it holds.
void store_run(const lastbit_tensor& tensor, int64_t offset, int64_t step, int64_t count,
               const double* from);

inline double load(const lastbit_tensor& tensor, int64_t offset) {
  double value = 0;
  load_run(tensor, offset, 0, 1, &value);
  return value;
}

inline void store(const lastbit_tensor& tensor, int64_t offset, double value) {
  store_run(tensor, offset, 0, 1, &value);
}

// The offset of the element with this row-major index, once `skipped_axis` is left out.
int64_t offset_of(const lastbit_tensor& tensor, int64_t index, int skipped_axis = -1);

// Reads at an offset that was made from the wrong strides, without leaving the tensor's buffer.
double load_clamped(const lastbit_tensor& tensor, int64_t offset);

// The stride along `axis` when the tensor is broadcast to `rank` dimensions, as in NumPy.
int64_t broadcast_stride(const lastbit_tensor& tensor, int rank, int axis);

}  // namespace lastbit::blind
