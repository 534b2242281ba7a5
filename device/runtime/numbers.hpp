// Loads and stores in every format, chosen at run time. Conversions use only integer and IEEE
// arithmetic, so that every target rounds alike.
#pragma once

#include "device/runtime/dialect.hpp"

namespace lastbit::device {

template <class T>
LASTBIT_DEVICE T infinity() {
  return static_cast<T>(reinterpret<float>(0x7f800000U));
}

template <class T>
LASTBIT_DEVICE T quiet_nan() {
  return static_cast<T>(reinterpret<float>(0x7fc00000U));
}

template <class T>
LASTBIT_DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// The pattern of +infinity in f64, f32, f16 or bf16.
LASTBIT_DEVICE uint64_t infinity_bits(Format format) {
  if (format == Format::f64) return 0x7ff0000000000000U;
  if (format == Format::f32) return 0x7f800000U;
  return format == Format::f16 ? 0x7c00U : 0x7f80U;
}

// Lines a finite magnitude's fields up with f32's, then corrects the bias. Exact, subnormals too.
LASTBIT_DEVICE uint32_t widen_magnitude(uint32_t magnitude, int fraction_bits, int bias) {
  const auto rebias = reinterpret<float>(static_cast<uint32_t>(254 - bias) << 23);
  return reinterpret<uint32_t>(reinterpret<float>(magnitude << (23 - fraction_bits)) * rebias);
}

LASTBIT_DEVICE float decode_f16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t wide =
      magnitude >= 0x7c00U ? 0x7f800000U | magnitude << 13 : widen_magnitude(magnitude, 10, 15);
  return reinterpret<float>((bits & 0x8000U) << 16 | wide);
}

// FP8 or e2m1.
struct NarrowLayout {
  int fraction_bits, bias;
  uint32_t sign_bit, largest;  // patterns
};

LASTBIT_DEVICE NarrowLayout layout_of(Format format) {
  if (format == Format::e2m1) return {1, 1, 0x8, 0x7};
  if (format == Format::e4m3) return {3, 7, 0x80, 0x7e};
  if (format == Format::e5m2) return {2, 15, 0x80, 0x7b};
  if (format == Format::e4m3fnuz) return {3, 8, 0x80, 0x7f};
  return {2, 16, 0x80, 0x7f};
}

LASTBIT_DEVICE float largest_value(const NarrowLayout& layout) {
  return reinterpret<float>(widen_magnitude(layout.largest, layout.fraction_bits, layout.bias));
}

LASTBIT_DEVICE float decode_fp8(uint32_t bits, Format format) {
  if (format == Format::e5m2) return decode_f16(bits << 8);
  const uint32_t magnitude = bits & 0x7fU;
  if (is_fnuz(format) ? bits == 0x80U : magnitude == 0x7fU) return quiet_nan<float>();
  const NarrowLayout layout = layout_of(format);
  const uint32_t wide = widen_magnitude(magnitude, layout.fraction_bits, layout.bias);
  return reinterpret<float>((bits & 0x80U) << 24 | wide);
}

LASTBIT_DEVICE float decode_e2m1(uint32_t bits) {
  return reinterpret<float>((bits & 0x8U) << 28 | widen_magnitude(bits & 0x7U, 1, 1));
}

LASTBIT_DEVICE float decode_e8m0(uint32_t bits) {
  if (bits == 0xffU) return quiet_nan<float>();
  return bits == 0 ? 0x1p-127F : reinterpret<float>(bits << 23);
}

