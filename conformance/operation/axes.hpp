#pragma once

#include "conformance/operation/operation.hpp"

// What follows from an operation's signature.

namespace lastbit {

// Throws InputError if the inputs do not fit together.
BoundAxes bound_axes(const Case& problem);

// The part of `output` that goes with a region of the first output.
Region region_of(const BoundAxes& bound, std::string_view first, const Region& region,
                 std::string_view output);

// The members of Operation that have these names.
namespace derived {
std::vector<OutputSpec> outputs(const Case& problem);
Case first_alone(const Case& problem);
Cutting cutting(const Case& problem);
Tensors inputs_for(const Case& problem, const Region& region);
}  // namespace derived

}  // namespace lastbit
