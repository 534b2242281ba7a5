#pragma once

#include "reference/ops/fp8_gemm/patterns.hpp"

namespace lastbit {

// Decodes patterns to 16 bits in vectors, which is some four times as fast as `decode`.
struct ShortDecoder {
  // `sizes` has an entry for each pattern without its sign bit. If `is_signed`, that bit negates
  // it.
  ShortDecoder(std::span<const std::uint16_t, 128> sizes, bool is_signed);

  // As `decode`, but each row's values are in an order of their own. That depends only on the
  // number of columns, so it changes no sum of products.
  void operator()(Patterns patterns, void* out, Index stride) const;

  // Run t of 16 entries holds the bits in which the table's runs t and t - 1 differ.
  std::array<std::uint8_t, 128> low_changes;
  std::array<std::uint8_t, 128> high_changes;
  bool negates;
  PatternTable<std::uint16_t> table;
};

}  // namespace lastbit
