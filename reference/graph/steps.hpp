#pragma once

#include "reference/exact/product.hpp"
#include "reference/formula/balls.hpp"
#include "reference/graph/graph.hpp"

// Each step of a graph, on balls. The result's ball holds the step's value for every choice of
// arguments within theirs, so the same code carries the truth's tiny radii and a kernel's errors.
// A centre depends on the arguments' centres alone.

namespace lastbit {

using BallArguments = std::span<const Balls* const>;

// Any run of elements, of which the first is the node's element `first`.
void estimate_elements(const GraphNode& node, Index first, BallArguments arguments, Balls& out);
void estimate_function(Step step, const Balls& x, Balls& out);
// One row. A softmax and a norm give infinite radii unless their argument's are tiny.
void estimate_row(const GraphNode& node, BallArguments arguments, Balls& out);

// The scores, with -infinity for each that is too low to have any weight. One that may have
// overflowed on its way down is among those.
void hide_low_scores(const Balls& scores, Balls& out);

// A row's positions from its greatest centre down. NaNs come first, and equal ones keep their
// order.
std::vector<Index> ranking_of(const Balls& row);

// The rows of one operand of a product.
struct ProductRows {
  Balls terms;
  Index rows = 0;
  Index depth = 0;
  bool is_exact = true;  // no radius is above 0

  // These count finite values only.
  struct Line {
    double norm;
    double norm_of_radii;  // infinite if any is
    double finest;         // the lowest bit that any term has
  };
  std::vector<Line> lines;

  void measure();
};

// A part of one batch of a product.
struct ProductTile {
  const ProductRows& a;
  const ProductRows& b;
  MatrixView<double> centres;
  MatrixView<double> radii;
  Index first;  // the position in the node of its first element
};

void multiply_centres(const ProductTile& tile);
// From the rows' norms, which needs no second product.
void set_radii_by_norms(const ProductTile& tile);

inline void resize(Balls& balls, Index size) {
  balls.centres.resize(size);
  balls.radii.resize(size);
}

inline constexpr Estimate unknown_ball = {0, INFINITY};

}  // namespace lastbit
