// Times kernels beside one another on the same inputs, and judges what the timed runs computed.
#include <fmt/format.h>

#include "conformance/cli/commands.hpp"
#include "conformance/cli/options.hpp"
#include "conformance/model/json.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/trial/jobs.hpp"
#include "conformance/trial/trial.hpp"

namespace lastbit {
namespace {

constexpr int most_runs = 10000;

struct Options {
  BackendOptions backends;
  SelectionOptions selection;
  std::string out;
  int runs = 20;
  int jobs = 0;
};

struct Timing {
  Subject subject;
  std::string case_id;
  Status status = Status::pass;
  std::string reason;
  double median_ms = 0;  // zero if it was not timed
  double least_ms = 0;
  double ratio = 0;  // to the fastest kernel that passed the same case; zero if there is none
};

// Enough work to fill a large GPU, and little enough for the references to judge in seconds.
std::vector<Selection> default_selections() {
  std::vector<Selection> selections;
  for (const Operation& operation : operations())
    for (const DType dtype : operation.timed_formats)
      selections.push_back({.ops = {std::string(operation.name)},
                            .dtypes = {dtype},
                            .shapes = operation.timed_shapes});
  return selections;
}

// The cases of plain random values.
std::vector<Recipe> recipes_of(const Selection& chosen) {
  std::vector<Selection> selections = {chosen};
  if (chosen.shapes.empty()) {
    for (const std::string& op : chosen.ops) operation_named(op);
    selections = default_selections();
    std::erase_if(selections,
                  [&](const Selection& usual) { return !passes_filter(chosen.ops, usual.ops[0]); });
    if (selections.empty()) reject("{} has no default sizes; give --shape", chosen.ops[0]);
  }
  std::vector<Recipe> recipes;
  for (Selection& selection : selections) {
    selection.tier = Tier::exhaustive;
    selection.params = chosen.params;
    if (!chosen.dtypes.empty()) selection.dtypes = chosen.dtypes;
    for (Recipe& recipe : select_recipes(selection))
      if (recipe.traits.ordinary && std::ranges::count(recipes, recipe.id, &Recipe::id) == 0)
        recipes.push_back(std::move(recipe));
  }
  return recipes;
}

Timing timing_of(const Result& result, std::vector<double> times) {
  Timing timing = {result.subject, result.case_id};
  timing.status = result.status;
  timing.reason = result.findings.empty() ? result.reason : result.findings[0].message;
  if (times.empty()) return timing;
  std::ranges::sort(times);
  timing.median_ms = times[times.size() / 2];
  timing.least_ms = times[0];
  return timing;
}

void set_ratios(std::span<Timing> timings) {
  double fastest = INFINITY;
  for (const Timing& timing : timings)
    if (timing.status == Status::pass && timing.median_ms > 0)
      fastest = std::min(fastest, timing.median_ms);
  for (Timing& timing : timings) timing.ratio = timing.median_ms / fastest;
}

std::vector<Timing> time_cases(const std::vector<Recipe>& recipes,
                               const std::vector<Candidate>& candidates, const Options& options) {
  std::map<const Backend*, std::unique_ptr<Session>> sessions;
  std::vector<Timing> timings;
  for (const Recipe& recipe : recipes) {
    std::optional<Trial> trial;
    std::vector<Attempt> attempts;
    for (const Candidate& candidate : candidates) {
      if (interrupted() || !candidate.offers(recipe.op, recipe.dtype)) continue;
      if (!trial) {
        Case problem = recipe.build(options.selection.seed);
        problem.layout = Layout::contiguous;
        trial.emplace(std::move(problem), Trial::Options{.suggest_contracts = false});
      }
      std::unique_ptr<Session>& session = sessions[&candidate.backend];
      if (!session) session = candidate.backend.connect();
      attempts.push_back({candidate, candidate.run(*session, {.kernel = candidate.position,
                                                              .problem = trial->problem(),
                                                              .timed_runs = options.runs})});
    }
    if (!trial) continue;
    const std::vector<Result> results = trial->judge(attempts);
    for (std::size_t i = 0; i < results.size(); ++i)
      timings.push_back(timing_of(results[i], attempts[i].execution.milliseconds));
    set_ratios(std::span(timings).last(results.size()));
  }
  return timings;
}

std::string table_of(const std::vector<Timing>& timings) {
  std::vector<Cells> lines = {
      {"case", "back end", "kernel", "median ms", "ratio to fastest", "result"}};
  std::map<std::string, int> skips;
  const auto figure = [](double value) { return value > 0 ? fmt::format("{:.3g}", value) : ""; };
  for (const Timing& timing : timings) {
    if (timing.status == Status::skip)
      ++skips[timing.subject.backend + ": " + timing.reason];
    else
      lines.push_back({timing.case_id, timing.subject.backend, timing.subject.kernel,
                       figure(timing.median_ms), figure(timing.ratio),
                       fmt::format("{}{}{}", name_of(timing.status),
                                   timing.reason.empty() ? "" : ": ", timing.reason)});
  }
  std::string text = lines.size() > 1 ? in_columns(lines) : "";
  for (const auto& [reason, count] : skips)
    text += fmt::format("skipped {}: {}\n", count, one_line(reason));
  return text;
}

std::string json_of(const std::vector<Timing>& timings, const std::vector<Backend>& backends,
                    const std::vector<std::string>& gaps, int runs) {
  Json root = {{"format", 1}, {"runs", runs}, {"gaps", gaps}, {"timings", Json::array()}};
  for (const Backend& backend : backends)
    root["backends"].push_back({{"name", backend.info.name},
                                {"device", backend.info.device},
                                {"driver", backend.info.driver},
                                {"toolkit", backend.info.toolkit}});
  const auto figure = [](double value) { return value > 0 ? Json(value) : Json(); };
  for (const Timing& timing : timings)
    root["timings"].push_back({{"case", timing.case_id},
                               {"backend", timing.subject.backend},
                               {"kernel", timing.subject.kernel},
                               {"execution", timing.subject.execution},
                               {"status", name_of(timing.status)},
                               {"reason", timing.reason},
                               {"median_ms", figure(timing.median_ms)},
                               {"least_ms", figure(timing.least_ms)},
                               {"ratio", figure(timing.ratio)}});
  return dump(root, 2) + "\n";
}

int run(const Options& options) {
  if (options.runs > most_runs) reject("--runs takes at most {}", most_runs);
  const std::vector<Recipe> recipes = recipes_of(options.selection.selection());
  const std::vector<Backend> backends = options.backends.load();
  if (const Path folder = Path(options.out).parent_path(); !folder.empty()) make_folder(folder);
  std::vector<std::string> gaps;
  std::vector<Candidate> candidates;
  Names kernels;
  for (const Backend& backend : backends) {
    const BackendInfo& info = backend.info;
    for (const KernelInfo& kernel : info.kernels) kernels.push_back(kernel.name);
    if (!info.unavailable.empty()) {
      if (options.backends.chosen() || info.broken)
        gaps.push_back(fmt::format("back end {} {}", info.name, describe_absence(info)));
    } else if (info.execution != "hardware") {
      gaps.push_back(fmt::format(
          "back end {} is not timed, since emulation says nothing of a GPU's speed", info.name));
    } else {
      for (Candidate& candidate : candidates_of(backend, options.backends.kernels, {}))
        candidates.push_back(std::move(candidate));
    }
  }
  for (const std::string& name : options.backends.kernels) position_of("kernel", name, kernels);

  catch_interrupts();
  const JobLimit limit(options.jobs);
  const std::vector<Timing> timings = time_cases(recipes, candidates, options);
  const auto any = [&](Status status) {
    return std::ranges::count(timings, status, &Timing::status) > 0;
  };
  if (interrupted()) gaps.emplace_back("the run was interrupted");
  if (std::ranges::none_of(timings, [](const Timing& timing) { return timing.median_ms > 0; }))
    gaps.emplace_back("nothing was timed");
  fmt::print("{}", table_of(timings));
  for (const std::string& gap : gaps) fmt::print("{}\n", one_line(gap));
  if (!options.out.empty()) write_text(options.out, json_of(timings, backends, gaps, options.runs));
  if (any(Status::fail)) return exit_status(Status::fail);
  return exit_status(gaps.empty() && !any(Status::incomplete) ? Status::pass : Status::incomplete);
}

}  // namespace

Command time_command() {
  return {"time", "Times kernels beside one another, by their device's events",
          [](Arguments& arguments) {
            const auto options = std::make_shared<Options>();
            SelectionOptions& selection = options->selection;
            options->backends.declare(arguments);
            arguments.add("--op", selection.ops, "OP", "An operation; `lastbit list` names them");
            arguments.add("--dtype", selection.dtypes, "T", "A format of the first input");
            arguments.add("--shape", selection.shapes, "SIZES|MODEL", "As for qualify");
            arguments.add("--param", selection.params, "KEY=VALUE", "Sets a parameter");
            arguments.add("--runs", options->runs, "Timed launches of each kernel (default: 20)");
            arguments.add("--out", options->out, "FILE.json", "Also write the timings there");
            declare_jobs(arguments, options->jobs);
            return [options] { return run(*options); };
          }};
}

}  // namespace lastbit
