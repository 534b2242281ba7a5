#include "conformance/graph/kernel_walk.hpp"

#include "reference/formula/each.hpp"

namespace lastbit {
namespace {

void excuse_overflows(const Format& compute, Balls& out) {
  each(out.size(),
       [y = out.view(), most = compute.max * (1 + 8 * compute.unit_roundoff())](Index i) {
         y.radii[i] = finite_size(y.centres[i]) + y.radii[i] <= most ? y.radii[i] : INFINITY;
       });
}

}  // namespace

KernelWalk::KernelWalk(const Graph& graph, const NamedInputs& inputs, const Arithmetic& arithmetic,
                       const ProductCentres& products)
    : GraphWalk(graph, inputs),
      arithmetic_(arithmetic),
      products_(products),
      is_scaled_later_(graph.nodes.size()) {
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const GraphNode& node = graph.nodes[i];
    const bool scales = node.step == Step::multiply || node.step == Step::divide ||
                        node.step == Step::product || is_function(node.step);
    for (const NodeView& argument : node.arguments)
      if (is_scaled_later_[i] || scales) is_scaled_later_[argument.node] = true;
  }
}

void KernelWalk::step(Index node, Index first, BallArguments arguments, Balls& out) {
  const GraphNode& own = graph().nodes[node];
  if (own.whole) return GraphWalk::step(node, first, arguments, out);
  if (is_rowwise(own.step)) {
    bound_row(arithmetic_, own, !is_scaled_later_[node], arguments, out);
  } else {
    estimate_elements(own, first, arguments, out);
    add_own_errors(arithmetic_, own, arguments, out);
  }
  excuse_overflows(arithmetic_.compute, out);
}

void KernelWalk::multiply(Index node, const ProductTile& tile) {
  if (has_true_operands(node)) {
    const double* const known = &products_.at(node)[tile.first];
    for (Index row = 0; row < tile.a.rows; ++row)
      std::copy_n(known + row * tile.centres.stride, tile.b.rows, tile.centres.row(row));
  } else {
    multiply_centres(tile);
  }
  if (graph().nodes[node].whole)
    set_radii_by_norms(tile);
  else
    bound_product(arithmetic_, graph().nodes[node], !is_scaled_later_[node], tile);
}

}  // namespace lastbit
