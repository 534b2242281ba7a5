#pragma once

#include "conformance/formula/rules.hpp"

// The error analysis of a product, which its bound and its expected error share. docs/gemm.md
// states it.

namespace lastbit {

// A format to which a kernel rounds an operand's elements before it multiplies them.
struct Narrowing {
  int precision;
  double roundoff;
  double min_normal;
  double max;
  bool after_scaling;

  // In the value's own units.
  double step_at(double value) const {
    return std::ldexp(1.0, std::ilogb(std::max(std::abs(value), min_normal)) + 1 - precision);
  }
};

// What one row of an operand brings to each element that uses it. All are magnitudes.
struct Side {
  double scale;     // applied outside the sum; NaN if the row's elements are excused
  double roundoff;  // of its narrowing, or 0 if that loses nothing
  // The least and the greatest among its terms' lowest bits. 0 if no sum with it counts as exact.
  double finest;
  double coarsest;
  double largest;          // among its values, and at least 1
  double most_scale;       // any product of its scales is at most this, and it is at least 1
  double least_factor;     // and no product of them and a value's lowest bit is below this, or zero
  double per_inner_scale;  // 1 over its least scale inside the sum
};

class ProductModel {
 public:
  ProductModel(const primitive::Product& product, const Arithmetic& arithmetic);

  // The size as which each term's factor counts. One that is not finite counts as 0.
  void read_magnitudes(const Operand& operand, OperandRow at, Index first,
                       std::span<double> out) const;
  // The powers of two of which the terms' factors are multiples.
  void read_lowest_bits(const Operand& operand, OperandRow at, std::span<double> out) const;
  Side side_of(const Operand& operand, OperandRow at) const;
  const std::optional<Narrowing>& narrowing_of(const Operand& operand) const {
    return narrowings_[&operand == &product.a ? 0 : 1];
  }

  // What a loop over elements captures.
  struct Constants {
    double depth;
    double factor;       // the sum errs by at most this share of its terms' sizes
    double of_scaling;   // and by this share more, for the scales that are applied on the way
    double of_result;    // of the scaled sum and of the bias
    double bias_inside;  // 1 if the accumulator may start from the bias, and otherwise 0
    double least_error;
    double tiny;
    double underflow_below;
    double accumulator_underflow;
    double most_sum;
    double most_scaled;
    double most_result;

    // The error of an element whose sum errs by `of_sum` and is at most `size`, before the outer
    // scales.
    double error(const Side& a, const Side& b, double of_sum, double size, double bias) const {
      const double scale = a.scale * b.scale;
      // Any term, and a product of scales, may then underflow, and the rest multiply that error.
      const bool underflows = a.least_factor * b.least_factor < underflow_below;
      const double lost = (depth + 2 + depth * a.largest * b.largest) * tiny;
      const double of_sums = of_sum > 0 ? accumulator_underflow : 0;
      return scale * (of_sum + of_scaling * size) + of_result * (scale * size + bias) +
             least_error + ((underflows ? lost : 0) + of_sums) * a.most_scale * b.most_scale;
    }

    bool may_overflow(const Side& a, const Side& b, double size, double bias) const {
      const double bare =
          std::min(depth * a.largest * b.largest, size * a.per_inner_scale * b.per_inner_scale);
      return (bare > most_sum) | (std::max(bare, 1.0) * a.most_scale * b.most_scale > most_scaled) |
             (a.scale * b.scale * size + bias > most_result);
    }
  };

  const primitive::Product& product;
  const Adder adder;
  Constants constants;
  // A sum is exact while its size is below this many of its terms' lowest bit, which must be at
  // least `least_step`.
  double exact_steps;
  double least_step;

 private:
  void read_sizes(const Operand& operand, OperandRow at, Index first, std::span<double> out) const;
  void narrow(const Operand& operand, OperandRow at, std::span<double> buffer, Side& side) const;

  const Arithmetic& arithmetic_;
  std::array<std::optional<Narrowing>, 2> narrowings_;
  bool has_exact_sums_;
};

}  // namespace lastbit
