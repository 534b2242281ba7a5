#pragma once

#include <functional>
#include <map>
#include <span>

#include "reference/core/tensor.hpp"

namespace lastbit {

// A row runs along an output's last axis.
inline Index row_length(const Tensor& output) { return output.rank() == 0 ? 1 : output.extent(-1); }

// What is known of a row's errors without a walk over its terms, as shares of each proved bound E.
struct RowGuess {
  // Sound errors go roughly with |t| + spread * E. That ranks the suspects, and decides nothing.
  double spread = 0;
  // The expected error is at least this, so a small error needs no walk.
  double least = 0;
};

// The error that a contract's arithmetic really gives one output, before it is rounded. It is an
// estimate, and no bound. docs/expected-error.md has the rules.
struct ExpectedError {
  std::function<RowGuess(Index row)> guess;
  // Walks the terms of a few elements, whose positions ascend.
  std::function<std::vector<double>(std::span<const Index>)> of;
  // In place of `of`, for an estimate that is costly and only grows as it is refined. It may stop
  // once each element's is at least what is `needed`.
  std::function<std::vector<double>(std::span<const Index>, std::span<const double> needed)> until;
};

// By output. One whose bound is already tight has none.
using ExpectedErrors = std::map<std::string, ExpectedError, std::less<>>;

}  // namespace lastbit
