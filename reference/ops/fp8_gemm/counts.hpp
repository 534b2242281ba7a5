#pragma once

#include <optional>

#include "reference/ops/fp8_gemm/patterns.hpp"

namespace lastbit {

// An operand as 16-bit multiples of one power of two, which multiply about four times as fast as
// doubles, and the remainders of the few values that are too small to be such multiples.
class Counts {
 public:
  // Empty unless remainders are rare and the processor is quick at it. `values` are finite FP8
  // values, with 0 for a pattern that `census` lacks. The patterns must outlive the result.
  static std::optional<Counts> of(Patterns patterns, const PatternTable<double>& values,
                                  const PatternTable<Index>& census);

  // Replaces the zeros in `sums` by a * b^T, from those first rows on. It is exact if double holds
  // sum|a*b| to the last place of any product.
  static void multiply(const Counts& a, Index first_row, const Counts& b, Index first_column,
                       MatrixView<double> sums);

 private:
  struct Remainder {
    std::int32_t k;
    float value;
  };

  Counts(Patterns patterns, const PatternTable<double>& values, double unit);
  void collect_remainders();
  // Multiplies the remainders of those rows by the `others`, a few at a time. `add` gets the
  // products, the first of the few, and their number.
  template <class Add>
  void add_remainders(Index first_row, Index rows, Patterns others,
                      const PatternTable<double>& factors, Add add) const;

  Patterns patterns_;
  double unit_;
  PatternTable<double> values_;
  PatternTable<std::int16_t> counts_ = {};
  PatternTable<double> multiples_ = {};             // count * unit
  std::vector<std::vector<Remainder>> remainders_;  // by row
};

}  // namespace lastbit
