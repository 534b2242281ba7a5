#include "conformance/release/policy.hpp"

#include "conformance/model/excess.hpp"
#include "conformance/release/merge.hpp"
#include "conformance/release/scope.hpp"
#include "conformance/report/waiver_caps.hpp"

namespace lastbit {
namespace {

constexpr std::string_view above_cap_note =
    "not waived, since it is past the cap of the waiver at ";

Waiver read_waiver(TomlTable& table) {
  Waiver waiver = {.origin = table.place()};
  read_scope(table, waiver.scope, waiver.tier);
  std::vector<std::string> kinds;
  table.read("kind", kinds);
  for (const std::string& kind : kinds) {
    if (std::ranges::count(kind_names, lower_case(kind)) == 0)
      table.fail("kind", describe_unknown("kind", kind, kind_names));
    waiver.kinds.push_back(enum_named<Kind>("kind", lower_case(kind), kind_names));
  }
  table.read("max_bound_used", waiver.max_bound_used);
  table.read("max_ulp", waiver.max_ulp);
  table.read("reason", waiver.reason);
  table.read_date("expires", waiver.expires);
  table.reject_unknown_keys();
  if (waiver.scope == Scope())
    table.fail("op",
               "a waiver needs a scope: backend, architecture, toolkit, op, kernel, dtype or case");
  if (waiver.reason.find_first_not_of(" \t\r\n") == std::string::npos)
    table.fail("reason", "a waiver needs a 'reason'");
  if (waiver.expires.empty())
    table.fail("expires", "a waiver needs the date on which it 'expires'");
  return waiver;
}

Requirement read_requirement(TomlTable& table) {
  const Names executions = {"hardware", "emulated", "compiled-only"};
  Requirement requirement = {.origin = table.place()};
  read_scope(table, requirement.scope, requirement.tier);
  if (std::size_t chosen = 0; table.choose("execution", chosen, executions))
    requirement.execution = executions[chosen];
  table.reject_unknown_keys();
  if (requirement.scope.backends.empty())
    table.fail("backend", "a configuration needs a 'backend'");
  return requirement;
}

// A list of back ends, architectures or toolkits asks for each of them.
void expand(std::vector<Requirement>& plan, const Requirement& requirement) {
  constexpr std::size_t most_configurations = 1000;
  for (const auto list : {&Scope::backends, &Scope::architectures, &Scope::toolkits}) {
    if ((requirement.scope.*list).size() <= 1) continue;
    for (const std::string& name : requirement.scope.*list) {
      Requirement one = requirement;
      one.scope.*list = {name};
      expand(plan, one);
    }
    return;
  }
  if (plan.size() == most_configurations)
    reject("{}: the plan has more than {} configurations", requirement.origin, most_configurations);
  plan.push_back(requirement);
}

// Each failing finding needs a waiver, so that a waived inaccuracy hides no stray write.
void waive(Result& result, std::vector<Waiver>& waivers) {
  // No waiver stands in for a truth.
  if (is_in_excess(result) && result.statistics.undecided > 0) return;
  std::vector<Waiver*> used;
  for (const Finding& finding : result.findings) {
    if (!bars_a_pass(finding)) continue;
    const std::size_t before = used.size();
    const Waiver* outgrown = nullptr;
    for (Waiver& waiver : waivers) {
      if (waiver.state == WaiverState::expired || !passes_filter(waiver.kinds, finding.kind) ||
          !matches(waiver.scope, result))
        continue;
      if (is_within_caps(waiver, result, finding))
        used.push_back(&waiver);
      else
        outgrown = &waiver;
    }
    if (used.size() > before) continue;
    if (outgrown != nullptr)
      result.notes.push_back(
          fmt::format("{}{}: {}", above_cap_note, outgrown->origin, describe_caps(*outgrown)));
    return;
  }
  result.status = Status::waived;
  result.reason = fmt::format("{} (until {})", used[0]->reason, used[0]->expires);
  for (Waiver& waiver : waivers)
    if (std::ranges::count(used, &waiver) > 0) {
      waiver.state = WaiverState::applied;
      ++waiver.cases;
    }
}

// A pattern of the scope that no judged result matches, or null.
const std::string* first_unjudged(const Scope& scope, const std::vector<const Result*>& judged) {
  for (const auto& [key, list] : scope_keys)
    for (const std::string& pattern : scope.*list) {
      Scope narrow;
      narrow.*list = {pattern};
      if (std::ranges::none_of(judged,
                               [&](const Result* result) { return matches(narrow, *result); }))
        return &pattern;
    }
  return nullptr;
}

bool is_stale(const Waiver& waiver, const Report& report, const Coverage& coverage) {
  std::vector<const Result*> passed;
  for (const Result& result : report.results) {
    if (!matches(waiver.scope, result)) continue;
    if (result.status == Status::fail || result.status == Status::incomplete) return false;
    // One that is waived here is waived for another kind of finding.
    if (result.status == Status::pass) passed.push_back(&result);
  }
  return !passed.empty() && first_unjudged(waiver.scope, passed) == nullptr &&
         std::ranges::all_of(report.backends, [&](const BackendInfo& backend) {
           return !backend.unavailable.empty() ||
                  !matches(waiver.scope, configuration_of(backend)) ||
                  coverage.not_run(waiver.scope, waiver.tier, backend).empty();
         });
}

std::string shortfall_on(const BackendInfo& backend, const Requirement& requirement,
                         const Report& report, const Coverage& coverage) {
  if (!backend.unavailable.empty()) return "it could not run: " + backend.unavailable;
  if (requirement.execution == "hardware" && backend.execution != "hardware")
    return fmt::format("it is {} where hardware is required", backend.execution);
  const std::vector<std::string> absent =
      coverage.not_run(requirement.scope, requirement.tier, backend);
  if (!absent.empty())
    return fmt::format("{} of its {} cases did not run, such as {}", absent.size(),
                       requirement.tier, absent[0]);
  std::vector<const Result*> judged;
  for (const Result& result : report.results)
    if ((result.status == Status::pass || is_flagged(result)) &&
        configuration_of(result.subject) == configuration_of(backend) &&
        matches(requirement.scope, result))
      judged.push_back(&result);
  if (judged.empty()) return "none of its cases was judged";
  // Reports of one configuration may differ in how they ran.
  for (const Result* result : judged)
    if (requirement.execution == "hardware" && result->subject.execution != "hardware")
      return fmt::format("{} is {} where hardware is required", result->case_id,
                         result->subject.execution);
  const std::string* name = first_unjudged(requirement.scope, judged);
  return name != nullptr ? fmt::format("no case of {} was judged", *name) : "";
}

std::string shortfall_of(const Requirement& requirement, const Report& report,
                         const Coverage& coverage) {
  const Scope& scope = requirement.scope;
  for (const CompiledTarget& target : report.compiled)
    if (requirement.execution == "compiled-only" &&
        matches(scope, Configuration{target.backend, target.architecture, target.compiler}))
      return "";
  std::string shortfall = "no report of it is here";
  // One that could not run knows neither its architecture nor its toolkit.
  for (const BackendInfo& backend : report.backends)
    if (!backend.unavailable.empty() && matches(scope.backends, backend.name))
      shortfall = shortfall_on(backend, requirement, report, coverage);
  for (const BackendInfo& backend : report.backends)
    if (backend.unavailable.empty() && matches(scope, configuration_of(backend)) &&
        !shortfall.empty())
      shortfall = shortfall_on(backend, requirement, report, coverage);
  return shortfall;
}

}  // namespace

std::vector<Waiver> parse_waivers(std::string_view toml, const std::string& origin) {
  std::vector<Waiver> waivers;
  TomlTable::parse(toml, origin, [&](TomlTable& top) {
    top.format(waivers_format);
    top.tables("waiver", [&](TomlTable& table) { waivers.push_back(read_waiver(table)); });
  });
  return waivers;
}

std::vector<Requirement> parse_plan(std::string_view toml, const std::string& origin) {
  std::vector<Requirement> plan;
  TomlTable::parse(toml, origin, [&](TomlTable& top) {
    top.format(plan_format);
    top.tables("configuration", [&](TomlTable& table) { expand(plan, read_requirement(table)); });
    top.reject_unknown_keys();
    if (plan.empty()) top.fail("configuration", "a plan needs at least one [[configuration]]");
  });
  return plan;
}

std::string today() {
  return new_report("").run.started.substr(0, std::string_view("YYYY-MM-DD").size());
}

void apply_waivers(Report& report, const std::string& day) {
  for (Waiver& waiver : report.waivers) {
    waiver.state = waiver.expires < day ? WaiverState::expired : WaiverState::untested;
    waiver.cases = 0;
  }
  for (Result& result : report.results) {
    if (!is_flagged(result)) continue;
    lift_waiver(result);
    std::erase_if(result.notes,
                  [](const std::string& note) { return note.starts_with(above_cap_note); });
    waive(result, report.waivers);
  }
  if (report.waivers.empty() || !faults_of_shards(report.parts).empty()) return;
  const Coverage coverage(report);
  for (Waiver& waiver : report.waivers)
    if (waiver.state == WaiverState::untested && is_stale(waiver, report, coverage))
      waiver.state = WaiverState::stale;
}

void check_plan(Report& report) {
  if (report.plan.empty()) return;
  const Coverage coverage(report);
  for (Requirement& requirement : report.plan)
    requirement.shortfall = shortfall_of(requirement, report, coverage);
}

}  // namespace lastbit
