#pragma once

#include "conformance/generate/rows.hpp"

// Rows that are hard for each primitive.

namespace lastbit {

// One row before it is rounded to its format. Rows take a design's variants in turn, by `number`.
struct RowDraft {
  const Format& format;
  Index number;
  std::span<double> values;

  Index size() const { return std::ssize(values); }
};

using RowDesign = void (*)(Random&, const RowDraft&);

namespace row_designs {

void random_values(Random& random, const RowDraft& row);
// Each row lies in a binade of its own, from the subnormals to near the largest value.
void every_binade(Random& random, const RowDraft& row);
// Clean rows between rows with a NaN or an infinity at either end, in the middle, or throughout.
void non_finite(Random& random, const RowDraft& row);
// Zeros of both signs, and rows of one value.
void constant(Random& random, const RowDraft& row);
// One element counts for as much as all the rest: the last, the first, and then others.
void heavy_score(Random& random, const RowDraft& row);
void heavy_square(Random& random, const RowDraft& row);

// For Softmax.
void shifted_scores(Random& random, const RowDraft& row);
void hidden_scores(Random& random, const RowDraft& row);
void rising_scores(Random& random, const RowDraft& row);
// One score leads by 1 to 24, so that the sum of the weights is barely above 1.
void peaked_scores(Random& random, const RowDraft& row);

// For Normalise.
void large_mean(Random& random, const RowDraft& row);
// One large value, but for a few elements that are one step off. That is the least variance that a
// long row can have in a narrow format.
void lone_step(Random& random, const RowDraft& row);
void near_eps(Random& random, const RowDraft& row);
void large_squares(Random& random, const RowDraft& row);

// For Activation.
void sweep(Random& random, const RowDraft& row);
// The first half of each row has the next of the 65,536 patterns of a 16-bit format.
void every_pattern(Random& random, const RowDraft& row);

// For Cumsum, and any other sum.
void small_integers(Random& random, const RowDraft& row);
void one_sign(Random& random, const RowDraft& row);
// Small integers between a large one and its negative, so that every sum is exact in f32.
void cancelling(Random& random, const RowDraft& row);

}  // namespace row_designs
}  // namespace lastbit
