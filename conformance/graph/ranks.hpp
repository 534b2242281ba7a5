#pragma once

#include <mutex>

#include "conformance/graph/kernel_walk.hpp"

namespace lastbit {

// A walk that also notes, for each doubtful position of a top-k, the positions that may stand
// there.
class RankingWalk : public KernelWalk {
 public:
  using KernelWalk::KernelWalk;

  void step(Index node, Index first, BallArguments arguments, Balls& out) override;
  // Those of an element of a node that is such a top-k, or a copy of one. May be empty.
  std::vector<AcceptedRange> choices_at(Index node, Index flat) const;

 private:
  std::mutex mutex_;
  std::map<std::pair<Index, Index>, std::vector<AcceptedRange>> choices_;
};

// Makes the second use of a position in one row of a top-k wrong, though each use alone may stand.
void refuse_repeated_ranks(const Graph& graph, const Tensors& outputs, Allowances& allowances);

}  // namespace lastbit
