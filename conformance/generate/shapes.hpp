// Cases of the user's own sizes, or of a model's.
#pragma once

#include "conformance/generate/suite.hpp"

namespace lastbit {

// Adds each design that fits one of `selection.shapes`. Here `params` sets the parameters and does
// not filter. Throws InputError for a shape that the suite's operation cannot have.
void design_shapes(Suite& suite, const Selection& selection, const Params& params);

Names model_names();
std::string shape_help();

// One shape of one operation.
struct SizedSuite {
  Suite& suite;
  std::string label;
  Shape sizes;
  Params given;
  const Layer* layer = nullptr;  // if the shape is a model's

  // `params` are for whatever the user left open.
  void add(std::string_view design, Params params, Maker make, Traits traits = {}) const;
  // Throws InputError unless there is a size for each of `axes`, such as "MxNxK".
  void require_axes(std::string_view axes) const;
  // Throws InputError if a tensor of this shape is too large to generate.
  void require_fits(const Shape& tensor) const;
};

// Four names, kept for programs that call them, for one thing: each design that fits the shape.
void design_sized_slices(const SizedSuite& sized);
void design_sized_beta(const SizedSuite& sized);
void design_sized_gemm(const SizedSuite& sized);
void design_sized_attention(const SizedSuite& sized);

}  // namespace lastbit
