#pragma once

#include "conformance/operation/operation.hpp"

namespace lastbit {

// The cases of all five operations.
void design_jagged(Suite& suite);

}  // namespace lastbit
