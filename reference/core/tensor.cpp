#include "reference/core/tensor.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "reference/core/error.hpp"
#include "reference/core/memory.hpp"
#include "reference/core/vectorised.hpp"

namespace lastbit {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
T load(const std::byte* bytes, Index flat) {
  T value;
  std::memcpy(&value, bytes + flat * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* bytes, Index flat, std::uint64_t pattern) {
  const auto value = static_cast<T>(pattern);
  std::memcpy(bytes + flat * sizeof(T), &value, sizeof(T));
}

// Every value of a format of up to 16 bits, by pattern. Float holds them all.
const float* decode_table(DType dtype) {
  static const auto tables = [] {
    std::array<std::vector<float>, dtype_traits.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i)
      if (const auto type = static_cast<DType>(i); is_float(type) && size_of(type) <= 2)
        for (std::uint64_t pattern = 0; pattern >> 8 * size_of(type) == 0; ++pattern)
          all[i].push_back(static_cast<float>(format_of(type).decode(pattern)));
    return all;
  }();
  return tables[static_cast<std::size_t>(dtype)].data();
}

// Decodes a signed format of up to 16 bits in vectors, which is faster than its table.
struct NarrowDecoder {
  std::int32_t sign = 0;
  std::int32_t to_sign = 0;  // shifts, to a float's places
  std::int32_t to_fraction = 0;
  std::int32_t first_normal = 0;
  std::int32_t rebias = 0;
  std::int32_t largest = 0;
  std::int32_t infinity = -1;
  std::int32_t lone_nan = -1;
  float min_subnormal = 0;

  static NarrowDecoder of(const Format& format) {
    const std::int32_t sign_bit = 1 << (format.bits() - 1);
    const auto top = static_cast<std::int32_t>(format.encode(format.max));
    return {sign_bit,
            32 - format.bits(),
            23 - format.fraction_bits,
            1 << format.fraction_bits,
            (126 + format.min_exponent) << 23,
            top,
            format.has_infinity() ? top + 1 : -1,
            format.specials == Specials::single_nan ? sign_bit : -1,
            static_cast<float>(format.min_subnormal())};
  }

  float operator()(std::int32_t pattern) const {
    constexpr std::int32_t of_infinity = 0x7F800000;
    constexpr std::int32_t of_nan = 0x7FC00000;
    const std::int32_t size = pattern & (sign - 1);
    const auto subnormal = std::bit_cast<std::int32_t>(static_cast<float>(size) * min_subnormal);
    std::int32_t bits = size < first_normal ? subnormal : (size << to_fraction) + rebias;
    bits = size > largest ? of_nan : bits;
    bits = size == infinity ? of_infinity : bits;
    bits |= (pattern & sign) << to_sign;
    return std::bit_cast<float>(pattern == lone_nan ? of_nan : bits);
  }
};

const NarrowDecoder& decoder_of(DType dtype) {
  static const auto decoders = [] {
    std::array<NarrowDecoder, dtype_traits.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i)
      if (const auto type = static_cast<DType>(i);
          is_float(type) && size_of(type) <= 2 && type != DType::e8m0)
        all[i] = NarrowDecoder::of(format_of(type));
    return all;
  }();
  return decoders[static_cast<std::size_t>(dtype)];
}

template <class Stored, class Decode>
LASTBIT_VECTORISED void decode_all(const std::byte* bytes, Index first, std::span<double> out,
                                   Decode decode) {
  for (std::size_t i = 0; i < out.size(); ++i)
    out[i] = decode(load<Stored>(bytes, first + static_cast<Index>(i)));
}

}  // namespace

Index element_count(const Shape& shape) {
  constexpr Index limit = Index{1} << 40;
  Index count = 1;
  bool empty = false;
  for (const Index extent : shape) {
    if (extent < 0) reject("shape {} has a negative size", to_string(shape));
    if (extent > limit / count) reject("shape {} is larger than 2^40 elements", to_string(shape));
    empty = empty || extent == 0;
    count *= extent == 0 ? 1 : extent;
  }
  return empty ? 0 : count;
}

