#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "reference/core/slices.hpp"

namespace lastbit {

// One slice of a float tensor as unsigned keys that sort as the values do, with -0 before +0 and
// every NaN last. Key is std::uint64_t for f64, and std::uint32_t for the formats that f32 holds.
template <class Key>
class OrderKeys {
 public:
  static constexpr int bits = 8 * sizeof(Key);
  static constexpr Key nan = ~Key{0};
  static constexpr Key positive_zero = Key{1} << (bits - 1);

  OrderKeys(const Tensor& x, const Slices& slices, Index slice)
      : x_(x), first_(slices.flat(slice, 0)), stride_(slices.inner), size_(slices.length) {}

  Index size() const { return size_; }

  // Calls use(position, key) for each position in [first, end).
  template <class Use>
  void visit(Index first, Index end, Use use) const {
    if (size_of(x_.dtype()) != sizeof(Key)) {
      for (Index i = first; i < end; ++i)
        use(i, key_of(std::bit_cast<Key>(static_cast<Float>(x_.at(first_ + i * stride_)))));
      return;
    }
    const std::byte* bytes = x_.bytes().data() + first_ * sizeof(Key);
    const Index step = stride_ * sizeof(Key);
    const auto key_at = [bytes](Index byte) {
      Key pattern;
      std::memcpy(&pattern, bytes + byte, sizeof(Key));
      return key_of(pattern);
    };
    Index i = first;
    // A fixed number of neighbours become keys in vectors.
    for (std::array<Key, 32> keys; stride_ == 1 && i + std::ssize(keys) <= end;) {
      for (Index j = 0; j < std::ssize(keys); ++j) keys[j] = key_at((i + j) * sizeof(Key));
#pragma GCC unroll 8
      for (const Key key : keys) use(i++, key);
    }
    for (; i < end; ++i) use(i, key_at(i * step));
  }

  static double value_of(Key key) {
    return std::bit_cast<Float>(key >= positive_zero ? key ^ positive_zero : ~key);
  }

 private:
  using Float = std::conditional_t<bits == 64, double, float>;

  static Key key_of(Key pattern) {
    constexpr auto infinity = std::bit_cast<Key>(std::numeric_limits<Float>::infinity());
    const Key flipped = pattern ^ (-(pattern >> (bits - 1)) | positive_zero);
    using Signed = std::make_signed_t<Key>;
    return flipped | -Key{static_cast<Signed>(pattern & ~positive_zero) > Signed{infinity}};
  }

  const Tensor& x_;
  Index first_;
  Index stride_;
  Index size_;
};

}  // namespace lastbit
