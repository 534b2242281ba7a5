#pragma once

#include "conformance/report/report.hpp"

namespace lastbit {

// The results of one subject. It points into the report.
struct SummaryRow {
  Subject subject;
  std::string label;              // with the whole configuration, where the back end has several
  Status verdict = Status::pass;  // never uninformative: such a row is incomplete
  std::string reason;             // for a row that is skipped or incomplete
  std::map<Status, Index> cases;
  Statistics statistics;
  std::string error_map;
  const Result* worst = nullptr;  // by ULP
  std::vector<const Result*> results;
  std::vector<std::string> would_meet;  // shipped contracts that accept every one of its failures
  Index in_excess = 0;  // incomplete cases that were judged, and have an excess_error

  Index count(Status status) const { return cases.contains(status) ? cases.at(status) : 0; }
  Index judged() const {
    return count(Status::pass) + count(Status::fail) + count(Status::waived) +
           count(Status::uninformative) + in_excess;
  }
  // The failure or excess with the fewest inputs, or else the case with the most ULP. May be null.
  const Result* to_replay() const;
};

// Failures or excess errors of one kernel on one configuration that look alike, in any format.
struct Cause {
  Kind kind;
  std::vector<const Result*> results;
  const Result* example = nullptr;  // the one with the fewest inputs
};

struct Summary {
  Status verdict = Status::pass;  // pass, fail or incomplete
  std::vector<std::string> reasons;
  SummaryRow total;  // its subject and verdict mean nothing
  std::vector<SummaryRow> rows;
};

Summary summarise(const Report& report);

// Failures come first, then excess errors, then what is waived.
std::vector<Cause> causes_of(const Report& report);

// 0, 1 or 3.
int exit_status(Status verdict);

// "emulated fp8_gemm tiled e4m3"
std::string label_of(const Subject& subject);
// "cuda sm_90 12.4"
std::string label_of(const Configuration& configuration);
// "op beta, dtype f16 or bf16"
std::string label_of(const Scope& scope);
// "cannot run here: ..." where a device or a library is missing, or else "failed to start: ...".
std::string describe_absence(const BackendInfo& backend);
// "less accurate: emulated beta f32, 3 cases; ..."
std::string describe(const Change& change);
// "waivers.toml:3 (op beta) is stale: ..."
std::string describe(const Waiver& waiver);
// The hash of a Python kernel's source. Empty for others, whose module is hashed whole.
std::string source_of(const Report& report, const Subject& subject);
// Each distinct reason or note of a row, with the number of cases that have it.
std::map<std::string, Index> remarks_of(const SummaryRow& row);
// Each kind of finding in a row, with the number of cases that have it.
std::map<Kind, Index> kinds_of(const SummaryRow& row);

}  // namespace lastbit
