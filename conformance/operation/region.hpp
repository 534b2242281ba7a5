#pragma once

#include "reference/core/tensor.hpp"

namespace lastbit {

struct Case;

// A box of a tensor's elements. It also serves a tensor that has only its leading axes.
struct Region {
  Shape first;
  Shape shape;

  static Region all_of(const Shape& whole) { return {Shape(whole.size(), 0), whole}; }
  // Where the element at `index` of the region lies in the whole.
  Shape place(Shape index) const;
};

Tensor cut(const Tensor& whole, const Region& region);
void paste(const Tensor& piece, const Region& region, Tensor& whole);

// An axis of an input, and the axis of y that it runs along.
struct SharedAxis {
  int of_input;
  int of_output;
};
// What a region of y needs of one input. An axis of size 1 is broadcast, so it stays whole.
Tensor cut_along(const Tensor& input, const Region& of_output, const std::vector<SharedAxis>& axes);

// How an output may be cut into pieces that can be worked out one at a time.
struct Cutting {
  // For each axis: 0 if it stays whole. Otherwise it is cut into whole runs of this length first.
  Shape runs;
  // With its truth and bounds, an element takes some 30 bytes.
  Index most_elements = Index{1} << 22;
  // Where an axis is cut whose positions matter, it changes a piece to make up for that.
  void (*restate)(const Case& whole, const Region&, Case& piece) = nullptr;
  // A run is never cut, since another output adds up all of it.
  bool whole_runs = false;
};

// On the last two axes every region starts at a multiple of this, so that error maps line up.
inline constexpr Index region_alignment = 128;

// Halves the output until each region is small enough, or cannot be cut.
std::vector<Region> regions_of(const Shape& output, const Cutting& cutting);

}  // namespace lastbit
