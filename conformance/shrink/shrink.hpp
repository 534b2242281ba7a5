#pragma once

#include "conformance/trial/trial.hpp"

namespace lastbit {

struct Shrunk {
  Case problem;
  Result result;
};

// False for bias, which only many values show, and for a hang, where each try costs a timeout.
bool can_shrink(const Result& failure);

// A small case on which the kernel shows the same kind of finding as it did in `failure`. The
// search is the same on every run, and its work is bounded. Nothing if no simpler case fails so.
std::optional<Shrunk> shrink(Case problem, const Result& failure, const Candidate& candidate,
                             Session& session, Trial::Options options);

// All but its file and its command.
Reproducer describe(const Shrunk& shrunk);

}  // namespace lastbit
