#include "conformance/release/merge.hpp"

#include <fmt/format.h>

#include <set>

#include "conformance/model/excess.hpp"
#include "conformance/release/journal.hpp"
#include "conformance/release/replay.hpp"
#include "conformance/report/coverage.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;

template <class T, class Key>
void add_new(std::vector<T>& list, const std::vector<T>& more, Key key) {
  for (const T& item : more)
    if (std::ranges::none_of(list, [&](const T& other) { return key(other) == key(item); }))
      list.push_back(item);
}

std::string label_of(const Part& part) {
  const Request& request = part.request;
  std::string label =
      fmt::format("{} (tier {}, seed {}", label_of(part.configuration), request.tier, request.seed);
  for (const std::vector<std::string>* names :
       {&request.ops, &request.dtypes, &request.kernels, &request.shapes})
    if (!names->empty()) label += fmt::format(", {}", fmt::join(*names, " "));
  if (!request.limits.empty()) label += "," + request.limits;
  if (request.params != "{}") label += ", " + request.params;
  return label + (request.contract.empty() ? ")" : ", contract " + request.contract + ")");
}

void check_run(const std::vector<const Part*>& shards, std::vector<std::string>& faults) {
  const Part& first = *shards[0];
  const std::string run = label_of(first);
  const std::uint64_t count = first.shard.count;
  std::set<std::uint64_t> present;
  for (const Part* part : shards) {
    const std::string shard =
        fmt::format("shard {}/{} of {}", part->shard.index, part->shard.count, run);
    if (part->shard.count != count)
      faults.push_back(fmt::format("{} does not go with those of a split into {}", shard, count));
    else if (!present.insert(part->shard.index).second)
      faults.push_back(shard + " is given more than once");
    if (part->module != first.module)
      faults.push_back(shard + " ran another build of the back end");
    if (part->declarations != first.declarations)
      faults.push_back(shard + " ran kernels that declare other limits");
    if (!part->finished) faults.push_back(shard + " did not finish");
  }
  constexpr std::size_t most_named = 20;
  std::vector<std::string> absent;
  for (std::uint64_t index = 1; index <= count && absent.size() < most_named; ++index)
    if (!present.contains(index)) absent.push_back(fmt::format("{}/{}", index, count));
  if (!absent.empty())
    faults.push_back(fmt::format("missing from {}: shard {}{}", run, fmt::join(absent, ", "),
                                 absent.size() + present.size() < count ? " and more" : ""));
}

// A job may have uploaded report.json alone. The failure is then replayed from its id.
void gather_cases(StoredReport& stored, bool usable, const Path& folder) {
  const auto gathered = [&](const std::string& file) {
    std::error_code absent;
    if (!usable || !fs::is_regular_file(stored.folder / file, absent)) return false;
    make_folder((folder / file).parent_path());
    if (!fs::exists(folder / file)) link_or_copy(stored.folder / file, folder / file);
    return true;
  };
  for (Result& result : stored.report.results) {
    if (!result.case_file.empty() && !gathered(result.case_file)) result.case_file.clear();
    if (result.reproducer && !gathered(result.reproducer->case_file)) result.reproducer.reset();
  }
}

// Of a case that ran twice, the worse result stays.
void drop_repeats(std::vector<Result>& results) {
  const auto gravity = [](const Result& result) {
    return result.failed()                       ? 4
           : is_in_excess(result)                ? 3
           : result.status == Status::incomplete ? 2
           : result.status == Status::pass       ? 1
                                                 : 0;
  };
  std::map<std::pair<Subject, std::string>, std::size_t> places;
  std::vector<Result> kept;
  for (Result& result : results) {
    const auto [place, is_new] = places.try_emplace({result.subject, result.case_id}, kept.size());
    if (is_new)
      kept.push_back(std::move(result));
    else if (gravity(result) > gravity(kept[place->second]))
      kept[place->second] = std::move(result);
  }
  results = std::move(kept);
}

// Each shard shrank its own example of a cause, and one run would have shrunk only the smallest.
void keep_one_reproducer_of_each_cause(Report& report) {
  for (const Cause& cause : causes_of(report))
    for (const Result* result : cause.results)
      if (result != cause.example && cause.example->reproducer)
        report.results[result - report.results.data()].reproducer.reset();
}

