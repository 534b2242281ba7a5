#pragma once

#include <set>

#include "conformance/model/case.hpp"

namespace lastbit {

// How a small case is run at addresses past 32 bits. Its rows along one axis are moved apart, each
// to the end of a stretch of `step` rows. The rows between are never set or judged. They pass
// 2^31 elements. An odd number of rows that are only looked up pass 2^32, so that a design can have
// one case for a small device and one for an unsigned count.
struct Spread {
  std::string refusal;  // why the case cannot be spread; the rest then mean nothing
  std::string_view axis;
  Index length = 0;  // that the axis comes to
  Index step = 1;
  std::set<std::string, std::less<>> tensors;  // the inputs and outputs that have the axis
  bool has_output = false;                     // so that a kernel must go through every row

  explicit Spread(const Case& problem);

  // The inputs, with their indices and counts along the axis changed to fit.
  Tensors renumbered(const Case& problem) const;
};

}  // namespace lastbit
