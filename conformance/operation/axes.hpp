#pragma once

#include "conformance/operation/operation.hpp"

// What follows from an operation's signature.

namespace lastbit {

const Signature& signature_of(const Case& problem);
NamedInputs named_inputs(const Case& problem);
// Throws InputError if the inputs do not fit together.
BoundAxes bound_axes(const Case& problem);

// The part of `output` that goes with a region of the first output.
Region region_of(const BoundAxes& bound, std::string_view first, const Region& region,
                 std::string_view output);

// A case of its own that gives one region of another's first output.
struct Excerpt {
  Case problem;
  Region region;
};
// The smallest one that gives that element, or nothing if the case cannot be cut.
std::optional<Excerpt> excerpt_around(const Case& problem, std::string_view output,
                                      const Shape& index);

// The members of Operation that have these names.
namespace derived {
std::vector<OutputSpec> outputs(const Case& problem);
Case first_alone(const Case& problem);
Cutting cutting(const Case& problem);
Tensors inputs_for(const Case& problem, const Region& region);
}  // namespace derived

}  // namespace lastbit
