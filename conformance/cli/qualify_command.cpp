#include <charconv>

#include "conformance/cli/commands.hpp"
#include "conformance/cli/log.hpp"
#include "conformance/cli/options.hpp"
#include "conformance/cli/release_options.hpp"
#include "conformance/io/installation.hpp"
#include "conformance/release/replay.hpp"
#include "conformance/release/workplace.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/run/qualify.hpp"
#include "conformance/trial/jobs.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;

struct Options {
  BackendOptions backends;
  SelectionOptions selection;
  ReleaseOptions release;
  std::string contract;
  std::string shrink = "causes";
  std::string log_level;
  std::string scheduler;
  bool resume = false;
  bool quick = false;
  std::string shard = "1/1";
  std::string out = "lastbit-report";
  std::optional<double> timeout;
  int jobs = 0;
};

Shard shard_from(const std::string& text) {
  const auto number = [](std::string_view digits) {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    return error == std::errc() && end == digits.end() && value < 1'000'000 ? value : 0;
  };
  const std::size_t slash = text.find('/');
  const std::uint64_t index = number(text.substr(0, slash));
  const std::uint64_t count = slash == std::string::npos ? 0 : number(text.substr(slash + 1));
  if (index < 1 || index > count) reject("--shard takes I/N with 1 <= I <= N, not '{}'", text);
  return {index, count};
}

// So that the results of two builds of one module are never taken for one run.
std::map<std::string, std::string> module_hashes(const BackendOptions& options,
                                                 const std::vector<Backend>& backends) {
  std::map<std::string, std::string> hashes;
  // Plug-ins come last.
  const std::size_t shipped = backends.size() - options.plugins.size();
  for (std::size_t i = 0; i < backends.size(); ++i) {
    const BackendInfo& info = backends[i].info;
    const Path file =
        i < shipped ? installation_folder() / "backends" / fmt::format("lastbit-{}.so", info.name)
                    : Path(options.plugins[i - shipped]);
    // A back end that is written in Python has no such file.
    if (!info.unavailable.empty() || !fs::exists(file)) continue;
    hashes[info.name] =
        fmt::format("{:016x}", stable_hash(read_text(file, std::uint64_t{1} << 33)));
  }
  return hashes;
}

// An emulator is thousands of times slower than a GPU, and the largest cases would take minutes.
void limit_emulators(std::vector<Backend>& backends) {
  for (Backend& backend : backends)
    for (KernelInfo& kernel : backend.info.kernels)
      if (backend.info.execution == "emulated")
        kernel.limits += fmt::format(" {}", operation_named(kernel.op).quick_limits);
}

int publish(Report& report, const Workplace& workplace, Log& log) {
  const Path place = workplace.place_for(report);
  point_replays(report, place);
  bool written = true;
  bool over = false;
  try {
    over = workplace.publish(report, place);
  } catch (const InputError& error) {
    written = false;
    point_replays(report, workplace.folder());
    report.gaps.push_back(fmt::format("the report is not written: {}", error.what()));
  }
  if (place == workplace.folder())
    log.write(LogLevel::warning, "this run fell short, so the earlier report is left as it was");
  if (!over && !report.results.empty())
    log.write(LogLevel::warning,
              "the results so far are kept; add --resume to the same command to complete the run");
  fmt::print("{}", to_text(report));
  if (written) fmt::print("report: {}\n", (place / "report.html").string());
  return exit_status(summarise(report).verdict);
}

int run(Options& options) {
  // The Python package takes the option before it gets here.
  if (!options.scheduler.empty())
    reject("--scheduler needs the lastbit command of the Python package, with its dask extra");
  Log log(options.log_level);
  options.release.load();
  const Workplace workplace(options.out);
  Qualification plan = {
      .backends_required = options.backends.chosen(),
      .selection = options.selection.selection(),
      .kernels = options.backends.kernels,
      .contract_argument = options.contract,
      .trial = {.seed = options.selection.seed, .timeout_seconds = options.timeout},
      .shard = shard_from(options.shard),
      .jobs = options.jobs,
      .folder = workplace.folder(),
      .on_progress = [&](std::size_t done, std::size_t total) { log.progress(done, total); },
      .on_result =
          [&](const Result& result) {
            log.write(LogLevel::debug, fmt::format("{}, {}: {}", label_of(result.subject),
                                                   result.case_id, name_of(result.status)));
          },
      .shrinking = enum_named<Shrinking>("--shrink", options.shrink, shrinking_names),
      .journal = true,
      .resume = options.resume};
  if (!options.contract.empty()) plan.contract = load_contract(options.contract);
  plan.backends = options.backends.load();
  plan.module_hashes = module_hashes(options.backends, plan.backends);
  const Selection& chosen = plan.selection;
  if (options.quick || (!options.backends.chosen() && chosen.tier == Tier::smoke &&
                        chosen.shapes.empty() && chosen.sizes.empty()))
    limit_emulators(plan.backends);
  if (workplace.has_journal())
    log.write(options.resume ? LogLevel::info : LogLevel::warning,
              fmt::format(
                  "{} holds an unfinished run; {}", options.out,
                  options.resume ? "resuming it" : "starting again, since --resume is not given"));
  catch_interrupts();
  Report report = qualify(plan);
  log.erase_bar();
  report.compiled = compiled_targets(installation_folder(), report.backends);
  options.release.apply_to(report);
  return publish(report, workplace, log);
}

}  // namespace

Command qualify_command() {
  return {"qualify", "Runs kernels on generated cases, judges them and writes a report",
          [](Arguments& arguments) {
            const auto options = std::make_shared<Options>();
            options->backends.declare(arguments);
            options->selection.declare(arguments, false);
            arguments.add("--contract", options->contract, "NAME|FILE",
                          "In place of the contract that each kernel declares");
            arguments.add("--shard", options->shard, "I/N",
                          "Run only the I-th of N parts, counted from 1");
            arguments.add("--timeout", options->timeout,
                          "For one launch (default: 20, and more for large cases)");
            arguments.add("--out", options->out, "DIR",
                          "Where the report goes (default: lastbit-report)");
            options->release.declare(arguments);
            arguments.flag("--quick", options->quick,
                           "Keep an emulator to smaller sizes (the default if no back end, tier or "
                           "size is given)");
            arguments.flag("--resume", options->resume,
                           "Complete a run in --out that was cut short");
            arguments.add("--shrink", options->shrink, "WHICH",
                          "Failures to shrink: none, causes (one of each; the default) or all");
            arguments.add("--scheduler", options->scheduler, "ADDRESS",
                          "Spread the run over a Dask cluster (Python package only)");
            Log::declare(arguments, options->log_level);
            declare_jobs(arguments, options->jobs);
            return [options] { return run(*options); };
          }};
}

}  // namespace lastbit
