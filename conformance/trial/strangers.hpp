#pragma once

#include "conformance/model/case.hpp"

namespace lastbit {

// A note for each tensor that is neither an output nor an input of the case. Throws InputError for
// one that nearly spells an output that is absent.
std::vector<std::string> vet_outputs(const Case& problem, const Tensors& outputs);

}  // namespace lastbit
