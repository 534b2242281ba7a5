#pragma once

#include "conformance/generate/suite.hpp"

namespace lastbit {

struct GemmSize {
  Index m;
  Index n;
  Index k;
};

// One group's operands before they are rounded to their formats.
struct GemmDraft {
  GemmSize size;
  const Format& a_format;
  const Format& b_format;
  const Format& out_format;
  std::vector<double> a = std::vector<double>(size.m * size.k);
  std::vector<double> b = std::vector<double>(size.n * size.k);
  std::vector<double> a_scale = std::vector<double>(size.m, 1);
  std::vector<double> b_scale = std::vector<double>(size.n, 1);
  std::vector<double> bias = std::vector<double>(size.n);
  // Where a design's rows or columns are shared out among several cases, this one's first.
  Index first_row = 0;
  Index first_column = 0;

  double& a_at(Index row, Index k) { return a[row * size.k + k]; }
  double& b_at(Index column, Index k) { return b[column * size.k + k]; }
};

// A design fills the operands. The scales that it finds are awkward values near 1, different for
// each row and column, and it may multiply them to keep the results in f16's range.
using GemmDesign = void (*)(Random&, GemmDraft&);

namespace gemm_designs {

void random_values(Random& random, GemmDraft& draft);
// Products of so many sizes that f32 must round their sum, and its order shows in the bits.
void wide_range(Random& random, GemmDraft& draft);
// Sums that are exact in any order on any unit, so that one dropped or doubled term shows.
void exact_sums(Random& random, GemmDraft& draft);
// Exact positive sums whose scaled values fall anywhere between two outputs.
void rounding(Random& random, GemmDraft& draft);
// Row i has its one large term at position K - 1 - i.
void lone_terms(Random& random, GemmDraft& draft);
// Small terms between a large one and its negative. Each row needs a wider accumulator.
void cancellation_ladder(Random& random, GemmDraft& draft);
// One large term and then many small ones, each of which a narrow accumulator would lose.
void large_then_small(Random& random, GemmDraft& draft);
// As in real activations, a few channels of a are huge. Half of b's rows are zero there, so the
// many faint terms are all of their result.
void outlier_channels(Random& random, GemmDraft& draft);
// The same with a and b exchanged.
void outlier_weights(Random& random, GemmDraft& draft);
void one_sign(Random& random, GemmDraft& draft);
// Each bit pattern alone in a row of a, or of b. They need 256 rows.
void every_a_value(Random& random, GemmDraft& draft);
void every_b_value(Random& random, GemmDraft& draft);
// Sums far above f16's range, and for an f16 output results on both sides of its overflow.
void largest_values(Random& random, GemmDraft& draft);
// Results in f16's subnormal range, from scales that no 16-bit format holds.
void tiny_results(Random& random, GemmDraft& draft);
// Scaling a before the sum would overflow.
void opposed_scales(Random& random, GemmDraft& draft);
// The bias takes away nearly all of the product.
void cancelling_bias(Random& random, GemmDraft& draft);
// Exact ties of the output format, and zeros of both signs.
void ties_and_zeros(Random& random, GemmDraft& draft);
// NaNs and infinities at the ends of rows, where a neighbour's tail would read them.
void non_finite(Random& random, GemmDraft& draft);

}  // namespace gemm_designs
}  // namespace lastbit
