#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "reference/core/format.hpp"

namespace lastbit {

using Index = std::int64_t;
using Shape = std::vector<Index>;

// Throws InputError if a size is negative, or if the nonzero sizes multiply to more than 2^40.
Index element_count(const Shape& shape);
// The coordinates of a row-major position.
Shape unravel(Index flat, const Shape& shape);
// The reverse.
Index ravel(const Shape& coordinates, const Shape& shape);
// "[2,3]"
std::string to_string(const Shape& shape);
// Throws InputError, naming the tensor, if its type is packed and its rows do not fill whole bytes.
void require_packable(std::string_view name, DType dtype, const Shape& shape);

// A contiguous, row-major, little-endian array that owns its bytes.
class Tensor {
 public:
  Tensor() = default;
  // Filled with zeros.
  Tensor(DType dtype, Shape shape);
  // Each value is rounded to `dtype`.
  Tensor(DType dtype, Shape shape, const std::vector<double>& values);

  DType dtype() const { return dtype_; }
  const Format& format() const { return format_of(dtype_); }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  // A negative axis counts from the end.
  Index extent(int axis) const { return shape_.at(axis < 0 ? axis + rank() : axis); }
  Index size() const { return size_; }

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  std::uint64_t bits(Index flat) const;
  void set_bits(Index flat, std::uint64_t pattern);
  // Exact, but for 64-bit integers beyond 2^53.
  double at(Index flat) const;
  // Exact for any i32 or i64.
  Index index_at(Index flat) const;
  // Rounds to nearest even. For an integer type the value must be one that the type holds.
  void set(Index flat, double value);

  // Decodes `out.size()` elements, starting at `first`.
  void read(Index first, std::span<double> out) const;
  std::vector<double> values() const;
  Tensor converted(DType dtype) const;
  // Whether any value satisfies `predicate`.
  template <class Predicate>
  bool any(Predicate predicate) const {
    std::array<double, 512> buffer;
    for (Index first = 0; first < size_; first += std::ssize(buffer)) {
      const std::span run(buffer.data(), std::min(std::ssize(buffer), size_ - first));
      read(first, run);
      if (std::ranges::any_of(run, predicate)) return true;
    }
    return false;
  }

  // Equal type, shape and bits.
  bool operator==(const Tensor&) const = default;

 private:
  DType dtype_ = DType::f64;
  Shape shape_ = {0};
  Index size_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace lastbit
