#include "device/catalogue/blind/tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

namespace lastbit::blind {
namespace {

enum class Specials { ieee, all_ones_is_nan, negative_zero_is_nan };

std::vector<float> make_table(int bits, int fraction_bits, int bias, Specials specials) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const int sign = 1 << (bits - 1);
  const int one = 1 << fraction_bits;
  std::vector<float> table(size_t{1} << bits);
  for (int code = 0; code < sign; ++code) {
    const int exponent = code / one;
    const int fraction = code % one;
    float value = std::ldexp(static_cast<float>(exponent == 0 ? fraction : one + fraction),
                             std::max(exponent, 1) - bias - fraction_bits);
    if (specials == Specials::ieee && code >= sign - one)
      value = fraction == 0 ? std::numeric_limits<float>::infinity() : nan;
    if (specials == Specials::all_ones_is_nan && code == sign - 1) value = nan;
    table[code] = value;
    table[sign + code] = -value;
  }
  if (specials == Specials::negative_zero_is_nan) table[sign] = nan;
  return table;
}

const float* f16_table() {
  static const std::vector<float> table = make_table(16, 10, 15, Specials::ieee);
  return table.data();
}

const float* fp8_table(int code) {
  // These are in the order of their type codes.
  static const std::vector<float> tables[] = {make_table(8, 3, 7, Specials::all_ones_is_nan),
                                              make_table(8, 3, 8, Specials::negative_zero_is_nan),
                                              make_table(8, 2, 15, Specials::ieee),
                                              make_table(8, 2, 16, Specials::negative_zero_is_nan)};
  return tables[code - LASTBIT_CODE_E4M3].data();
}

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent) << 52);
}

template <int fraction_bits, int bias>
uint16_t encode_half(double value) {
  constexpr uint64_t infinity = uint64_t{2 * bias + 1} << fraction_bits;
  constexpr int dropped = 52 - fraction_bits;
  const double size = std::abs(value);
  uint64_t code = 0;
  if (std::isnan(value)) {
    code = 0x7fff;
  } else if (size < power_of_two(1 - bias)) {
    // This constant's last place is the smallest subnormal, so the addition does the rounding.
    constexpr double anchor = power_of_two(1 - bias + dropped);
    code = std::bit_cast<uint64_t>(size + anchor) - std::bit_cast<uint64_t>(anchor);
  } else {
    const uint64_t bits = std::bit_cast<uint64_t>(size) - (uint64_t{1023 - bias} << 52);
    const uint64_t under_half = (uint64_t{1} << (dropped - 1)) - 1;
    code = std::min((bits + under_half + ((bits >> dropped) & 1)) >> dropped, infinity);
  }
  return static_cast<uint16_t>(code | (std::signbit(value) ? 0x8000 : 0));
}

uint8_t encode_small(const SmallFloat& format, uint8_t sign, double value) {
  if (std::isnan(value)) return format.has_negative_zero ? sign - 1 : sign;
  const double size = std::min(std::abs(value), 2.0 * format.largest);
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, format.least_exponent);
  // The anchor's last place is the format's at this size, so the addition does the rounding.
  const double anchor = power_of_two(exponent - format.fraction_bits + 52);
  const double sum = size + anchor;
  uint64_t code =
      (static_cast<uint64_t>(exponent - format.least_exponent) << format.fraction_bits) +
      (std::bit_cast<uint64_t>(sum) - std::bit_cast<uint64_t>(anchor));
  if (sum - anchor > format.largest) code = format.overflow_code;
  if (std::signbit(value) && (code != 0 || format.has_negative_zero)) code |= sign;
  return static_cast<uint8_t>(code);
}

}  // namespace

SmallFloat small_float_of(int code) {
  switch (code) {
    case LASTBIT_CODE_E4M3:
      return {3, -6, 448, true, 0x7f};
    case LASTBIT_CODE_E4M3FNUZ:
      return {3, -7, 240, false, 0x80};
    case LASTBIT_CODE_E5M2:
      return {2, -14, 57344, true, 0x7c};
    case LASTBIT_CODE_E5M2FNUZ:
      return {2, -15, 57344, false, 0x80};
    default:
      return {1, 0, 6, true, 7};
  }
}

float round_if_16_bit(lastbit_dtype dtype, float value) {
  if (dtype.bits != 16) return value;
  if (dtype.code == LASTBIT_CODE_FLOAT) return f16_table()[encode_half<10, 15>(value)];
  return std::bit_cast<float>(uint32_t{encode_half<7, 127>(value)} << 16);
}

