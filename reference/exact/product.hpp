#pragma once

#include "reference/core/tensor.hpp"

namespace lastbit {

// A row-major matrix in memory that someone else owns.
template <class T>
struct MatrixView {
  T* data;
  Index rows;
  Index columns;
  Index stride = columns;  // from one row to the next

  T* row(Index index) const { return data + index * stride; }
  MatrixView block(Index first_row, Index first_column, Index height, Index width) const {
    return {row(first_row) + first_column, height, width, stride};
  }
};

// How many leading columns of a matrix matter, for each row. By default all do.
struct Reach {
  const Index* ends = nullptr;
  Index first_column = 0;  // that `ends` count from

  Reach from(Index row, Index column) const {
    return {ends == nullptr ? nullptr : ends + row, first_column + column};
  }
  // The most that any of the first rows needs, of that many columns.
  Index of(Index rows, Index columns) const {
    if (ends == nullptr) return columns;
    return std::clamp<Index>(*std::max_element(ends, ends + rows) - first_column, 0, columns);
  }
};

struct ProductOptions {
  bool transpose_b = false;  // b is [N,K] rather than [K,N]
  bool accumulate = false;   // add to c rather than replace it
  Reach nonzero_a;           // the rest of a must be zeros, and b finite
  Reach wanted_c;            // the rest of c is left unspecified
};

// c[M,N] = a[M,K] * b[K,N], on the best instruction set of this processor, and on oneTBB's threads
// if it is large. c must not overlap a or b.
//
// Each element is a plain sum of its K products, in some order, fused or not, rounded to nearest.
// So, underflow aside, it errs by at most K*u/(1 - K*u) * sum|a*b| for the type's unit roundoff u
// (K + 1 terms when accumulating), and it is exact if every partial sum is representable. For K up
// to 256, an element of c that is accumulated into is added last.
void multiply(MatrixView<const double> a, MatrixView<const double> b, MatrixView<double> c,
              ProductOptions options = {});
void multiply(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
              ProductOptions options = {});

// Whether this processor multiplies bf16 twice as fast as float, as AMD's do since Zen 4.
bool has_fast_bf16();
// Only where it does. Each float of a and b holds the bits of two bf16 values, neighbours along K.
// The error is that of a float product, if no product or partial sum is subnormal.
void multiply_bf16_pairs(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                         ProductOptions options = {});

// Whether this processor multiplies 16-bit integers faster than float: it has AVX2.
bool has_fast_shorts();
// Only where it does. Each float of a and b holds the bits of two int16 values, neighbours along K.
// Each run of `short_run` products is summed exactly, must stay below 2^31, and is then added to c.
inline constexpr Index short_run = 512;
void multiply_short_pairs(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                          ProductOptions options = {});
void multiply_short_pairs(MatrixView<const float> a, MatrixView<const float> b,
                          MatrixView<double> c, ProductOptions options = {});

// As `multiply`, by Eigen, on one thread. It serves processors without AVX2.
void multiply_portably(MatrixView<const double> a, MatrixView<const double> b, MatrixView<double> c,
                       ProductOptions options = {});
void multiply_portably(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                       ProductOptions options = {});

}  // namespace lastbit
