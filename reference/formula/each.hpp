#pragma once

#include "reference/core/tensor.hpp"
#include "reference/core/vectorised.hpp"

namespace lastbit {

// Calls `body` for each index below `count`, in vectors. No call may read what another writes, and
// `body` should capture by value, so that the compiler knows that its pointers stay the same.
template <class Body>
LASTBIT_VECTORISED void each(Index count, Body body) {
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
  for (Index i = 0; i < count; ++i) body(i);
}

}  // namespace lastbit