void absorb(Report& merged, Report& report) {
  const auto itself = [](const std::string& text) { return text; };
  add_new(merged.gaps, report.gaps, itself);
  add_new(merged.notes, report.notes, itself);
  add_new(merged.backends, report.backends, [](const BackendInfo& backend) {
    return std::tuple(configuration_of(backend), backend.device, backend.driver,
                      backend.unavailable);
  });
  add_new(merged.compiled, report.compiled, [](const CompiledTarget& target) {
    return std::tuple(target.backend, target.architecture, target.compiler);
  });
  add_new(merged.waivers, report.waivers, [](const Waiver& waiver) {
    return std::tuple(waiver.scope, waiver.kinds, waiver.tier, waiver.reason, waiver.expires);
  });
  add_new(merged.plan, report.plan, [](const Requirement& requirement) {
    return std::tuple(requirement.scope, requirement.execution, requirement.tier);
  });
  for (const auto& [name, contract] : report.contracts)
    if (merged.contracts.try_emplace(name, contract).first->second.source != contract.source)
      add_new(merged.gaps, {"the reports have different contracts named " + name}, itself);
  std::ranges::move(report.coverage, std::back_inserter(merged.coverage));
  std::ranges::move(report.parts, std::back_inserter(merged.parts));
  std::ranges::move(report.results, std::back_inserter(merged.results));
  if (merged.run.tier != report.run.tier) merged.run.tier = "mixed";
}

void require_results(Report& merged) {
  std::set<Configuration> empty;
  for (const Part& part : merged.parts)
    if (part.required) empty.insert(part.configuration);
  for (const Result& result : merged.results)
    if (result.status != Status::skip) empty.erase(configuration_of(result.subject));
  for (const Configuration& configuration : empty)
    merged.missing.push_back(label_of(configuration) + " ran none of the selected cases");
  // Reports that were stored without their coverage keep their verdict.
  if (merged.missing.empty() && !merged.coverage.empty()) merged.missing = requests_not_run(merged);
}

}  // namespace

std::optional<StoredReport> read_run(const Path& path) {
  std::error_code absent;
  const bool is_file = fs::is_regular_file(path, absent);
  const Path folder = is_file ? path.parent_path() : path;
  if (std::optional<JournalContents> journal = read_journal(folder / unfinished_folder)) {
    journal->report.gaps.push_back(
        fmt::format("the runner of {} stopped after {} results, which says nothing of the kernels; "
                    "--resume completes it",
                    path.string(), journal->report.results.size()));
    return StoredReport{std::move(journal->report), folder / unfinished_folder};
  }
  if (!is_file && !fs::exists(folder / "report.json", absent)) return std::nullopt;
  return StoredReport{read_report(path), folder};
}

std::vector<std::string> faults_of_shards(const std::vector<Part>& parts) {
  std::map<std::pair<Configuration, Request>, std::vector<const Part*>> runs;
  std::set<std::uint64_t> seeds;
  std::set<std::string> harnesses;
  for (const Part& part : parts) {
    runs[{part.configuration, part.request}].push_back(&part);
    seeds.insert(part.request.seed);
    harnesses.insert(part.request.harness);
  }
  std::vector<std::string> faults;
  // One id must mean one case.
  if (seeds.size() > 1)
    faults.push_back(fmt::format("the reports have different seeds: {}", fmt::join(seeds, ", ")));
  if (harnesses.size() > 1)
    faults.push_back(fmt::format("the reports come from different builds of lastbit: {}",
                                 fmt::join(harnesses, ", ")));
  for (const auto& [key, shards] : runs) check_run(shards, faults);
  return faults;
}

Report merge(std::vector<StoredReport> reports, const Path& folder) {
  Report merged = new_report("merge");
  if (reports.empty()) return merged;
  merged.run.tier = reports[0].report.run.tier;
  merged.run.seed = reports[0].report.run.seed;
  for (StoredReport& stored : reports) {
    gather_cases(stored, stored.report.run.seed == merged.run.seed, folder);
    absorb(merged, stored.report);
  }
  std::erase(merged.notes, shard_note);
  std::ranges::stable_sort(merged.results, {}, &Result::order);
  std::ranges::for_each(merged.results, lift_waiver);
  drop_repeats(merged.results);
  if (std::ranges::count(merged.notes, all_shrunk_note) == 0)
    keep_one_reproducer_of_each_cause(merged);
  settle_coverage(merged);
  merged.missing = faults_of_shards(merged.parts);
  if (!merged.missing.empty()) return merged;
  decide_bias_of(merged, folder);
  require_results(merged);
  return merged;
}

}  // namespace lastbit
