#include "conformance/audit/audit.hpp"

#include <fmt/format.h>

#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

struct Tolerance {
  double relative;
  double absolute;
};

Tolerance tolerance_for(std::size_t tolerance, DType dtype) {
  if (tolerance == 0) return {9e-2, 9e-2};
  if (tolerance == 1) return {0.05, 0.05};
  if (dtype == DType::f64) return {1e-7, 1e-7};
  return {dtype == DType::f32 ? 1.3e-6 : dtype == DType::f16 ? 1e-3 : 1.6e-2, 1e-5};
}

using Entries = std::map<std::pair<std::string, std::string>, AuditEntry>;

void add_run(const Report& report, std::uint64_t seed, Entries& entries) {
  std::map<AuditEntry*, Index> failures;
  for (const SummaryRow& row : summarise(report).rows) {
    AuditEntry& entry = entries.at({row.subject.op, row.subject.kernel});
    entry.cases += row.judged();
    failures[&entry] += row.count(Status::fail);
    entry.bound_used = std::max(entry.bound_used, row.statistics.bound_used);
    for (const auto& [kind, cases] : kinds_of(row)) entry.caught_by[kind] += cases;
    if (!entry.evidence.empty()) continue;
    if (row.verdict == Status::incomplete) entry.evidence = row.reason;
    if (row.verdict != Status::fail) continue;
    const Result& first = **std::ranges::find(row.results, Status::fail, &Result::status);
    entry.evidence = fmt::format("{}, seed {}: {}", first.case_id, seed, first.findings[0].message);
  }
  for (const auto& [entry, count] : failures)
    entry->failed_cases = std::min(entry->failed_cases, count);
}

std::string table_of_totals(const std::vector<AuditEntry>& entries) {
  std::map<std::string, std::array<std::array<int, 2 + flat_tolerance_names.size()>, 2>> totals;
  for (const AuditEntry& entry : entries) {
    for (const std::string& family :
         {std::string(operation_named(entry.kernel.op).family), std::string("total")}) {
      auto& counts = totals[family][entry.faulty ? 0 : 1];
      ++counts[0];
      counts[1] += entry.faulty == entry.judged_rightly() ? 1 : 0;
      for (std::size_t i = 0; i < entry.rejected_flat.size(); ++i)
        counts[2 + i] += entry.rejected_flat[i] ? 1 : 0;
    }
  }
  std::vector<Cells> rows = {{"op", "faulty", "caught", "by 9e-2", "by 0.05", "by torch", "sound",
                              "rejected", "by 9e-2", "by 0.05", "by torch"}};
  for (const auto& [family, sides] : totals) {
    Cells& row = rows.emplace_back(Cells{family});
    for (const auto& counts : sides)
      for (const int count : counts) row.push_back(std::to_string(count));
  }
  return in_columns(rows);
}

}  // namespace

bool within_flat_tolerance(std::size_t tolerance, const Tensor& y, const Tensor& truth) {
  const auto [relative, absolute] = tolerance_for(tolerance, y.dtype());
  for (Index flat = 0; flat < y.size(); ++flat) {
    const double got = y.at(flat);
    const double t = truth.at(flat);
    if (got == t || (std::isnan(got) && std::isnan(t))) continue;
    if (!std::isfinite(t) || !(std::abs(got - t) <= absolute + relative * std::abs(t)))
      return false;
  }
  return true;
}

std::vector<AuditEntry> audit(const Backend& catalogue, const Audit& plan) {
  Entries entries;
  Qualification run = {.backends = {catalogue},
                       .selection = plan.selection,
                       .kernels = plan.kernels,
                       .trial = {.suggest_contracts = false},
                       .jobs = plan.jobs,
                       .on_progress = plan.on_progress};
  for (const KernelInfo& kernel : catalogue.info.kernels) {
    const bool faulty = kernel.name.starts_with("faulty/");
    entries[{kernel.op, kernel.name}] = {
        .kernel = kernel, .faulty = faulty, .failed_cases = INT64_MAX};
    if (plan.sound_only && plan.kernels.empty() && !faulty) run.kernels.push_back(kernel.name);
  }
  run.on_outputs = [&](const Recipe& recipe, const Truth& truth, const Tensors& outputs,
                       const Result& result) {
    if (!recipe.traits.ordinary) return;
    const std::string first = first_output(recipe.op);
    auto& rejected = entries.at({recipe.op, result.subject.kernel}).rejected_flat;
    for (std::size_t i = 0; i < rejected.size(); ++i)
      rejected[i] =
          rejected[i] || !within_flat_tolerance(i, outputs.at(first), truth.at(first).rounded);
  };
  for (int turn = 0; turn < plan.seeds; ++turn) {
    run.trial.seed = plan.first_seed + turn;
    run.keeps = [&](const Recipe& recipe) { return turn == 0 || !recipe.traits.fixed; };
    add_run(qualify(run), run.trial.seed, entries);
  }

  std::vector<AuditEntry> ran;
  for (const KernelInfo& kernel : catalogue.info.kernels)
    if (const AuditEntry& entry = entries.at({kernel.op, kernel.name});
        entry.failed_cases != INT64_MAX)
      ran.push_back(entry);
  return ran;
}

std::string to_text(const std::vector<AuditEntry>& entries) {
  std::vector<Cells> rows = {{"op", "kernel", "verdict", "failed", "caught by", "bound used",
                              "flat tolerances that reject it"}};
  std::string mistakes;
  for (const AuditEntry& entry : entries) {
    Names kinds;
    for (const auto& [kind, cases] : entry.caught_by) kinds.push_back(name_of(kind));
    Names flat;
    for (std::size_t i = 0; i < entry.rejected_flat.size(); ++i)
      if (entry.rejected_flat[i]) flat.push_back(flat_tolerance_names[i]);
    const char* verdict = entry.faulty ? (entry.judged_rightly() ? "caught" : "MISSED")
                                       : (entry.judged_rightly() ? "passed" : "REJECTED");
    rows.push_back({entry.kernel.op, entry.kernel.name, verdict,
                    entry.failed_cases > 0 ? std::to_string(entry.failed_cases) : "",
                    fmt::format("{}", fmt::join(kinds, " ")),
                    entry.faulty ? "" : fmt::format("{:.2g}", entry.bound_used),
                    fmt::format("{}", fmt::join(flat, " "))});
    if (!entry.judged_rightly())
      mistakes += fmt::format("{} {} {}: {}\n", verdict, entry.kernel.op, entry.kernel.name,
                              entry.faulty ? entry.kernel.description : entry.evidence);
  }
  return fmt::format("{}\n{}{}", in_columns(rows), table_of_totals(entries),
                     mistakes.empty() ? "" : "\n" + mistakes);
}

}  // namespace lastbit
