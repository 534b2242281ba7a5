#pragma once

#include "conformance/operation/operation.hpp"

namespace lastbit {

// As the signature allows, and along the queries too where one head has more than `most_elements`.
Cutting cut_attention(const Case& problem, Index most_elements);

}  // namespace lastbit
