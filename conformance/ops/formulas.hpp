#pragma once

#include "conformance/operation/operation.hpp"

// Operations with their formulas in place of their tuned code, which tests the one by the other.

namespace lastbit {

// Its truth, bounds and expected errors come from its formula, if it has one.
Operation without_fast_paths(Operation operation);

// Does that to every listed operation, for the rest of the process. Nothing may be running.
void drop_fast_paths();

// Attention's formula is that of one dense case, and a contract may move its window.
void anchor_windows_by_formula(Operation& attention);

}  // namespace lastbit
