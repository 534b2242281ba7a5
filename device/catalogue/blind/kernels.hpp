// Sound and faulty host kernels that were written from the manual alone, without sight of the
// generated cases.
#pragma once

#include <lastbit/plugin.h>

#include <vector>

namespace lastbit::blind {

void add_kernels(std::vector<lastbit_kernel>& kernels);

}  // namespace lastbit::blind
