#include "conformance/report/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "conformance/judge/error_map.hpp"
#include "conformance/model/excess.hpp"
#include "conformance/model/names.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/coverage.hpp"

namespace lastbit {
namespace {

void add(SummaryRow& row, const Result& result) {
  ++row.cases[result.status];
  row.statistics.add(result.statistics);
  overlay(row.error_map, result.error_map);
  row.results.push_back(&result);
  if (result.worst && (row.worst == nullptr || result.worst->ulp > row.worst->worst->ulp))
    row.worst = &result;
  row.in_excess += is_in_excess(result) ? 1 : 0;
  const Index failures = row.count(Status::fail);
  if (!is_open(result) || (is_in_excess(result) && failures > 0)) return;
  if ((failures > 0 ? failures : row.in_excess) == 1) row.would_meet = result.would_meet;
  std::erase_if(row.would_meet, [&](const std::string& name) {
    return std::ranges::find(result.would_meet, name) == result.would_meet.end();
  });
}

std::string reason_for(const SummaryRow& row, Status cause) {
  const Index cases = row.count(cause) - (cause == Status::incomplete ? row.in_excess : 0);
  const Result& example = **std::ranges::find_if(row.results, [&](const Result* result) {
    return result->status == cause && !is_in_excess(*result);
  });
  if (cause == Status::skip) return example.reason;
  return fmt::format("{} of {} cases are {}, such as {}: {}", cases, row.results.size(),
                     name_of(cause), example.case_id, example.reason);
}

std::string reason_for_excess(const SummaryRow& row) {
  const std::string reason = fmt::format("{} of {} cases have {} (excess_error)", row.in_excess,
                                         row.judged(), excess_reason);
  return row.count(Status::incomplete) == row.in_excess
             ? reason
             : reason + "; " + reason_for(row, Status::incomplete);
}

bool is_mostly_uninformative(const SummaryRow& row) {
  const auto informative = std::ranges::count_if(row.results, [](const Result* result) {
    return result->status == Status::pass && result->statistics.elements > 0;
  });
  return row.count(Status::uninformative) > 0 &&
         (row.count(Status::uninformative) >= informative ||
          2 * row.statistics.uninformative > row.statistics.elements);
}

void decide(SummaryRow& row) {
  const auto because = [&](Status verdict, Status cause) {
    row.verdict = verdict;
    row.reason = cause == Status::incomplete && row.in_excess > 0 ? reason_for_excess(row)
                                                                  : reason_for(row, cause);
  };
  if (row.count(Status::fail) > 0)
    row.verdict = Status::fail;
  else if (row.count(Status::incomplete) > 0)
    because(Status::incomplete, Status::incomplete);
  else if (is_mostly_uninformative(row))
    because(Status::incomplete, Status::uninformative);
  else if (row.count(Status::waived) > 0)
    because(Status::waived, Status::waived);
  else if (row.count(Status::pass) == 0)
    because(Status::skip, Status::skip);
}

std::string failure_reason(const SummaryRow& row) {
  std::vector<std::string_view> kinds;
  for (const auto& [kind, count] : kinds_of(row)) kinds.push_back(name_of(kind));
  return fmt::format("{} of {} cases failed ({})", row.count(Status::fail), row.judged(),
                     fmt::join(kinds, ", "));
}

void label_rows(std::vector<SummaryRow>& rows) {
  std::map<std::string, std::set<Configuration>> configurations;
  for (const SummaryRow& row : rows)
    configurations[row.subject.backend].insert(configuration_of(row.subject));
  for (SummaryRow& row : rows) {
    Subject named = row.subject;
    if (configurations[named.backend].size() > 1) named.backend = label_of(configuration_of(named));
    row.label = label_of(named);
  }
}

// What tells two faults of one kind apart: the output, or else the message without its numbers.
std::string symptom_of(const Finding& finding) {
  if (finding.element) return finding.element->output;
  std::string words = finding.kind == Kind::bias ? "" : finding.message;
  std::erase_if(words, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return words;
}

bool is_better_example(const Result& a, const Result& b) {
  return std::tie(a.input_elements, a.case_id) < std::tie(b.input_elements, b.case_id);
}

}  // namespace

const Result* SummaryRow::to_replay() const {
  const Status wanted = count(Status::fail) > 0 ? Status::fail
                        : in_excess > 0         ? Status::incomplete
                                                : Status::waived;
  const Result* chosen = nullptr;
  for (const Result* result : results)
    if (result->status == wanted && is_flagged(*result) &&
        (chosen == nullptr || is_better_example(*result, *chosen)))
      chosen = result;
  return chosen != nullptr ? chosen : worst;
}

std::vector<Cause> causes_of(const Report& report) {
  std::map<std::tuple<Status, Subject, Kind, std::string>, Cause> groups;
  for (const Result& result : report.results) {
    if (!is_flagged(result)) continue;
    const Finding& finding = result.leading_finding();
    Subject kernel = result.subject;
    kernel.dtype.clear();
    Cause& cause = groups[{result.status, kernel, finding.kind, symptom_of(finding)}];
    cause.kind = finding.kind;
    cause.results.push_back(&result);
    if (cause.example == nullptr || is_better_example(result, *cause.example))
      cause.example = &result;
  }
  std::vector<Cause> causes;
  causes.reserve(groups.size());
  for (auto& [key, cause] : groups) causes.push_back(std::move(cause));
  return causes;
}

Summary summarise(const Report& report) {
  Summary summary;
  std::map<Subject, std::size_t> places;
  std::map<std::string, std::size_t> first_seen;
  for (const Result& result : report.results) {
    const auto [place, is_new] = places.try_emplace(result.subject, summary.rows.size());
    if (is_new) summary.rows.push_back({.subject = result.subject});
    first_seen.try_emplace(result.subject.op, first_seen.size());
    add(summary.rows[place->second], result);
    add(summary.total, result);
  }
  std::ranges::stable_sort(summary.rows, {}, [&](const SummaryRow& row) {
    return std::tuple(configuration_of(row.subject), first_seen[row.subject.op],
                      row.subject.kernel);
  });
  label_rows(summary.rows);

  for (SummaryRow& row : summary.rows) {
    decide(row);
    // A shard has only some of each design's cases, so the merge decides.
    if (const DesignCoverage* coverage = coverage_of(report, row.subject);
        coverage != nullptr && report.run.shard.count == 1 && row.verdict != Status::fail &&
        row.verdict != Status::incomplete)
      if (const std::string gap = coverage_gap(*coverage, row); !gap.empty()) {
        row.verdict = Status::incomplete;
        row.reason = gap;
      }
    if (row.verdict == Status::fail)
      summary.reasons.push_back(row.label + ": " + failure_reason(row));
  }
  for (const Waiver& waiver : report.waivers)
    if (waiver.state == WaiverState::stale || waiver.state == WaiverState::expired)
      summary.reasons.push_back(describe(waiver));
  const bool failed = !summary.reasons.empty();
  summary.reasons.insert(summary.reasons.end(), report.gaps.begin(), report.gaps.end());
  summary.reasons.insert(summary.reasons.end(), report.missing.begin(), report.missing.end());
  for (const Requirement& requirement : report.plan)
    if (!requirement.shortfall.empty())
      summary.reasons.push_back(fmt::format("the plan ({}) needs {}, but {}", requirement.origin,
                                            label_of(requirement.scope), requirement.shortfall));
  for (const SummaryRow& row : summary.rows)
    if (row.verdict == Status::incomplete) summary.reasons.push_back(row.label + ": " + row.reason);
  if (summary.reasons.empty() &&
      summary.total.count(Status::pass) + summary.total.count(Status::waived) == 0)
    summary.reasons.emplace_back("nothing ran");
  if (summary.reasons.empty() && report.run.shard.count == 1 && !report.coverage.empty() &&
      !has_run_a_case(report, std::nullopt))
    summary.reasons.emplace_back("no kernel ran any case, and only the runtime was checked");
  summary.verdict = failed                    ? Status::fail
                    : summary.reasons.empty() ? Status::pass
                                              : Status::incomplete;
  return summary;
}

int exit_status(Status verdict) {
  return verdict == Status::pass ? 0 : verdict == Status::fail ? 1 : 3;
}

std::string label_of(const Subject& subject) {
  std::string label = subject.backend;
  for (const std::string* part : {&subject.op, &subject.kernel, &subject.dtype})
    if (!part->empty()) label += " " + *part;
  return one_line(label);
}

std::string label_of(const Configuration& configuration) {
  std::string label = configuration.backend;
  // An emulator describes its architecture in a sentence, and has no toolkit.
  if (!configuration.architecture.empty() &&
      std::ranges::count(configuration.architecture, ' ') < 3)
    label += " " + configuration.architecture;
  if (!configuration.toolkit.empty() && configuration.toolkit != "none")
    label += " " + configuration.toolkit;
  return one_line(label);
}

std::string label_of(const Scope& scope) {
  std::vector<std::string> parts;
  for (const auto& [key, patterns] : scope_keys)
    if (!(scope.*patterns).empty())
      parts.push_back(fmt::format("{} {}", key, fmt::join(scope.*patterns, " or ")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string describe_absence(const BackendInfo& backend) {
  return (backend.broken || backend.malformed ? "failed to start: " : "cannot run here: ") +
         backend.unavailable;
}

std::string describe(const Change& change) {
  std::string trend(trend_names[static_cast<std::size_t>(change.trend)]);
  std::ranges::replace(trend, '_', ' ');
  Subject named = change.subject;
  named.backend = label_of(configuration_of(named));
  return fmt::format("{}: {}, {} case{}; {}", trend, label_of(named), change.cases.size(),
                     change.cases.size() == 1 ? "" : "s", change.detail);
}

std::string describe(const Waiver& waiver) {
  const std::string name =
      fmt::format("the waiver at {} ({})", waiver.origin, label_of(waiver.scope));
  switch (waiver.state) {
    case WaiverState::expired:
      return fmt::format("{} expired on {}", name, waiver.expires);
    case WaiverState::stale:
      return fmt::format(
          "{} is stale: its whole scope ran and passed. Remove it, or give the tier or "
          "configuration that fails",
          name);
    case WaiverState::applied:
      return fmt::format("{} covers {} failure{} until {}: {}", name, waiver.cases,
                         waiver.cases == 1 ? "" : "s", waiver.expires, waiver.reason);
    default:
      return name + " covers no failure here, and this run does not show it to be stale";
  }
}

std::string source_of(const Report& report, const Subject& subject) {
  const std::optional<DType> dtype = dtype_named(subject.dtype);
  for (const BackendInfo& backend : report.backends)
    for (const KernelInfo& kernel : backend.kernels)
      if (dtype && kernel.op == subject.op && kernel.name == subject.kernel &&
          passes_filter(kernel.formats, *dtype) &&
          configuration_of(backend) == configuration_of(subject))
        return kernel.source;
  return "";
}

std::map<std::string, Index> remarks_of(const SummaryRow& row) {
  std::map<std::string, Index> remarks;
  for (const Result* result : row.results) {
    if (!result->reason.empty())
      ++remarks[fmt::format("{}: {}", name_of(result->status), result->reason)];
    for (const std::string& note : result->notes) ++remarks[note];
    for (const Finding& finding : result->findings)
      if (!bars_a_pass(finding))
        ++remarks[fmt::format("{}, which the contract allows: {}", name_of(finding.kind),
                              finding.message)];
  }
  return remarks;
}

std::map<Kind, Index> kinds_of(const SummaryRow& row) {
  std::map<Kind, Index> kinds;
  for (const Result* result : row.results) {
    std::set<Kind> own;
    for (const Finding& finding : result->findings)
      if (finding.fails) own.insert(finding.kind);
    for (const Kind kind : own) ++kinds[kind];
  }
  return kinds;
}

}  // namespace lastbit
