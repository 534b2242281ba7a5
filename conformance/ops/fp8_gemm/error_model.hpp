#pragma once

#include "conformance/contract/precision.hpp"
#include "conformance/operation/adder.hpp"
#include "reference/ops/fp8_gemm/fp8_gemm.hpp"

namespace lastbit {

// The constants of a GEMM's error analysis for one contract. docs/bounds.md derives it.
struct GemmModel {
  Precision precision;
  Adder adder;
  bool scales_operands;
  double factor;      // the sum errs by at most this share of sum|a*b|
  double underflow;   // and by this more, before it is scaled
  double u_epilogue;  // of the scaled sum and of the bias
  double tiny;
  // A matrix unit aligns a smaller nonzero operand as if it were this large.
  double a_floor;
  double b_floor;

  GemmModel(const GemmProblem& gemm, const Contract& contract);

  // The error of an output whose sum errs by `of_sum`, and is at most `size`. The last two are
  // magnitudes.
  double error(double of_sum, double size, double scale, double bias) const {
    return scale * of_sum + u_epilogue * (scale * size + bias) + tiny;
  }
  // What scaling the operands first adds: each of the terms rounds three more times, and each of
  // those may underflow. `size` is the scaled sum|a*b|, and the rest bound the scaled operands.
  double of_scaled_operands(Index terms, double size, double most_a, double most_b) const;
};

}  // namespace lastbit
