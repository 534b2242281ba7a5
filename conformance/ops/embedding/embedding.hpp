#pragma once

#include "conformance/operation/operation.hpp"

namespace lastbit {

// The cases of all three operations.
void design_embedding_bags(Suite& suite);

}  // namespace lastbit
