#pragma once

#include "conformance/judge/output_judge.hpp"
#include "conformance/operation/expected_error.hpp"

namespace lastbit {

// An element inside its bound whose error is worth a closer look.
struct Suspect {
  Index flat;
  bool leads;  // it heads one of the rankings
};

// The few that use most of their bound, and the few whose errors are greatest beside the
// operation's guess. The second ranking keeps large sums with sound errors from crowding out a
// fault. Their positions ascend, and do not depend on the number of threads.
std::vector<Suspect> suspects_of(const OutputJudge& output, const ExpectedError& expected);

}  // namespace lastbit