// To FP8 or e2m1: nearest, ties to even, and saturating. `value` is not NaN.
LASTBIT_DEVICE uint32_t encode_narrow(float value, Format format) {
  const NarrowLayout layout = layout_of(format);
  const int dropped = 23 - layout.fraction_bits;
  const auto bits = reinterpret<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  const uint32_t rebias = static_cast<uint32_t>(127 - layout.bias) << 23;
  uint32_t code = 0;
  if (magnitude < rebias + (1U << 23)) {
    // Adding this leaves f32's last place at the spacing of the format's subnormals.
    const uint32_t anchor = rebias + (static_cast<uint32_t>(1 + dropped) << 23);
    code =
        reinterpret<uint32_t>(reinterpret<float>(magnitude) + reinterpret<float>(anchor)) - anchor;
  } else {
    const uint32_t rebiased = magnitude - rebias;
    code = (rebiased + (1U << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
  }
  // In the fnuz formats the pattern of -0 is NaN.
  const bool negative = bits != magnitude && (code != 0 || !is_fnuz(format));
  return smaller(code, layout.largest) | (negative ? layout.sign_bit : 0);
}

// To f16 or bf16: nearest, ties to even.
LASTBIT_DEVICE uint16_t encode_16(float value, Format format) {
  const auto bits = reinterpret<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return 0x7fffU;
  if (format == Format::bf16) return sign | (magnitude + 0x7fffU + (magnitude >> 16 & 1)) >> 16;
  if (magnitude >= 0x47800000U) return sign | 0x7c00U;
  // Below 2^-14, adding one half leaves f32's last place at 2^-24, the spacing of f16 there.
  if (magnitude < 0x38800000U)
    return sign | (reinterpret<uint32_t>(reinterpret<float>(magnitude) + 0.5F) & 0x7ffU);
  const uint32_t rebiased = magnitude - ((127U - 15U) << 23);
  return sign | (rebiased + 0xfffU + (rebiased >> 13 & 1)) >> 13;
}

// Rounds to f32 by making the last bit odd when inexact, so that narrowing it again rounds as if
// from the double.
LASTBIT_DEVICE uint16_t encode_16(double value, Format format) {
  const auto nearest = static_cast<float>(value);
  auto bits = reinterpret<uint32_t>(nearest);
  if (nearest != value && !is_nan(value)) {
    const bool rounded_outward = value > 0 ? nearest > value : nearest < value;
    bits = (bits - (rounded_outward ? 1 : 0)) | 1;
  }
  return encode_16(reinterpret<float>(bits), format);
}

// A pattern of f64, f32, f16 or bf16.
LASTBIT_DEVICE uint64_t load_bits(const Buffer& from, int64_t offset) {
  if (from.format == Format::f64) return static_cast<const uint64_t*>(from.data)[offset];
  if (from.format == Format::f32) return static_cast<const uint32_t*>(from.data)[offset];
  return static_cast<const uint16_t*>(from.data)[offset];
}

template <class T>
LASTBIT_DEVICE T decode(uint64_t bits, Format format) {
  if (format == Format::f64) return static_cast<T>(reinterpret<double>(bits));
  const auto low = static_cast<uint32_t>(bits);
  if (format == Format::f32) return reinterpret<float>(low);
  return format == Format::f16 ? decode_f16(low) : reinterpret<float>(low << 16);
}

// From f64, f32, f16 or bf16.
template <class T>
LASTBIT_DEVICE T load(const Buffer& from, int64_t offset) {
  return decode<T>(load_bits(from, offset), from.format);
}

LASTBIT_DEVICE uint8_t load_byte(const Buffer& from, int64_t offset) {
  return static_cast<const uint8_t*>(from.data)[offset];
}

// For a tensor that is always f32.
LASTBIT_DEVICE float load_f32(const Buffer& from, int64_t offset) {
  return static_cast<const float*>(from.data)[offset];
}

// These three take any of the eight float formats.
LASTBIT_DEVICE uint64_t load_any_bits(const Buffer& from, int64_t offset) {
  return from.format <= Format::bf16 ? load_bits(from, offset) : load_byte(from, offset);
}

template <class T>
LASTBIT_DEVICE T decode_any(uint64_t bits, Format format) {
  if (format <= Format::bf16) return decode<T>(bits, format);
  return decode_fp8(static_cast<uint32_t>(bits), format);
}

template <class T>
LASTBIT_DEVICE T load_any(const Buffer& from, int64_t offset) {
  if (from.format <= Format::bf16) return load<T>(from, offset);
  return decode_fp8(load_byte(from, offset), from.format);
}

// From any integer type, where an int holds the value.
LASTBIT_DEVICE int load_integer(const Buffer& from, int64_t offset) {
  if (from.format <= Format::u8) {
    const int byte = load_byte(from, offset);
    return from.format == Format::i8 ? (byte ^ 0x80) - 0x80 : byte;
  }
  if (from.format <= Format::u16) {
    const int half = static_cast<const uint16_t*>(from.data)[offset];
    return from.format == Format::i16 ? (half ^ 0x8000) - 0x8000 : half;
  }
  if (from.format <= Format::u32) return static_cast<const std::int32_t*>(from.data)[offset];
  return static_cast<int>(static_cast<const int64_t*>(from.data)[offset]);
}

// An element or a scale of a quantised tensor: from a float format, e2m1, e8m0 or an integer type.
LASTBIT_DEVICE float load_quantized(const Buffer& from, int64_t offset) {
  if (from.format < Format::e2m1) return load_any<float>(from, offset);
  if (from.format == Format::e2m1)
    return decode_e2m1(load_byte(from, offset >> 1) >> (offset & 1) * 4);
  if (from.format == Format::e8m0) return decode_e8m0(load_byte(from, offset));
  return static_cast<float>(load_integer(from, offset));
}

// From I32 or I64.
LASTBIT_DEVICE int64_t load_index(const Buffer& from, int64_t offset) {
  return from.format == Format::i32 ? static_cast<const std::int32_t*>(from.data)[offset]
                                    : static_cast<const int64_t*>(from.data)[offset];
}

// The host cannot check a count in device memory, so it is held to [0, most].
LASTBIT_DEVICE int64_t load_count(const Buffer& from, int64_t offset, int64_t most) {
  return smaller(larger<int64_t>(load_index(from, offset), 0), most);
}

// A pattern of f64, f32, f16 or bf16.
LASTBIT_DEVICE void store_bits(const Buffer& to, int64_t offset, uint64_t bits) {
  if (to.format == Format::f64) {
    static_cast<uint64_t*>(to.data)[offset] = bits;
  } else if (to.format == Format::f32) {
    static_cast<uint32_t*>(to.data)[offset] = static_cast<uint32_t>(bits);
  } else {
    static_cast<uint16_t*>(to.data)[offset] = static_cast<uint16_t>(bits);
  }
}

// To f64, f32, f16 or bf16, with one rounding.
template <class T>
LASTBIT_DEVICE void store(const Buffer& to, int64_t offset, Real<T> value) {
  if (to.format == Format::f64) {
    static_cast<double*>(to.data)[offset] = plain(value);
  } else if (to.format == Format::f32) {
    static_cast<float*>(to.data)[offset] = static_cast<float>(plain(value));
  } else {
    static_cast<uint16_t*>(to.data)[offset] = encode_16(plain(value), to.format);
  }
}

}  // namespace lastbit::device
