// Sound and faulty host kernels that were written from the manual alone, without sight of the
// generated cases.
#pragma once

#include <lastbit/plugin.h>

#include <vector>

namespace lastbit::blind {

// What a kernel declares, and what it declines to run without. Each is optional.
struct Terms {
  const char* limits = nullptr;
  const char* needed_input = nullptr;
  const char* needed_order = nullptr;
};

void add_kernels(std::vector<lastbit_kernel>& kernels);

// A kernel is known by its `data`. One that set no terms has empty ones.
void set_terms(const void* kernel_data, const Terms& terms);
Terms terms_of(const void* kernel_data);

}  // namespace lastbit::blind
