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
      faults.push_back(shard + " ran another build of the back end, or other source or libraries");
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

// Of a case that two reports ran, the worse result stays.
class Results {
 public:
  void add(std::vector<Result>& results) {
    // An earlier release let two kernels share a name, so one report may repeat a case.
    std::map<std::pair<Subject, std::string>, int> turns;
    for (Result& result : results) {
      lift_waiver(result);
      const int turn = turns[{result.subject, result.case_id}]++;
      const auto [place, is_new] =
          places_.try_emplace({result.subject, result.case_id, turn}, kept_.size());
      if (is_new)
        kept_.push_back(std::move(result));
      else if (gravity(result) > gravity(kept_[place->second]))
        kept_[place->second] = std::move(result);
    }
  }

  std::vector<Result> in_order() && {
    std::ranges::stable_sort(kept_, {}, &Result::order);
    return std::move(kept_);
  }

 private:
  static std::array<bool, 4> gravity(const Result& result) {
    return {result.failed(), is_in_excess(result), result.status == Status::incomplete,
            result.status == Status::pass};
  }

  std::map<std::tuple<Subject, std::string, int>, std::size_t> places_;
  std::vector<Result> kept_;
};

// One name must mean one kernel. A module is built anew for each configuration, but source is not.
std::vector<std::string> different_kernels(const std::vector<StoredReport>& reports) {
  std::map<std::string, std::set<std::string>> hashes;
  for (const StoredReport& stored : reports)
    for (const SummaryRow& row : summarise(stored.report).rows) {
      if (row.judged() == 0 || row.subject.op == runtime_op) continue;
      Subject kernel = row.subject;
      if (const std::string source = source_of(stored.report, kernel); !source.empty())
        hashes["source for " + label_of(kernel)].insert(source);
      kernel.backend = label_of(configuration_of(kernel));
      kernel.dtype.clear();
      if (const Part* part = part_of(stored.report, *row.results[0]);
          part != nullptr && !part->module.empty())
        hashes["builds, source or libraries for " + label_of(kernel)].insert(part->module);
    }
  std::vector<std::string> faults;
  for (const auto& [what, own] : hashes)
    if (own.size() > 1) faults.push_back("the reports ran different " + what);
  // One fault of this kind usually touches every kernel of a module.
  if (faults.size() > 1)
    return {fmt::format("{}, and {} more like it", faults[0], faults.size() - 1)};
  return faults;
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
    std::vector<std::array<std::string, 3>> kernels;
    kernels.reserve(backend.kernels.size());
    for (const KernelInfo& kernel : backend.kernels)
      kernels.push_back({kernel.op, kernel.name, kernel.source});
    return std::tuple(configuration_of(backend), backend.device, backend.driver, backend.execution,
                      backend.unavailable, backend.libraries, kernels);
  });
  add_new(merged.compiled, report.compiled, [](const CompiledTarget& target) {
    return std::tuple(target.backend, target.architecture, target.compiler);
  });
  add_new(merged.waivers, report.waivers, [](const Waiver& waiver) {
    return std::tuple(waiver.scope, waiver.kinds, waiver.tier, waiver.reason, waiver.expires,
                      waiver.max_bound_used, waiver.max_ulp);
  });
  add_new(merged.plan, report.plan, [](const Requirement& requirement) {
    return std::tuple(requirement.scope, requirement.execution, requirement.tier);
  });
  for (const auto& [name, contract] : report.contracts)
    if (merged.contracts.try_emplace(name, contract).first->second.source != contract.source)
      add_new(merged.gaps, {"the reports have different contracts named " + name}, itself);
  std::ranges::move(report.coverage, std::back_inserter(merged.coverage));
  std::ranges::move(report.parts, std::back_inserter(merged.parts));
  if (merged.run.tier != report.run.tier) merged.run.tier = "mixed";
}

void require_results(Report& merged) {
  std::set<Configuration> empty;
  for (const Part& part : merged.parts)
    if (part.required && !has_run_a_case(merged, part.configuration))
      empty.insert(part.configuration);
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
  merged.gaps = different_kernels(reports);
  Results results;
  for (StoredReport& stored : reports) {
    gather_cases(stored, stored.report.run.seed == merged.run.seed, folder);
    absorb(merged, stored.report);
    results.add(stored.report.results);
  }
  std::erase(merged.notes, shard_note);
  merged.results = std::move(results).in_order();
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
