#pragma once

#include "conformance/ops/fp8_gemm/designs.hpp"

// Beside its parameters, the form of a `gemm` or a `gemm_grouped` has these options:
//   recipe   see recipes.hpp
//   bias     none, or its format
//   rows     of `gemm`: none, or its type
//   counts   of `gemm_grouped`: the type of `offsets`

namespace lastbit {

// How a design's scale for a row becomes those of the row's blocks.
enum class BlockScales : std::uint8_t {
  exact,    // powers of two, whose differences the values make up for, so sums stay exact
  awkward,  // the same, times the row's own scale with all its bits
  raw       // powers of two, with the values left as the design made them
};

struct ProductValues {
  GemmDesign design;
  BlockScales scales = BlockScales::exact;
  // The groups take these counts of rows in turn, as far as there are rows. Without them all rows
  // are shared out.
  std::vector<Index> rows;
  // The bias takes away the first row's product.
  bool cancelling_bias = false;
};

Tensors product_inputs(Random& random, DType format, const Form& form, const ProductValues& values);

}  // namespace lastbit
