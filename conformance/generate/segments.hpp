#pragma once

#include "conformance/generate/random.hpp"

// The lengths of bags and of jagged sequences.

namespace lastbit {

// Gives a segment's share of the whole length.
using Segments = double (*)(Random&, Index segment, Index count);

namespace segments {
double equal(Random& random, Index segment, Index count);
double varied(Random& random, Index segment, Index count);
// The first, the last and runs of the others are empty.
double many_empty(Random& random, Index segment, Index count);
// One in the middle has nearly all.
double one_long(Random& random, Index segment, Index count);
// Each is one share longer than the last.
double rising(Random& random, Index segment, Index count);
// At, below and above powers of two. Twelve of them come to `edges_length`.
double edges(Random& random, Index segment, Index count);
inline constexpr Index edges_length = 682;
}  // namespace segments

// [count + 1] offsets that end at `length`, which must be 0 if `count` is.
Tensor offsets_for(Random& random, DType dtype, Segments shares, Index count, Index length);

}  // namespace lastbit
