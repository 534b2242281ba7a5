#pragma once

#include "reference/exact/truth_builder.hpp"
#include "reference/ops/attention/whole_head.hpp"

namespace lastbit {

enum Gradient : std::uint8_t { of_q, of_k, of_v };

// One head's gradients, while they are being filled.
struct HeadGradients {
  // The columns that are still to be decided, by the head's own row or key.
  using Open = std::map<Index, std::vector<Index>>;

  WholeHead head;
  DecodedRows dy;
  std::array<TruthBuilder*, 3> truths;
  std::array<Open, 3> open;

  Index width(Gradient which) const { return which == of_v ? head.v.width : head.k.width; }
  Index lines(Gradient which) const { return which == of_q ? head.rows : head.k.count; }
  Index first_of(Gradient which, Index line) const {
    return ((which == of_q ? head.first_row : head.first_key) + line) * width(which);
  }
  // Whether the row has a part in any open element.
  bool needs(Index row) const;
  // Takes off the list each element for which `settle` returns true.
  void settle(Gradient which, const std::function<bool(Index line, Index column)>& settle);
};

// Decides the open elements in fractions and MPFR, or marks them undecided. The head must hold no
// NaN or infinity that a row sees.
void settle_by_definition(HeadGradients& gradients);

}  // namespace lastbit
