#pragma once

#include "conformance/contract/contract.hpp"
#include "conformance/io/files.hpp"
#include "conformance/model/backend_info.hpp"
#include "conformance/model/result.hpp"
#include "conformance/report/records.hpp"

namespace lastbit {

inline constexpr int report_format = 1;
inline constexpr std::uint64_t max_report_bytes = std::uint64_t{1} << 30;
inline constexpr std::uint64_t max_shards = 999999;
// The subfolders of a report for failing cases, and for shrunk ones.
inline constexpr std::array<std::string_view, 2> case_folders = {"failures", "reproducers"};

struct RunInfo {
  std::string command;
  std::string started;  // UTC, as in RFC 3339
  std::string version;
  std::string commit;
  std::string compiler;
  std::string tier;
  std::optional<std::uint64_t> seed;
  Shard shard;
};

struct ContractRecord {
  std::string source;
  bool verified = true;
};

struct CompiledKernel {
  std::string name;
  Index registers = 0;
  Index shared_bytes = 0;
  Index spill_bytes = 0;
};

// What the build compiled for one GPU architecture. It shows nothing about results.
struct CompiledTarget {
  std::string backend;
  std::string architecture;
  std::string compiler;
  std::vector<CompiledKernel> kernels;
};

// The facts of a run. summarise() draws the verdict from them.
struct Report {
  RunInfo run;
  std::vector<BackendInfo> backends;
  std::map<std::string, ContractRecord> contracts;
  std::vector<CompiledTarget> compiled;
  std::vector<Result> results;
  std::vector<std::string> gaps;  // what should have run and did not, beyond single results
  std::vector<std::string> notes;
  std::vector<Part> parts;  // empty for results that were computed elsewhere

  // What the release decision adds. A merge works all of it out anew.
  std::vector<std::string> missing;  // shards and configurations that should be here
  std::vector<Waiver> waivers;
  std::vector<Requirement> plan;
  std::optional<Comparison> baseline;

  // Empty for results that were computed elsewhere, or by a release that did not record it.
  std::vector<DesignCoverage> coverage;

  void record(const Contract& contract) {
    contracts[contract.name] = {contract.source, contract.verified()};
  }
  // Whether a GPU of that target has run any case.
  bool has_run(const CompiledTarget& target) const;
  // The architectures of the other targets.
  std::vector<std::string> compiled_only() const;
};

// This build's version and commit.
std::string harness_name();

// Stamped with the time and this build.
Report new_report(const std::string& command);

// The text of report.json, and back. Reading throws InputError.
std::string to_json(const Report& report);
Report report_from_json(std::string_view text);
// Of a report.json, or of the folder that holds one. Every InputError names the file.
Report read_report(const Path& path);
// Without a line break, and without what summarise() derives.
std::string to_json_line(const Report& report);
std::string to_json_line(const std::vector<Result>& results);
std::vector<Result> results_from_json(std::string_view text);
std::string to_json(const Comparison& comparison);

// The targets that this build compiled for these back ends.
std::vector<CompiledTarget> compiled_targets(const Path& installation,
                                             const std::vector<BackendInfo>& backends);

std::string to_html(const Report& report);
std::string to_junit(const Report& report);
std::string to_markdown(const Report& report);
std::string to_csv(const Report& report);
// The table of verdicts, the first failures, and the verdict, for a terminal.
std::string to_text(const Report& report);
std::string to_text(const Comparison& comparison);

void link_or_copy(const Path& from, const Path& to);

// Writes the report in every form, and removes the case files of the report that it replaces. Those
// that this one names are taken from `cases_from`, if it is given. An earlier report is replaced
// only once all of the new one is on the disk. Throws InputError rather than replace a file that is
// not lastbit's.
void write_report(const Path& folder, const Report& report, const Path& cases_from = {});

}  // namespace lastbit
