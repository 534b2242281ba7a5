#pragma once

#include <array>
#include <cstring>

#include "reference/exact/product.hpp"

// The rows of an FP8 matrix, read through a table with an entry for each bit pattern.

namespace lastbit {

using Patterns = MatrixView<const std::byte>;
template <class Value>
using PatternTable = std::array<Value, 256>;

// The rows of all groups.
inline Patterns patterns_of(const Tensor& operand) {
  const Shape leading(operand.shape().begin(), operand.shape().end() - 1);
  return {operand.bytes().data(), element_count(leading), operand.extent(-1)};
}

// Writes `stride` values for each row of `patterns`, the last of them zeros.
template <class Value>
void decode(Patterns patterns, const PatternTable<Value>& table, void* out, Index stride) {
  for (Index i = 0; i < patterns.rows; ++i) {
    const std::byte* from = patterns.row(i);
    std::byte* to = static_cast<std::byte*>(out) + i * stride * sizeof(Value);
    // The runs are too short for the processor to see the next one coming.
    for (Index k = 0; k < patterns.columns && i + 8 < patterns.rows; k += 64)
      __builtin_prefetch(patterns.row(i + 8) + k);
#pragma GCC unroll 8
    for (Index k = 0; k < patterns.columns; ++k)
      std::memcpy(to + k * sizeof(Value), &table[static_cast<int>(from[k])], sizeof(Value));
    std::memset(to + patterns.columns * sizeof(Value), 0,
                (stride - patterns.columns) * sizeof(Value));
  }
}

// How often each pattern occurs.
PatternTable<Index> census_of(Patterns patterns);

// The largest 2-norm of any `short_run` values that start at a multiple of that, in any row.
double largest_norm(Patterns patterns, const PatternTable<float>& values);

}  // namespace lastbit
