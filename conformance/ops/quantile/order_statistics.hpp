#pragma once

#include <set>
#include <variant>

#include "reference/ops/quantile/quantile.hpp"

namespace lastbit {

// The numbers of one slice in rising order. It sorts only as much as is asked for.
class OrderStatistics {
 public:
  // Empty where the slice's quantiles are NaN.
  OrderStatistics(const QuantileProblem& problem, const Slices& slices, Index slice);

  Index size() const { return size_; }
  // The position is clamped to the slice.
  double operator[](Index position);

 private:
  // Float holds every format but f64, in half the memory.
  std::variant<std::vector<float>, std::vector<double>> values_;
  Index size_ = 0;
  std::set<Index> placed_;
};

}  // namespace lastbit
