#pragma once

#include "conformance/report/summary.hpp"

// Which designs each kernel was tested with, and what that means for the verdict.

namespace lastbit {

// Sorts the designs of each entry of the report's coverage by what the results show. Entries for
// one kernel and format are joined.
void settle_coverage(Report& report);

// Null if the report has none for that kernel and format.
const DesignCoverage* coverage_of(const Report& report, const Subject& subject);

// Why the row's coverage is too thin for a pass, or nothing.
std::string coverage_gap(const DesignCoverage& coverage, const SummaryRow& row);

// Whether any configuration, or the one given, has a result that is no skip. The checks of its
// runtime count only where no kernel was asked to run.
bool has_run_a_case(const Report& report, const std::optional<Configuration>& configuration);

// A sentence for each operation, format and kernel that was asked for by name, and that no kernel
// ran.
std::vector<std::string> requests_not_run(const Report& report);

// "D=64,128 without=bias; found by asking: Sk=..8192; no window". Empty if there are none.
std::string describe_limits(const DesignCoverage& coverage);

// The formats of one kernel that have the same coverage.
struct CoverageGroup {
  std::string label;  // "emulated attention tiled f16 bf16"
  const DesignCoverage& coverage;
};
std::vector<CoverageGroup> coverage_groups(const Report& report, const Summary& summary);

// The counts, and then a line each for what was not tested and not looked for.
std::vector<std::string> describe(const DesignCoverage& coverage);

}  // namespace lastbit
