#pragma once

#include <cmath>
#include <functional>

#include "reference/core/signature.hpp"
#include "reference/core/true_tensor.hpp"

namespace lastbit {

enum class ScaleRule : std::uint8_t { nearest, floor, ceil };
inline constexpr std::array<std::string_view, 3> scale_rule_names = {"nearest", "floor", "ceil"};

// A valid problem. It refers to x, which must outlive it.
struct QuantizeProblem {
  const Tensor& x;
  std::array<Index, 2> block;
  Shape scale_shape;
  DType out_dtype;
  DType scale_dtype;
  ScaleRule rule;
  double scale_ub = INFINITY;
  double global_scale = 1;
  // Conventions that raise a block's largest magnitude, and its scale before that is rounded.
  double amax_floor = 0;
  double scale_floor = 0;
  // Where x is only a part of its blocks, their largest magnitudes.
  const Tensor* largest = nullptr;

  // Calls visit(first, count, block) for each run of x's elements that one block has in one row.
  // The runs of one block go to one thread.
  void for_each_run(const std::function<void(Index, Index, Index)>& visit) const;
  // The largest magnitude in each block, or NaN if it has a value that is not finite.
  std::vector<double> largest_magnitudes() const;
  // A, for a block with that largest magnitude.
  double capped(double size) const { return std::max(std::min(size, scale_ub), amax_floor); }
};

const Signature& quantize_signature();

// The least power of two within 2^-127 and 2^127 that, times `divisor`, is at least `value`.
double ceiling_scale(double value, double divisor = 1);

TrueTensor true_scales(const QuantizeProblem& problem);
// The codes that go with these scales. They are zero where a scale is not positive and finite, or
// where x is not finite.
TrueTensor true_codes(const QuantizeProblem& problem, const Tensor& scales);

}  // namespace lastbit
