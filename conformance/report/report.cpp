#include "conformance/report/report.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "conformance/io/embedded.hpp"

namespace lastbit {

namespace fs = std::filesystem;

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

}  // namespace lastbit
