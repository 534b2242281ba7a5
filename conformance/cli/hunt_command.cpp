#include <fmt/format.h>

#include "conformance/cli/commands.hpp"
#include "conformance/cli/options.hpp"
#include "conformance/cli/pace.hpp"
#include "conformance/hunt/hunt.hpp"
#include "conformance/io/ownership.hpp"
#include "conformance/judge/explain.hpp"
#include "conformance/model/excess.hpp"
#include "conformance/model/json.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/trial/closing.hpp"
#include "conformance/trial/jobs.hpp"

namespace lastbit {
namespace {

constexpr double default_seconds = 10;
constexpr std::string_view default_file = "worst.safetensors";

struct Options {
  BackendOptions backends;
  SelectionOptions selection;
  std::string contract;
  std::string strategy = "guided";
  std::string out{default_file};
  std::optional<double> seconds;
  std::optional<double> timeout;
  int tries = 0;
  bool json = false;
  int jobs = 0;
};

// The search passes over a launch that gave no answer, but the verdict must not.
class WatchedSession : public Session {
 public:
  explicit WatchedSession(Session& session) : session_(session) {}

  Execution run(const Launch& launch) override {
    Execution execution = session_.run(launch);
    if (const Result ending = result_of(execution); ending.status == Status::incomplete)
      gap_ = ending.reason;
    return execution;
  }
  const std::string& gap() const { return gap_; }

 private:
  Session& session_;
  std::string gap_;
};

std::function<double(Index)> budget_of(const Options& options) {
  return [&options, start = steady_seconds()](Index tries) {
    if (interrupted()) return 1.0;
    if (options.tries > 0) return static_cast<double>(tries) / options.tries;
    return (steady_seconds() - start) / options.seconds.value_or(default_seconds);
  };
}

std::string replay_of(const Options& options, const Candidate& candidate) {
  return fmt::format("lastbit-repro-{} {} {} --kernel {}{}", candidate.kernel().op,
                     shell_word(options.out), candidate.backend.replay_arguments,
                     shell_word(candidate.kernel().name),
                     options.contract.empty() ? "" : " --contract " + shell_word(options.contract));
}

void print(const Options& options, const Candidate& candidate, const Quarry& quarry) {
  const Result& result = quarry.result;
  const Subject& subject = result.subject;
  if (options.json) {
    const Json found = {
        {"format", 1},
        {"verdict", result.failed()                                   ? "fail"
                    : result.status == Status::pass && !interrupted() ? "pass"
                                                                      : "incomplete"},
        {"kernel", label_of(subject)},
        {"contract", subject.contract},
        {"execution", subject.execution},
        {"kind", is_flagged(result) ? Json(name_of(result.leading_finding().kind)) : Json()},
        {"max_ulp", result.statistics.max_ulp},
        {"bound_used", result.statistics.bound_used},
        {"tries", quarry.tries},
        {"elements", quarry.elements},
        {"case_file", options.out},
        {"replay", replay_of(options, candidate)}};
    fmt::print("{}\n", dump(found, 2));
    return;
  }
  fmt::print("{}: {} ({}, contract {})\n", label_of(subject), name_of(result.status),
             subject.execution, subject.contract);
  fmt::print("the worst of {} tries and {} elements uses {:.3g} of its bound\n{}rerun: {}\n",
             quarry.tries, quarry.elements, result.statistics.bound_used,
             printable(explain(quarry.problem, result)), one_line(replay_of(options, candidate)));
}

int incomplete(std::string_view reason) {
  fmt::print(stderr, "lastbit: {}\n", one_line(reason));
  return exit_status(Status::incomplete);
}

int run(const Options& options) {
  const Selection selection = options.selection.selection();
  if (selection.ops.size() != 1 || selection.dtypes.size() != 1)
    reject("hunt takes one --op and one --dtype");
  if (options.tries > 0 && options.seconds) reject("give --budget or --tries, not both");
  Hunt plan = {select_recipes(selection),
               enum_named<Strategy>("--strategy", options.strategy, strategy_names),
               {.seed = options.selection.seed, .timeout_seconds = options.timeout}};
  const auto contract =
      options.contract.empty() ? std::nullopt : std::optional(load_contract(options.contract));
  const std::vector<Backend> backends = options.backends.load();
  std::vector<Candidate> candidates;
  Names labels;
  Names kernels;
  for (const Backend& backend : backends) {
    const BackendInfo& info = backend.info;
    if (!info.unavailable.empty() && (options.backends.chosen() || info.broken))
      return incomplete(fmt::format("back end {} {}", info.name, describe_absence(info)));
    for (const KernelInfo& kernel : info.kernels) kernels.push_back(kernel.name);
    for (Candidate& candidate : candidates_of(backend, options.backends.kernels, contract))
      if (candidate.offers(selection.ops[0], selection.dtypes[0])) {
        labels.push_back(backend.info.kernels[candidate.position].name);
        candidates.push_back(std::move(candidate));
      }
  }
  for (const std::string& name : options.backends.kernels) position_of("kernel", name, kernels);
  if (candidates.empty()) return incomplete("no chosen kernel offers that operation and format");
  if (candidates.size() > 1)
    reject("hunt takes one kernel; choose with --kernel among {}", fmt::join(labels, ", "));
  // Find out now, not after the search, if the case cannot be written.
  if (std::error_code absent; std::filesystem::is_directory(options.out, absent))
    reject("{}: is a folder, and --out names a file", options.out);
  if (options.out == default_file) require_ours(options.out, is_own_case);
  if (const Path folder = Path(options.out).parent_path(); !folder.empty()) make_folder(folder);

  catch_interrupts();
  const JobLimit limit(options.jobs);
  plan.spent = budget_of(options);
  const std::unique_ptr<Session> session = candidates[0].backend.connect();
  WatchedSession watched(*session);
  std::optional<Quarry> quarry = hunt(plan, candidates[0], watched);
  if (!quarry)
    return incomplete(watched.gap().empty() ? "the kernel ran none of the cases" : watched.gap());
  if (const auto failure = failure_to_close(candidates[0].backend, *session, options.timeout))
    quarry->result.add(failure->leading_finding());
  if (!watched.gap().empty() && quarry->result.status == Status::pass) {
    quarry->result.status = Status::incomplete;
    quarry->result.reason = watched.gap();
  }
  write_case(options.out, quarry->problem);
  print(options, candidates[0], *quarry);
  if (quarry->result.failed()) return exit_status(Status::fail);
  if (interrupted()) return incomplete("the hunt was interrupted");
  return quarry->result.status == Status::pass ? 0 : incomplete(quarry->result.reason);
}

}  // namespace

Command hunt_command() {
  return {"hunt", "Searches for a kernel's worst input, within a budget", [](Arguments& arguments) {
            const auto options = std::make_shared<Options>();
            options->backends.declare(arguments);
            options->selection.declare(arguments, true);
            arguments.add("--contract", options->contract, "NAME|FILE",
                          "In place of the contract that the kernel declares");
            arguments.add("--budget", options->seconds, "How long to search (default: 10)");
            arguments.add("--tries", options->tries,
                          "A budget in launches instead, which makes the hunt repeatable");
            arguments.add("--strategy", options->strategy, "HOW",
                          "guided (the default), or random: fresh cases alone");
            arguments.add("--timeout", options->timeout, "For one launch");
            arguments.add("--out", options->out, "FILE",
                          "Gets the worst case (default: worst.safetensors)");
            arguments.flag("--json", options->json, "Print the outcome as JSON");
            declare_jobs(arguments, options->jobs);
            return [options] { return run(*options); };
          }};
}

}  // namespace lastbit
