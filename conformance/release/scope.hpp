#pragma once

#include "conformance/generate/suite.hpp"
#include "conformance/io/toml_table.hpp"
#include "conformance/report/report.hpp"

namespace lastbit {

// Reads the keys of a scope, and `tier`. Ops and formats are checked, and given our spelling.
void read_scope(TomlTable& table, Scope& scope, std::string& tier);

// Answers which generated cases of a scope have no result in a report, which must outlive it.
class Coverage {
 public:
  explicit Coverage(const Report& report);

  // The ids of the cases up to `tier` that a kernel of this back end offers, and that did not run.
  // A scope that has no case so low is taken at the lowest tier where it has one.
  std::vector<std::string> not_run(const Scope& scope, const std::string& tier,
                                   const BackendInfo& backend) const;

 private:
  const Report& report_;
};

}  // namespace lastbit
