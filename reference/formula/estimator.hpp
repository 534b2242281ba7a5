#pragma once

#include "reference/formula/balls.hpp"
#include "reference/formula/formula.hpp"

// A formula's values in doubles, each with a proved radius.

namespace lastbit {

// Fills one row of a node from that row of its arguments. All threads share it.
using EstimateRow = std::function<void(Index row, std::span<const Balls* const> arguments, Balls&)>;

// Each primitive's rule. Whatever serves all rows is worked out here, once.
EstimateRow estimate(const primitive::Input&, Index width);
EstimateRow estimate(const primitive::Constant&, Index width);
EstimateRow estimate(const primitive::Arrange&, Index width);
EstimateRow estimate(const primitive::Pick&, Index width);
EstimateRow estimate(const primitive::Negate&, Index width);
EstimateRow estimate(const primitive::Add&, Index width);
EstimateRow estimate(const primitive::Multiply&, Index width);
EstimateRow estimate(const primitive::Finite&, Index width);
EstimateRow estimate(const primitive::Storable&, Index width);
EstimateRow estimate(const primitive::Softmax&, Index width);
EstimateRow estimate(const primitive::Normalise&, Index width);
EstimateRow estimate(const primitive::Activation&, Index width);
EstimateRow estimate(const primitive::Wave&, Index width);
EstimateRow estimate(const primitive::Cumsum&, Index width);
EstimateRow estimate(const primitive::Product&, Index width);
EstimateRow estimate(const primitive::Scores&, Index width);
EstimateRow estimate(const primitive::Attend&, Index width);
EstimateRow estimate(const primitive::Tabulated&, Index width);
EstimateRow estimate(const primitive::Choose&, Index width);
EstimateRow estimate(const primitive::Divide&, Index width);
EstimateRow estimate(const primitive::Root&, Index width);
EstimateRow estimate(const primitive::Sum&, Index width);
EstimateRow estimate(const primitive::Cap&, Index width);
EstimateRow estimate(const primitive::Bag&, Index width);

// The rules of a formula's nodes. They refer to the formula.
std::vector<EstimateRow> estimates_of(const Formula& formula);

// Holds one row of every node. Each thread has its own.
class Estimator {
 public:
  Estimator(const Formula& formula, const std::vector<EstimateRow>& rules);

  void evaluate(Index row);
  const Balls& of(int node) const { return *views_[node]; }
  // Whether the node is the same in every row, as a weight is.
  bool is_shared(int node) const { return shared_[node]; }
  // -1 or 1 if the element is known to have that sign, even if it has underflowed; otherwise 0.
  int sign_at(int node, Index column) const;

 private:
  const Formula& formula_;
  const std::vector<EstimateRow>& rules_;
  std::vector<Balls> rows_;
  std::vector<const Balls*> views_;  // a node that changes nothing shows its argument's row
  std::vector<bool> shared_;
  std::vector<std::vector<const Balls*>> arguments_;
  Index row_ = -1;
};

}  // namespace lastbit
