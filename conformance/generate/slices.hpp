#pragma once

#include "conformance/generate/rows.hpp"

// Builds the input of an operation that sorts, in any form. One slice alone is a vector, and more
// are a matrix, unless the form's option `rank` asks for four axes.

namespace lastbit {

// Gives a matrix whose rows have that length. `count` of them are wanted, but any number will do.
using MakeRows = std::function<Tensor(Random&, DType, Index count, Index length)>;

Needs plain_slice_needs();
// Slices that do not lie along the last axis prefer a tensor of four axes.
Needs slice_needs(Need slices, Need length, Index axis = -1);

Shape shape_of_slices(const Form& form);
Tensor slices_in_form(Random& random, DType dtype, const Form& form, const MakeRows& make);

// For a function of rows.hpp that decides the count itself.
MakeRows any_count(Tensor (*make)(Random&, DType, Index));
Tensor random_rows(Random& random, DType dtype, Index count, Index length);
Tensor scattered_rows(Random& random, DType dtype, Index count, Index length);
// As after a ReLU: most values are zero, so one run of ties is most of the row.
Tensor mostly_zero_rows(Random& random, DType dtype, Index count, Index length);
// Each row grows to that length by repeating its first and its last value, and is shuffled.
Tensor stretched_rows(Random& random, DType dtype, std::vector<Row> rows, Index length);

}  // namespace lastbit
