#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lastbit {

// The element type of a tensor. A new one goes last, since programs have stored these numbers.
enum class DType : std::uint8_t {
  // clang-format off
  f64, f32, f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz,
  i8, i16, i32, i64, u8, u16, u32, u64, boolean,
  e2m1, e8m0
  // clang-format on
};

enum class Encoding : std::uint8_t { floating, signed_integer, unsigned_integer, boolean };

// What a type is, and what others call it.
struct DTypeTraits {
  std::string_view name;
  int bits;  // in files and on devices
  Encoding encoding;
  std::string_view safetensors;
  std::string_view npy;  // empty where NumPy has no such type
  std::uint8_t dlpack_code;
};

// In the order of DType.
inline constexpr auto dtype_traits = std::to_array<DTypeTraits>({
    {"f64", 64, Encoding::floating, "F64", "f8", 2},
    {"f32", 32, Encoding::floating, "F32", "f4", 2},
    {"f16", 16, Encoding::floating, "F16", "f2", 2},
    {"bf16", 16, Encoding::floating, "BF16", "", 4},
    {"e4m3", 8, Encoding::floating, "F8_E4M3", "", 10},
    {"e5m2", 8, Encoding::floating, "F8_E5M2", "", 12},
    {"e4m3fnuz", 8, Encoding::floating, "F8_E4M3FNUZ", "", 11},
    {"e5m2fnuz", 8, Encoding::floating, "F8_E5M2FNUZ", "", 13},
    {"i8", 8, Encoding::signed_integer, "I8", "i1", 0},
    {"i16", 16, Encoding::signed_integer, "I16", "i2", 0},
    {"i32", 32, Encoding::signed_integer, "I32", "i4", 0},
    {"i64", 64, Encoding::signed_integer, "I64", "i8", 0},
    {"u8", 8, Encoding::unsigned_integer, "U8", "u1", 1},
    {"u16", 16, Encoding::unsigned_integer, "U16", "u2", 1},
    {"u32", 32, Encoding::unsigned_integer, "U32", "u4", 1},
    {"u64", 64, Encoding::unsigned_integer, "U64", "u8", 1},
    {"bool", 8, Encoding::boolean, "BOOL", "b1", 6},
    {"e2m1", 4, Encoding::floating, "F4", "", 17},
    {"e8m0", 8, Encoding::floating, "F8_E8M0", "", 14},
});

constexpr const DTypeTraits& traits_of(DType type) {
  return dtype_traits[static_cast<std::size_t>(type)];
}

inline constexpr auto dtype_names = [] {
  std::array<std::string_view, dtype_traits.size()> names;
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = dtype_traits[i].name;
  return names;
}();

constexpr std::string_view name_of(DType type) { return traits_of(type).name; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < dtype_names.size(); ++i)
    if (dtype_names[i] == name) return static_cast<DType>(i);
  return std::nullopt;
}

// The bytes of an element in a Tensor, which packs nothing.
constexpr int size_of(DType type) { return (traits_of(type).bits + 7) / 8; }

constexpr bool is_float(DType type) { return traits_of(type).encoding == Encoding::floating; }
constexpr bool is_fp8(DType type) { return type >= DType::e4m3 && type <= DType::e5m2fnuz; }
constexpr bool is_signed_integer(DType type) {
  return traits_of(type).encoding == Encoding::signed_integer;
}
// Two elements share a byte in files and on devices, the first in the low half.
constexpr bool is_packed(DType type) { return traits_of(type).bits < 8; }

}  // namespace lastbit
