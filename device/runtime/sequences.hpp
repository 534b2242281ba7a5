// A batch of sequences along one axis of a tensor.
#pragma once

#include "device/runtime/view.hpp"

namespace lastbit::device {

// Each has `length` places, or they are packed: `offsets` then shares that many among them.
struct Sequences {
  int64_t count, length;
  bool packed;
  View<1> offsets;

  // Enough for tiles of `tile` rows, with `rows_each` rows at a place. Only the device knows the
  // packed lengths, so there is a spare tile for each sequence.
  LASTBIT_ANYWHERE int64_t tiles(int64_t rows_each, int tile) const {
    const int64_t rows = length * rows_each;
    return packed && rows > 0 ? rows / tile + count : count * ceil_div(rows, tile);
  }
};

}  // namespace lastbit::device
