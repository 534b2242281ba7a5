#pragma once

#include "conformance/contract/contract.hpp"
#include "conformance/model/result.hpp"
#include "conformance/operation/allowance.hpp"
#include "conformance/operation/expected_error.hpp"

namespace lastbit {

// What a runner saw besides the outputs. Results from files have none of it.
struct Observations {
  bool outputs_were_poisoned = false;
  std::vector<std::string> nan_places;
  std::vector<Finding> findings;
};

// The NaN that a runner fills an output with. No arithmetic gives its payload. An integer output
// gets a large value, which is only wrong where the truth is another.
std::uint64_t poison_pattern(DType format);

// A kernel whose first input is `input` may take smaller values of a `tensor` for zero.
double flush_limit(const Contract& contract, DType input, DType tensor);

// What one contract accepts for one case. It is costly to make and serves any number of kernels.
// The case, truth and contract must outlive it.
class Expectation {
 public:
  Expectation(const Case& problem, const Truth& truth, const Contract& contract);

  // A pure function. Throws InputError if an output is missing or has the wrong shape or type.
  // The bias test needs a whole run, so it is left to decide_bias().
  Result judge(const Tensors& outputs, const Observations& seen = {}) const;

  // As judge(), and rates each element of the first output. One that is correctly rounded gets its
  // error in ULP less a half; any other, the share of its bound that it uses, which is over 1 if it
  // fails. A wrong NaN or infinity gets infinity, and an element with no error to measure gets
  // -infinity. A search would in the end defeat any estimate, so this finds no excess_error.
  Result rate(const Tensors& outputs, const Observations& seen,
              std::vector<double>& severities) const;

  // What is accepted given these outputs of a kernel, for an operation with Operation::given.
  Expectation given(const Tensors& outputs) const;

  // A truth and what is accepted around it.
  struct Reading {
    std::shared_ptr<const Truth> truth;
    Allowances allowances;
    ExpectedErrors expected;
  };

  const Case& problem() const { return problem_; }
  const Reading& reading() const { return reading_; }
  // Of the case as a kernel that flushes subnormals sees it, where that is another.
  const std::optional<Reading>& flushed() const { return flushed_; }

 private:
  Result walk(const Tensors& outputs, const Observations& seen,
              std::vector<double>* severities) const;
  Reading read(const Case& problem, std::shared_ptr<const Truth> truth) const;

  const Case& problem_;
  const Contract& contract_;
  std::shared_ptr<const Case> flushed_problem_;
  Reading reading_;
  std::optional<Reading> flushed_;
};

Result judge(const Case& problem, const Truth& truth, const Contract& contract,
             const Tensors& outputs, const Observations& seen = {});

}  // namespace lastbit
