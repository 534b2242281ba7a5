#pragma once

#include <functional>
#include <optional>

#include "conformance/model/case.hpp"
#include "conformance/operation/region.hpp"

namespace lastbit {

// A case of its own, whose outputs are one region of the whole case's.
struct Piece {
  const Case& problem;
  const Truth& truth;
  const Region& region;
};

// A truth and its bounds are several times the size of the output, so a large case is worked out a
// piece at a time. Any other is one piece, whose truth is kept. The case must outlive this.
class Pieces {
 public:
  // `most_elements` replaces the operation's own limit on a piece's output.
  explicit Pieces(const Case& problem, std::optional<Index> most_elements = {});

  const Case& problem() const { return problem_; }
  std::size_t count() const { return regions_.size(); }
  void for_each(const std::function<void(const Piece&)>& visit);
  // All of it, however large.
  const Truth& truth();

 private:
  const Case& problem_;
  Cutting cutting_;
  std::vector<Region> regions_;
  std::optional<Truth> truth_;
};

// The correctly rounded outputs. Throws std::range_error if any element is undecided.
Tensors rounded_truth(Pieces pieces);

}  // namespace lastbit
