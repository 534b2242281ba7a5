#pragma once

#include "conformance/model/backend_info.hpp"

// A report tells kernels apart by their names, and a back end may have given two the same one.

namespace lastbit {

// A kernel that shares its operation, its name and a format with an earlier one gets "#N" after its
// name. It is the N-th of that operation and name.
void name_apart(std::vector<KernelInfo>& kernels);

// The name without that ending.
std::string given_name(const std::string& name);

}  // namespace lastbit
