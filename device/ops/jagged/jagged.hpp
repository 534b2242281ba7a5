#pragma once

#include <vector>

#include "device/ops/strips.hpp"
#include "device/runtime/sequences.hpp"
#include "device/runtime/target.hpp"

namespace lastbit::device {

// One for each of the five operations.
std::vector<lastbit_kernel> jagged_kernels();

enum class JaggedRule : uint8_t { add, multiply, gather };

// A jagged y from x and the rows of `dense` that meet it.
struct JaggedRows : Strips {
  Sequences sequences;
  View<2> x, y;
  View<3> dense;
  int64_t dense_length;
  JaggedRule rule;
};

struct JaggedPadding : Strips {
  Sequences sequences;
  View<2> x;
  View<3> y;
  int64_t padded_length;
  double padding_value;
};

struct JaggedSquares {
  static constexpr int threads = 128;
  Sequences squares;  // their offsets are in the workspace
  View<1> x, y, lengths;
  View<2> dense;
  int64_t side;  // of `dense`
};

LASTBIT_DECLARE_KERNEL(write_jagged_rows, JaggedRows);
LASTBIT_DECLARE_KERNEL(pad_jagged_rows, JaggedPadding);
LASTBIT_DECLARE_KERNEL(find_square_offsets, JaggedSquares);  // in one block
LASTBIT_DECLARE_KERNEL(multiply_squares, JaggedSquares);

}  // namespace lastbit::device
