// The dot products that tell accumulators apart. Each list has one length. But for the last two
// designs, operands lie in [2^-6, 2^8) and so are normal in all four FP8 formats, and those in f32
// have only the bits that TF32 keeps.
#pragma once

#include <algorithm>
#include <random>

#include "conformance/probe/hypothesis.hpp"

namespace lastbit::probe {

using Dots = std::vector<Dot>;

inline constexpr Index short_length = 256;
inline constexpr Index long_length = 4096;
// The leading designs use only this many positions, and no promotion interval is shorter.
inline constexpr Index leading_positions = 16;

inline constexpr int tf32_fraction_bits = 10;

class Designer {
 public:
  Designer(DType format, std::uint64_t seed) : format_(format_of(format)), random_(seed) {}

  // Width and rounding: small terms at each depth below large ones.
  Dots leading() const;
  // Block size: a small term at each distance from a pair that cancels. And an overflow of f16.
  Dots block_edges() const;
  // Scattered terms, dense sums of one sign, and sums that cancel. No partial sum overflows f16.
  Dots random(Index length, int count);
  // Sums that are exact in f32 in any order, and whose totals are small integers.
  Dots exact_in_f32(Index length, int count);
  // Single products of a subnormal, as `a` and as `b`; and, where the format reaches that far, one
  // whose result is subnormal in f32.
  Dots subnormal() const;
  // An operand of `bits` fraction bits, less the same without its last bit: as `a` and as `b`.
  static Dots last_bit(int bits);

 private:
  int fraction_bits() const { return std::min(format_.fraction_bits, tf32_fraction_bits); }
  Index below(Index limit) { return static_cast<Index>(random_() % limit); }
  double random_sign() { return below(2) == 0 ? 1 : -1; }
  double random_significand();
  std::vector<Index> random_positions(Index first, Index end, Index count);
  Dot scattered(Index length);
  Dot dense(Index length, bool cancels);

  const Format& format_;
  std::mt19937_64 random_;
};

}  // namespace lastbit::probe
