#pragma once

#include "conformance/ops/fp8_gemm/magnitudes.hpp"

// The lowest set bits of a GEMM's terms, which tell whether their sum is exact.

namespace lastbit {

class LowestBits {
 public:
  LowestBits(const Magnitudes& a, const Magnitudes& b);

  // One row of a with consecutive rows of b.
  class Run {
   public:
    Run(const LowestBits& bits, Index row, Index first_column, Index count);

    // Whether every product of the row and the i-th of the others is a multiple of 2^exponent.
    bool all_multiples(Index i, int exponent) const {
      const int level = exponent + 2 * offset;
      return sampled_[i] >= level && bits_.none_below(row_, first_column_ + i, level);
    }
    // If not, all_multiples is false for each of the others, with that exponent or a higher one.
    bool may_have_multiples(int exponent) const;

   private:
    const LowestBits& bits_;
    Index row_;
    Index first_column_;
    // The lowest level among a few of each sum's terms, which settles nearly all ordinary sums.
    std::vector<std::uint8_t> sampled_;
  };

 private:
  // A value's level is the exponent of its lowest set bit, plus this.
  static constexpr int offset = 20;

  struct Levels {
    std::vector<std::uint8_t> values;
    std::vector<std::uint8_t> least_of_row;

    explicit Levels(const Magnitudes& operand);
  };

  // From each stretch of a row of a, the term whose own factor has the lowest bit.
  static constexpr Index samples = 8;
  using Sample = std::array<Index, samples>;

  Sample sample_of(Index row) const;
  bool none_below(Index row, Index column, int level) const;

  Index depth_;
  Index columns_;
  Levels a_;
  Levels b_;
  std::vector<std::uint8_t> b_transposed_;
  std::vector<Sample> samples_;  // by row; empty where that would take more room than the rows
};

}  // namespace lastbit
