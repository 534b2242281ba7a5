#include "conformance/ops/beta/beta.hpp"

#include <fmt/core.h>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

BetaProblem problem_of(const Case& problem) { return {problem.input("a"), problem.input("b")}; }

// A kernel that picks one branch for a whole warp shows when the other lanes change.
Variation vary(const Case& problem) {
  Case changed = problem;
  Random random(0, "other arguments");
  for (auto& [name, tensor] : changed.inputs)
    for (Index flat = 1; flat < tensor.size(); flat += 2)
      tensor.set(flat, random.either_sign(random.in_binades(-6, 7)));
  return {changed, [](std::string_view, Index flat) { return flat % 2 == 0; }};
}

std::string explain(const Case& problem, std::string_view, Index flat) {
  return fmt::format("a = {0} ({0:a})\nb = {1} ({1:a})\n", problem.input("a").at(flat),
                     problem.input("b").at(flat));
}

Operation operation(std::string_view name, Truth (*truth)(const Case&)) {
  return derive({.name = name,
                 .formats = wide_formats,
                 .truth = truth,
                 .allow = allow_beta,
                 .design = design_beta,
                 .vary = vary,
                 .explain = explain,
                 .signature = &beta_signature(),
                 .family = "beta",
                 .features = {"mixed_formats"},
                 .quick_limits = "n=..70000"});
}

}  // namespace

Operation beta_operation() {
  return operation("beta", [](const Case& problem) { return only_y(beta(problem_of(problem))); });
}

Operation betaln_operation() {
  return operation("betaln",
                   [](const Case& problem) { return only_y(betaln(problem_of(problem))); });
}

}  // namespace lastbit
