#pragma once

#include <string>

#include "reference/core/dtype.hpp"

namespace lastbit {

// What NumPy or ml_dtypes calls the type, such as "int8" or "float8_e4m3fn". PyTorch and JAX use
// the same names, but PyTorch adds "_x2" to a packed type's.
std::string numpy_name(DType type);

}  // namespace lastbit
