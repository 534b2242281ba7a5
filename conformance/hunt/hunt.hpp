#pragma once

#include "conformance/generate/suite.hpp"
#include "conformance/trial/trial.hpp"

namespace lastbit {

// `random` only draws the generators' cases afresh. It is what `guided` is measured against.
enum class Strategy : std::uint8_t { guided, random };
inline constexpr std::array<std::string_view, 2> strategy_names = {"guided", "random"};

struct Hunt {
  std::vector<Recipe> recipes;  // of one operation and format
  Strategy strategy = Strategy::guided;
  Trial::Options trial;
  // How much of the budget is spent after that many tries. The hunt ends at 1.
  std::function<double(Index tries)> spent;
};

struct Quarry {
  Case problem;
  Result result;
  double severity = 0;  // as Expectation::rate() gives it
  Index tries = 0;
  Index elements = 0;  // judged in all
};

// Searches for the input on which the kernel uses most of its bound. A failure of any kind but
// accuracy ends the search, since nothing is worse. Empty if the kernel ran no case.
std::optional<Quarry> hunt(const Hunt& plan, const Candidate& candidate, Session& session);

}  // namespace lastbit
