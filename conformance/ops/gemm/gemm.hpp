#pragma once

#include "conformance/formula/operation.hpp"

namespace lastbit {

// The product that a valid case of `gemm` or `gemm_grouped` asks for. It refers to the case.
primitive::Product product_of(const Case& problem);

void design_products(Suite& suite);

}  // namespace lastbit
