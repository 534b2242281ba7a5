#pragma once

#include <map>

#include "reference/formula/formula.hpp"
#include "reference/formula/real.hpp"

namespace lastbit {

// One row of a formula, as each primitive is defined. It is slow, and works out only what it is
// asked for.
class Definition {
 public:
  Definition(const Formula& formula, Index row, mpfr_prec_t bits)
      : formula_(formula), row_(row), bits_(bits) {}

  Real at(int node, Index column);

 private:
  struct Element;

  const Formula& formula_;
  Index row_;
  mpfr_prec_t bits_;
  std::map<int, std::vector<Real>> reductions_;         // what all of a node's columns share
  std::map<int, std::function<Real(Index)>> prepared_;  // likewise, where that is more than numbers
};

}  // namespace lastbit
