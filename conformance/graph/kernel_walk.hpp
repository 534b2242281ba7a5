#pragma once

#include "conformance/formula/rules.hpp"
#include "reference/graph/walk.hpp"

namespace lastbit {

// Walks a graph as a kernel may compute it. Each step carries its arguments' balls onward, and adds
// its own error to the radius, so a ball holds both the true value and the kernel's. An infinite
// radius says that the kernel may have overflowed or made a NaN, and no later step narrows it.
//
// With Arithmetic::for_expected, a sum adds what it loses in practice, and not its bound.
class KernelWalk : public GraphWalk {
 public:
  // All but `arithmetic` must outlive it.
  KernelWalk(const Graph& graph, const NamedInputs& inputs, const Arithmetic& arithmetic,
             const ProductCentres& products);

  void step(Index node, Index first, BallArguments arguments, Balls& out) override;
  void multiply(Index node, const ProductTile& tile) override;

 protected:
  // Whether the centres of a product's operands are still the truth's.
  virtual bool has_true_operands(Index /*node*/) const { return true; }

 private:
  Arithmetic arithmetic_;
  const ProductCentres& products_;
  std::vector<bool> is_scaled_later_;
};

// The rules, each of which is derived where it is defined. The first and the last get the radii
// that the arguments give, and add to them.
void add_own_errors(const Arithmetic& arithmetic, const GraphNode& node, BallArguments arguments,
                    Balls& out);
// `may_be_exact` is false where a kernel may have folded a scale into the terms.
void bound_row(const Arithmetic& arithmetic, const GraphNode& node, bool may_be_exact,
               BallArguments arguments, Balls& out);
void bound_product(const Arithmetic& arithmetic, const GraphNode& node, bool may_be_exact,
                   const ProductTile& tile);

// How many additions' worth of error a sum of that many terms is charged. In practice a partial sum
// is half of the whole on average, and an addition loses half of its bound.
inline double additions_in(const Arithmetic& arithmetic, double terms) {
  return arithmetic.for_expected ? terms / 4 : terms;
}

}  // namespace lastbit
