#pragma once

#include <memory>

#include "conformance/model/case.hpp"
#include "reference/core/signature.hpp"
#include "reference/graph/graph.hpp"

namespace lastbit {

// A graph, with the signature that its inputs and outputs make.
class StoredGraph {
 public:
  static constexpr std::size_t most_bytes = std::size_t{8} << 20;

  // From the text of docs/formula-format.md. Throws InputError.
  explicit StoredGraph(std::string text);
  StoredGraph(const StoredGraph&) = delete;
  StoredGraph& operator=(const StoredGraph&) = delete;
  ~StoredGraph() = default;

  const std::string& text() const { return text_; }
  const Graph& graph() const { return graph_; }
  const Signature& signature() const { return signature_; }

 private:
  std::string text_;
  Graph graph_;
  std::vector<std::string> words_;  // to which the signature refers
  Signature signature_;
};

// That of a case of formula_op. Each thread keeps the last few that it has asked for.
std::shared_ptr<const StoredGraph> graph_of(const Case& problem);

}  // namespace lastbit