Shape unravel(Index flat, const Shape& shape) {
  Shape coordinates(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0 && flat != 0;) {
    coordinates[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return coordinates;
}

Index ravel(const Shape& coordinates, const Shape& shape) {
  Index flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    flat = flat * shape[axis] + coordinates[axis];
  return flat;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

void require_packable(std::string_view name, DType dtype, const Shape& shape) {
  if (is_packed(dtype) && (shape.empty() || shape.back() % 2 != 0))
    reject("tensor '{}' has shape {}, but {} packs two to a byte, so its last axis must be even",
           name, to_string(shape), name_of(dtype));
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      bytes_(zeroed_vector<std::byte>(size_ * size_of(dtype))) {}

Tensor::Tensor(DType dtype, Shape shape, const std::vector<double>& values)
    : Tensor(dtype, std::move(shape)) {
  if (std::ssize(values) != size_)
    reject("{} values do not fill shape {}", values.size(), to_string(shape_));
  for (Index i = 0; i < size_; ++i) set(i, values[i]);
}

std::uint64_t Tensor::bits(Index flat) const {
  switch (size_of(dtype_)) {
    case 1:
      return load<std::uint8_t>(bytes_.data(), flat);
    case 2:
      return load<std::uint16_t>(bytes_.data(), flat);
    case 4:
      return load<std::uint32_t>(bytes_.data(), flat);
    default:
      return load<std::uint64_t>(bytes_.data(), flat);
  }
}

void Tensor::set_bits(Index flat, std::uint64_t pattern) {
  switch (size_of(dtype_)) {
    case 1:
      return store<std::uint8_t>(bytes_.data(), flat, pattern);
    case 2:
      return store<std::uint16_t>(bytes_.data(), flat, pattern);
    case 4:
      return store<std::uint32_t>(bytes_.data(), flat, pattern);
    default:
      return store<std::uint64_t>(bytes_.data(), flat, pattern);
  }
}

double Tensor::at(Index flat) const {
  if (dtype_ == DType::f64) return load<double>(bytes_.data(), flat);
  if (dtype_ == DType::f32) return load<float>(bytes_.data(), flat);
  if (is_float(dtype_)) return decode_table(dtype_)[bits(flat)];
  if (dtype_ == DType::boolean) return bits(flat) != 0 ? 1 : 0;
  if (!is_signed_integer(dtype_)) return static_cast<double>(bits(flat));
  const int unused = 64 - 8 * size_of(dtype_);
  return static_cast<double>(static_cast<std::int64_t>(bits(flat) << unused) >> unused);
}

Index Tensor::index_at(Index flat) const {
  return dtype_ == DType::i64 ? static_cast<Index>(bits(flat)) : static_cast<Index>(at(flat));
}

void Tensor::set(Index flat, double value) {
  if (dtype_ == DType::f32)
    set_bits(flat, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  else if (is_float(dtype_))
    set_bits(flat, format().encode(value));
  else if (is_signed_integer(dtype_))
    set_bits(flat, static_cast<std::uint64_t>(static_cast<std::int64_t>(value)));
  else
    set_bits(flat, static_cast<std::uint64_t>(value));
}

void Tensor::read(Index first, std::span<double> out) const {
  const auto widen = [](auto value) { return static_cast<double>(value); };
  if (dtype_ == DType::f64) return decode_all<double>(bytes_.data(), first, out, widen);
  if (dtype_ == DType::f32) return decode_all<float>(bytes_.data(), first, out, widen);
  if (dtype_ == DType::i8) return decode_all<std::int8_t>(bytes_.data(), first, out, widen);
  if (dtype_ == DType::u8) return decode_all<std::uint8_t>(bytes_.data(), first, out, widen);
  if (dtype_ == DType::bf16)
    return decode_all<std::uint16_t>(bytes_.data(), first, out, [](std::uint32_t pattern) {
      return std::bit_cast<float>(pattern << 16);
    });
  if (dtype_ == DType::e8m0)
    return decode_all<std::uint8_t>(
        bytes_.data(), first, out,
        [table = decode_table(dtype_)](std::uint8_t pattern) { return table[pattern]; });
  if (is_float(dtype_)) {
    const NarrowDecoder& decoder = decoder_of(dtype_);
    if (size_of(dtype_) == 1) return decode_all<std::uint8_t>(bytes_.data(), first, out, decoder);
    return decode_all<std::uint16_t>(bytes_.data(), first, out, decoder);
  }
  for (double& value : out) value = at(first++);
}

std::vector<double> Tensor::values() const {
  std::vector<double> all = zeroed_vector<double>(size_);
  read(0, all);
  return all;
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_);
  for (Index i = 0; i < size_; ++i) result.set(i, at(i));
  return result;
}

}  // namespace lastbit
