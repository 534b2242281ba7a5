#include "conformance/report/report.hpp"

#include <fmt/chrono.h>

#include <set>

#include "conformance/io/case_file.hpp"
#include "conformance/io/embedded.hpp"
#include "conformance/operation/operation.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;

std::set<Path> case_files_of(const Report& report) {
  std::set<Path> files;
  for (const Result& result : report.results) {
    if (!result.case_file.empty()) files.insert(result.case_file);
    if (result.reproducer) files.insert(result.reproducer->case_file);
  }
  return files;
}

// Only files named as qualify names them, so that a user's own are left.
void remove_stale_cases(const Path& folder, const std::set<Path>& current) {
  std::error_code absent;
  for (const std::string_view subfolder : case_folders)
    for (const auto& entry : fs::directory_iterator(folder / subfolder, absent)) {
      const Path name = entry.path().filename();
      if (name.extension() != case_extension || current.contains(subfolder / name)) continue;
      for (const Operation& operation : operations())
        for (const DType dtype : operation.formats)
          if (name.string().starts_with(fmt::format("{}-{}-", operation.name, name_of(dtype))))
            fs::remove(entry.path(), absent);
    }
}

// Files that wait beside their final places until all of them are written.
class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code absent;
    for (const Path& target : targets_) fs::remove(waiting(target), absent);
  }

  Path add(const Path& target) {
    make_folder(target.parent_path());
    std::error_code absent;
    if (fs::is_directory(target, absent)) reject("{}: is a folder, not a file", target.string());
    fs::remove(waiting(target), absent);
    return waiting(targets_.emplace_back(target));
  }

  void commit() const {
    for (const Path& target : targets_) {
      std::error_code error;
      fs::rename(waiting(target), target, error);
      if (error) reject("{}: cannot write: {}", target.string(), error.message());
    }
  }

 private:
  static Path waiting(const Path& target) {
    return target.parent_path() / ("." + target.filename().string() + ".new");
  }

  std::vector<Path> targets_;
};

}  // namespace

bool Report::has_run(const CompiledTarget& target) const {
  return std::ranges::any_of(results, [&](const Result& result) {
    const Subject& subject = result.subject;
    // sm_90a is the code for sm_90 that runs on no later chip.
    return subject.backend == target.backend && subject.execution == "hardware" &&
           result.status != Status::skip &&
           (subject.architecture == target.architecture ||
            (target.architecture.starts_with("sm_") &&
             subject.architecture + "a" == target.architecture));
  });
}

std::vector<std::string> Report::compiled_only() const {
  std::vector<std::string> architectures;
  for (const CompiledTarget& target : compiled)
    if (!has_run(target)) architectures.push_back(target.architecture);
  return architectures;
}

std::string harness_name() { return fmt::format("{} ({})", built_version(), built_commit()); }

Report new_report(const std::string& command) {
#ifdef __clang__
  const std::string compiler = __VERSION__;
#else
  const std::string compiler = "GCC " __VERSION__;
#endif
  return {.run = {command, fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))),
                  std::string(built_version()), std::string(built_commit()), compiler}};
}

Report read_report(const Path& path) {
  std::error_code absent;
  const Path file = fs::is_directory(path, absent) ? path / "report.json" : path;
  const std::string text = read_text(file, max_report_bytes);
  return naming(file.string(), [&] { return report_from_json(text); });
}

void link_or_copy(const Path& from, const Path& to) {
  std::error_code error;
  fs::create_hard_link(from, to, error);
  if (error) fs::copy_file(from, to, error);
  if (error) reject("cannot copy {} to {}: {}", from.string(), to.string(), error.message());
}

void write_report(const Path& folder, const Report& report, const Path& cases_from) {
  const std::set<Path> cases = case_files_of(report);
  Staging staging;
  if (!cases_from.empty())
    for (const Path& file : cases) link_or_copy(cases_from / file, staging.add(folder / file));
  write_text(staging.add(folder / "report.html"), to_html(report));
  write_text(staging.add(folder / "junit.xml"), to_junit(report));
  write_text(staging.add(folder / "summary.md"), to_markdown(report));
  write_text(staging.add(folder / "results.csv"), to_csv(report));
  write_text(staging.add(folder / "report.json"), to_json(report));
  staging.commit();
  remove_stale_cases(folder, cases);
}

}  // namespace lastbit
