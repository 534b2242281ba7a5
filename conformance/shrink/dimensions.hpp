#pragma once

#include "conformance/model/case.hpp"
#include "conformance/model/names.hpp"

namespace lastbit {

// One size of a case, such as a GEMM's K, and the axes of the inputs that have it.
struct Dimension {
  struct Axis {
    std::string tensor;
    int axis;
    Index factor = 1;  // its elements for each of the dimension's: query heads for a key head
    Index block = 1;   // the dimension's positions for each of its own, if it counts blocks
    Index extra = 0;   // leading positions that it has besides, as offsets have a 0
  };

  Index extent = 0;
  std::vector<Axis> axes;
  int output_axis = -1;  // of the first output; -1 if that lacks it, or it is sorted over
  Names counts;          // inputs whose values count along it, such as `kv_end`
  bool reduced = false;  // it is summed over, even if the output has it too
};

// As many for any case of the same operation and ranks.
std::vector<Dimension> dimensions_of(const Case& problem);

// The case without the positions from `first` up to `end`.
Case without(const Case& problem, const Dimension& dimension, Index first, Index end);

}  // namespace lastbit
