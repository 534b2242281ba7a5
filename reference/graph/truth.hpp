#pragma once

#include "reference/core/true_tensor.hpp"
#include "reference/graph/walk.hpp"

namespace lastbit {

// The truths of a graph's outputs, in its order. They are worked out in doubles alone, so an
// element may be left `unrounded`, and no radius is a promise. The first one's `working` holds the
// ProductCentres.
std::vector<TrueTensor> truths_of(const Graph& graph, const NamedInputs& inputs);

}  // namespace lastbit
