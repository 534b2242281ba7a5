#pragma once

#include <functional>
#include <map>

#include "reference/core/signature.hpp"
#include "reference/graph/steps.hpp"

namespace lastbit {

// The centres of a graph's products, which are costly, by node.
using ProductCentres = std::map<Index, std::vector<double>>;

// Evaluates a graph on balls. Nodes that pass whole rows to each other are worked through a few
// rows at a time, so most are never held whole. The virtual members are called from several
// threads.
class GraphWalk {
 public:
  // Gets the elements of an output from `first` on.
  using Sink = std::function<void(std::size_t output, Index first, const Balls&)>;

  // Both must outlive it, and the inputs must fit the graph.
  GraphWalk(const Graph& graph, const NamedInputs& inputs) : graph_(graph), inputs_(inputs) {}
  GraphWalk(const GraphWalk&) = delete;
  GraphWalk& operator=(const GraphWalk&) = delete;
  virtual ~GraphWalk() = default;

  // Throws InputError for an index that is out of range.
  void run(const Sink& sink, ProductCentres* keep = nullptr);

  // Works out a run of an elementwise node, or one row of a rowwise one.
  virtual void step(Index node, Index first, BallArguments arguments, Balls& out);
  virtual void multiply(Index node, const ProductTile& tile);

  const Graph& graph() const { return graph_; }

 private:
  const Graph& graph_;
  const NamedInputs& inputs_;
};

}  // namespace lastbit
