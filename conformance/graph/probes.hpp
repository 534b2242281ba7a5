#pragma once

#include "conformance/graph/graph_file.hpp"
#include "conformance/graph/kernel_walk.hpp"

namespace lastbit {

// Estimates a graph's expected error by evaluating it again, with each step moved at random by a
// few times its own error. Errors then add, cancel and cross thresholds as a kernel's do.
// docs/expected-error.md has the method. One thread at a time may use it.
class Probes {
 public:
  static constexpr int most = 24;

  // The case, the truth and the contract must outlive it.
  Probes(const Case& problem, const Truth& truth, const Arithmetic& arithmetic);

  int count() const { return count_; }
  void add_one();
  // The furthest that any probe has moved each element. It is infinite where one overflowed, or met
  // a tie.
  const std::vector<float>& responses(std::size_t output) const { return responses_[output]; }
  // The responses are in this unit, so that they fit a float.
  double unit(std::size_t output) const { return units_[output]; }

 private:
  std::shared_ptr<const StoredGraph> stored_;
  NamedInputs inputs_;
  const Truth& truth_;
  Arithmetic arithmetic_;
  std::vector<std::vector<float>> responses_;
  std::vector<double> units_;
  int count_ = 0;
};

const ProductCentres& products_in(const Truth& truth);
// The root mean square of a sample of the finite values.
double rms_of(const Tensor& values);

}  // namespace lastbit
