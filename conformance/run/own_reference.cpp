#include "conformance/run/own_reference.hpp"

#include <fmt/core.h>

#include "conformance/model/excess.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

// Each is tighter than the one before.
constexpr std::array<std::string_view, 3> ladder = {"default", "fused", "exact"};

}  // namespace

void note_inaccurate_reference(Trial& trial, const Contract& contract, const Tensors& eager,
                               Result& result) {
  if (is_flagged(trial.judge_under(contract, eager)))
    result.notes.emplace_back(
        "the reference itself is inaccurate on these inputs: PyTorch's own result fails too");
}

void look_further(Trial& trial, const Attempt& attempt, Result& result) {
  const auto& [candidate, execution] = attempt;
  OwnReference* const reference = candidate.reference();
  if (reference == nullptr || execution.status != Status::pass) return;
  if (is_flagged(result)) {
    if (!result.leading_finding().element && result.failed()) return;
    if (const std::optional<Tensors> eager = reference->evaluate(trial.problem()))
      note_inaccurate_reference(trial, candidate.contract, *eager, result);
    return;
  }
  const auto own = std::ranges::find(ladder, candidate.contract.name);
  for (const std::string_view name :
       std::span(own == ladder.end() ? ladder.begin() : own + 1, ladder.end())) {
    const Result tighter = trial.judge_under(shipped_contract(name), execution.outputs);
    if (tighter.status != Status::pass && tighter.status != Status::uninformative) break;
    result.would_meet.emplace_back(name);
  }
}

void name_tightest_contracts(Report& report) {
  std::vector<std::string> notes;
  for (const SummaryRow& row : summarise(report).rows) {
    if (row.subject.op != formula_op || row.verdict != Status::pass ||
        row.count(Status::waived) > 0)
      continue;
    const Result* loosest = nullptr;
    for (const Result* result : row.results)
      if (result->status != Status::skip &&
          (loosest == nullptr || result->would_meet.size() < loosest->would_meet.size()))
        loosest = result;
    if (loosest == nullptr) continue;
    notes.push_back(fmt::format(
        "{}: the tightest contract that it meets on these cases is {}", row.label,
        loosest->would_meet.empty() ? row.subject.contract : loosest->would_meet.back()));
  }
  std::ranges::move(notes, std::back_inserter(report.notes));
}

Case as_saved(Case problem, const Tensors& outputs) {
  if (problem.op != formula_op) return problem;
  for (const OutputSpec& spec : outputs_of(problem))
    if (const auto found = outputs.find(spec.name); found != outputs.end())
      problem.inputs.insert(*found);
  return problem;
}

}  // namespace lastbit
