#pragma once

#include "conformance/judge/output_judge.hpp"
#include "conformance/operation/expected_error.hpp"

namespace lastbit {

// An error of more than this many times the expected one is an excess_error.
inline constexpr double most_over_expected = 4;

// Holds errors that are inside their bound to what the contract's arithmetic really gives. It takes
// one output, a region at a time.
class ExcessTest {
 public:
  // `flushed` goes with the output's flushed reading, and is null without one.
  void add(const OutputJudge& output, const OutputJudge::Nearest& nearest,
           const ExpectedError& expected, const ExpectedError* flushed);
  bool has_found() const { return !excesses_.empty(); }
  // Adds the worst few findings, and the statistic.
  void report(Result& result) const;

 private:
  struct Excess {
    double over_expected;
    Element element;
  };

  double worst_ = 0;
  std::vector<Excess> excesses_;
};

}  // namespace lastbit
