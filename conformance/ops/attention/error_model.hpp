#pragma once

// The formulas share attention's error model. This header keeps its released name.
#include "conformance/formula/attention_model.hpp"  // IWYU pragma: export
