#pragma once

#include "conformance/run/survey.hpp"

namespace lastbit {

// What became of one case on one kernel.
struct Refit {
  Fit fit;                       // with no form and no exclusion, the case is untested
  std::set<std::string> limits;  // that asking found on the way
};

// Tries the recipe's design on a kernel, in the form nearest to its wish that the kernel takes.
// `attempt` runs the case in one form, and the last that it is given is the one that was taken.
Refit refit(const Recipe& recipe, const Limits& declared, Survey& survey, const Ask& ask,
            const Ask& attempt);

}  // namespace lastbit