template <class T>
void load_run(const lastbit_tensor& tensor, int64_t offset, int64_t step, int64_t count, T* to) {
  const auto read = [&]<class Stored>(Stored, auto decode) {
    const auto* from = static_cast<const Stored*>(tensor.data);
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(decode(from[offset + i * step]));
  };
  const auto same = [](auto value) { return value; };
  const int bits = tensor.dtype.bits;
  switch (tensor.dtype.code) {
    case LASTBIT_CODE_BOOL:
      return read(uint8_t{}, same);
    case LASTBIT_CODE_INT:
      if (bits <= 16) return bits == 8 ? read(int8_t{}, same) : read(int16_t{}, same);
      return bits == 64 ? read(int64_t{}, same) : read(int32_t{}, same);
    case LASTBIT_CODE_UINT:
      if (bits <= 16) return bits == 8 ? read(uint8_t{}, same) : read(uint16_t{}, same);
      return bits == 64 ? read(uint64_t{}, same) : read(uint32_t{}, same);
    case LASTBIT_CODE_E8M0:
      return read(uint8_t{}, [](int code) {
        return code == 255 ? std::numeric_limits<double>::quiet_NaN() : power_of_two(code - 127);
      });
    case LASTBIT_CODE_E2M1: {
      static constexpr float values[] = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                         -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
      const auto* from = static_cast<const uint8_t*>(tensor.data);
      for (int64_t i = 0, at = offset; i < count; ++i, at += step)
        to[i] = values[(from[at / 2] >> (at % 2 * 4)) & 15];
      return;
    }
    case LASTBIT_CODE_BFLOAT:
      return read(uint16_t{}, [](uint32_t code) { return std::bit_cast<float>(code << 16); });
    case LASTBIT_CODE_FLOAT:
      if (bits == 64) return read(double{}, same);
      if (bits == 32) return read(float{}, same);
      return read(uint16_t{}, [table = f16_table()](uint16_t code) { return table[code]; });
    default:
      return read(uint8_t{},
                  [table = fp8_table(tensor.dtype.code)](uint8_t code) { return table[code]; });
  }
}

template void load_run(const lastbit_tensor&, int64_t, int64_t, int64_t, float*);
template void load_run(const lastbit_tensor&, int64_t, int64_t, int64_t, double*);

void store_run(const lastbit_tensor& tensor, int64_t offset, int64_t step, int64_t count,
               const double* from) {
  const auto write = [&](auto encode) {
    auto* to = static_cast<decltype(encode(0.0))*>(tensor.data);
    for (int64_t i = 0; i < count; ++i) to[offset + i * step] = encode(from[i]);
  };
  if (tensor.dtype.code == LASTBIT_CODE_BFLOAT) {
    write([](double value) { return encode_half<7, 127>(value); });
  } else if (tensor.dtype.code == LASTBIT_CODE_E2M1) {
    const SmallFloat format = small_float_of(LASTBIT_CODE_E2M1);
    auto* to = static_cast<uint8_t*>(tensor.data);
    for (int64_t i = 0, at = offset; i < count; ++i, at += step) {
      const int shift = at % 2 == 0 ? 0 : 4;
      to[at / 2] = (to[at / 2] & (0xf0 >> shift)) | (encode_small(format, 8, from[i]) << shift);
    }
  } else if (tensor.dtype.code == LASTBIT_CODE_E8M0) {
    write([](double value) {
      return static_cast<uint8_t>(std::isnormal(value) ? std::ilogb(value) + 127 : 255);
    });
  } else if (tensor.dtype.bits == 8) {
    write([format = small_float_of(tensor.dtype.code)](double value) {
      return encode_small(format, 0x80, value);
    });
  } else if (tensor.dtype.bits == 16) {
    write([](double value) { return encode_half<10, 15>(value); });
  } else if (tensor.dtype.bits == 32) {
    write([](double value) { return static_cast<float>(value); });
  } else {
    write([](double value) { return value; });
  }
}

int64_t offset_of(const lastbit_tensor& tensor, int64_t index, int skipped_axis) {
  int64_t offset = 0;
  for (int axis = tensor.ndim - 1; axis >= 0 && index > 0; --axis) {
    if (axis == skipped_axis) continue;
    offset += index % tensor.shape[axis] * tensor.strides[axis];
    index /= tensor.shape[axis];
  }
  return offset;
}

double load_clamped(const lastbit_tensor& tensor, int64_t offset) {
  int64_t last = 0;
  for (int axis = 0; axis < tensor.ndim; ++axis)
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return load(tensor, std::min(offset, last));
}

int64_t broadcast_stride(const lastbit_tensor& tensor, int rank, int axis) {
  const int own = axis - (rank - tensor.ndim);
  return own < 0 || tensor.shape[own] == 1 ? 0 : tensor.strides[own];
}

}  // namespace lastbit::blind
