#pragma once

#include "reference/ops/fp8_gemm/patterns.hpp"

// The sums of |a*b| that a GEMM's bound grows with.

namespace lastbit {

// The rows of one group of a or b. A NaN or an infinity counts as 0: its results need no bound.
struct Magnitudes {
  const Format& format;
  MatrixView<const std::byte> patterns;
  std::array<float, 256> of_pattern = {};

  // Nonzero magnitudes are raised to `floor`, which is 0 or a power of two.
  Magnitudes(const Tensor& tensor, Index group, double floor);
};

// Adds |a| * |b|^T, from those first rows on, to `sums`. T is float or double.
template <class T>
void add_magnitudes(const Magnitudes& a, Index first_row, const Magnitudes& b, Index first_column,
                    MatrixView<T> sums);

// The same sums from magnitudes rounded up to 16-bit integers, which multiply twice as fast.
class ShortMagnitudes {
 public:
  ShortMagnitudes(const Magnitudes& a, const Magnitudes& b);

  // Replaces the zeros in `sums`, overstating each by under 1 part in 1024, roundings aside.
  // Returns false, and leaves the zeros, if it cannot promise that.
  bool fill(Index first_row, Index first_column, MatrixView<float> sums) const;

 private:
  struct Operand {
    Magnitudes counts;  // of `unit`
    double unit = 1;
    // The largest 2-norms, over any run of any row, of the magnitudes and of what was added to
    // them.
    double norm;
    double excess = 0;

    explicit Operand(const Magnitudes& exact);
  };

  Operand a_;
  Operand b_;
};

}  // namespace lastbit
