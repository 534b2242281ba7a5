#pragma once

#include "reference/core/true_tensor.hpp"
#include "reference/formula/formula.hpp"

namespace lastbit {

class TruthBuilder;

struct OutputType {
  DType dtype;
  Shape shape;
};

// The truths of a formula's outputs, given the type of each in the same order. An element is
// rounded from its estimate if that decides it, and otherwise from the definition.
std::vector<TrueTensor> truths_of(const Formula& formula, std::span<const OutputType> types);

// Sets just those rows of each output, for a fast path that has left them open.
void round_rows(const Formula& formula, std::span<const Index> rows,
                std::span<TruthBuilder* const> outputs);

// As truths_of(), from the definition alone, which is slow.
std::vector<TrueTensor> truths_by_definition(const Formula& formula,
                                             std::span<const OutputType> types);

}  // namespace lastbit
