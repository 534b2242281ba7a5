// The commands that work on reports, compare and merge, and the options of a release decision.
#include <cstdlib>

#include "conformance/cli/commands.hpp"
#include "conformance/cli/release_options.hpp"
#include "conformance/io/toml_table.hpp"
#include "conformance/release/compare.hpp"
#include "conformance/release/merge.hpp"
#include "conformance/release/policy.hpp"
#include "conformance/release/replay.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;

struct Options {
  std::vector<std::string> folders;
  std::string out;
  ReleaseOptions release;
  std::string old_report;
  std::string new_report;
  bool json = false;
  bool strict = false;
};

// Case files are gathered apart from those of an earlier report, which may be one of the inputs.
struct Scratch {
  std::string folder;

  explicit Scratch(const Path& out) : folder(out / ".lastbit-merge-XXXXXX") {
    if (mkdtemp(folder.data()) == nullptr)
      reject("{}: cannot write: {}", out.string(), std::generic_category().message(errno));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code absent;
    fs::remove_all(folder, absent);
  }
};

int merge_reports(Options& options) {
  options.release.load();
  std::vector<StoredReport> reports;
  std::vector<std::string> absent;
  for (const std::string& folder : options.folders) {
    if (std::optional<StoredReport> stored = read_run(folder))
      reports.push_back(std::move(*stored));
    else
      absent.push_back(folder + " holds no report: its runner died or never started");
  }
  if (reports.empty()) reject("{}: holds no report.json", options.folders[0]);
  make_folder(options.out);
  const Scratch scratch(options.out);
  Report report = merge(std::move(reports), scratch.folder);
  report.gaps.insert(report.gaps.end(), absent.begin(), absent.end());
  options.release.apply_to(report);
  point_replays(report, options.out);
  write_report(options.out, report, scratch.folder);
  fmt::print("{}report: {}\n", to_text(report), (Path(options.out) / "report.html").string());
  return exit_status(summarise(report).verdict);
}

int compare_reports(const Options& options) {
  const Report before = read_report(options.old_report);
  const Report after = read_report(options.new_report);
  Comparison comparison = compare(before, after);
  const bool is_empty = summarise(after).total.judged() == 0;
  if (is_empty) comparison.notes.emplace_back("the new report has no judged case");
  fmt::print("{}", options.json ? to_json(comparison) : to_text(comparison));
  const bool drifted =
      std::ranges::count(comparison.changes, Trend::less_accurate, &Change::trend) > 0;
  const Status verdict = options.strict && drifted ? Status::fail : verdict_of(comparison);
  const bool shows_nothing = is_empty || (options.strict && before.run.seed != after.run.seed);
  return exit_status(verdict == Status::pass && shows_nothing ? Status::incomplete : verdict);
}

}  // namespace

void ReleaseOptions::declare(Arguments& arguments) {
  arguments.add("--waivers", waivers_file_, "FILE",
                "Known failures, each with a reason and an expiry date");
  arguments.add("--plan", plan_file_, "FILE", "The configurations that a release needs");
  arguments.add("--baseline", baseline_file_, "REPORT.json",
                "Show what has changed since this report");
}

void ReleaseOptions::load() {
  if (!waivers_file_.empty())
    waivers_ = parse_waivers(read_text(waivers_file_, TomlTable::max_bytes), waivers_file_);
  if (!plan_file_.empty())
    plan_ = parse_plan(read_text(plan_file_, TomlTable::max_bytes), plan_file_);
  if (!baseline_file_.empty()) baseline_ = read_report(baseline_file_);
}

void ReleaseOptions::apply_to(Report& report) const {
  if (!waivers_file_.empty()) report.waivers = waivers_;
  if (!plan_file_.empty()) report.plan = plan_;
  apply_waivers(report, today());
  if (report.run.shard.count == 1) check_plan(report);
  if (baseline_) report.baseline = compare(*baseline_, report);
}

Command merge_command() {
  return {"merge", "Joins the reports of shards or machines into one", [](Arguments& arguments) {
            const auto options = std::make_shared<Options>();
            arguments.add("DIR", options->folders, "DIR", "The --out folder of each run");
            arguments.add("--out", options->out, "DIR", "Where the joined report goes", true);
            options->release.declare(arguments);
            return [options] { return merge_reports(*options); };
          }};
}

Command compare_command() {
  return {"compare", "Shows what got worse or better between two reports",
          [](Arguments& arguments) {
            const auto options = std::make_shared<Options>();
            arguments.add("OLD", options->old_report, "REPORT.json", "The earlier report");
            arguments.add("NEW", options->new_report, "REPORT.json", "The later one");
            arguments.flag("--json", options->json, "Print the changes as JSON");
            arguments.flag("--strict", options->strict,
                           "Exit with 1 if accuracy got worse, inside the bound or under a waiver");
            return [options] { return compare_reports(*options); };
          }};
}

}  // namespace lastbit
