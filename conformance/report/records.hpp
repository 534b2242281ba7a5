#pragma once

#include "conformance/model/result.hpp"

// What a report keeps so that it can be merged, and of the decision on a release.

namespace lastbit {

struct Shard {
  std::uint64_t index = 1;  // counted from 1
  std::uint64_t count = 1;

  // The product stirs the hash, whose high bits barely feel an id's last letters.
  bool holds(std::uint64_t hash) const {
    return ((hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> 32) % count == index - 1;
  }
  bool operator==(const Shard&) const = default;
};

// A column of the report's matrix.
struct Configuration {
  std::string backend;
  std::string architecture;
  std::string toolkit;

  auto operator<=>(const Configuration&) const = default;
};

// Of a Subject or a BackendInfo.
template <class Record>
Configuration configuration_of(const Record& record) {
  if constexpr (requires { record.backend; })
    return {record.backend, record.architecture, record.toolkit};
  else
    return {record.name, record.architecture, record.toolkit};
}

// What was asked of a run. The shards of one run agree on all of it.
struct Request {
  std::string tier;
  std::uint64_t seed = 1;
  std::vector<std::string> ops;  // each of these lists is empty if it leaves nothing out
  std::vector<std::string> dtypes;
  std::vector<std::string> kernels;
  std::string params;               // as JSON
  std::string contract;             // a hash of the one that replaces the kernels' own
  std::string harness;              // lastbit's version and commit
  std::vector<std::string> shapes;  // at which the designs are built
  std::string limits;               // --size, --without and --with, as shell words

  auto operator<=>(const Request&) const = default;
};

// One back end's share of one `lastbit qualify`.
struct Part {
  Configuration configuration;
  Request request;
  Shard shard;
  std::string module;  // a hash of the back end's file, if it has one
  std::string replay_arguments;
  bool required = false;
  bool finished = false;
  bool ops_implied = false;  // the request's are the back end's own, which nobody asked for by name
  std::string declarations;  // a hash of the limits that its kernels declare, if any does
};

// Which designs one kernel was tested with in one format. Each design is in one of the first three
// lists.
struct DesignCoverage {
  Subject subject;
  std::vector<std::string> tested;
  std::vector<std::string> not_applicable;
  std::vector<std::string> untested;
  // Of those that do not apply: the ones that the run's selection left out, and the ones that the
  // kernel's limits on size rule out.
  std::vector<std::string> left_out;
  std::vector<std::string> ruled_out;
  std::vector<std::string> not_looked_for;  // the faults that the designs not tested are for
  std::string declared_limits;
  std::vector<std::string> found_limits;  // by asking
  bool one_case = false;                  // the run was of one chosen case
};

// Lists of shell patterns. An empty list matches everything.
struct Scope {
  std::vector<std::string> backends;
  std::vector<std::string> architectures;
  std::vector<std::string> toolkits;
  std::vector<std::string> ops;
  std::vector<std::string> kernels;
  std::vector<std::string> dtypes;
  std::vector<std::string> cases;

  bool operator==(const Scope&) const = default;
};

// As waivers and plans spell them.
inline constexpr std::array<std::pair<std::string_view, std::vector<std::string> Scope::*>, 7>
    scope_keys = {{{"backend", &Scope::backends},
                   {"architecture", &Scope::architectures},
                   {"toolkit", &Scope::toolkits},
                   {"op", &Scope::ops},
                   {"kernel", &Scope::kernels},
                   {"dtype", &Scope::dtypes},
                   {"case", &Scope::cases}}};

// Whether one of the shell patterns matches, in any letter case. An empty list matches everything.
bool matches(const std::vector<std::string>& patterns, const std::string& name);
bool matches(const Scope& scope, const Configuration& configuration);
bool matches(const Scope& scope, const Result& result);

enum class WaiverState : std::uint8_t {
  untested,  // covers no failure here, but not all of its scope ran
  applied,
  stale,  // its whole scope ran and passed
  expired
};
inline constexpr std::array<std::string_view, 4> waiver_state_names = {"untested", "applied",
                                                                       "stale", "expired"};

struct Waiver {
  std::string origin;  // file and line
  Scope scope;
  std::vector<Kind> kinds;     // all if empty
  std::string tier = "smoke";  // the lowest that shows the failure
  std::string reason;
  std::string expires;  // YYYY-MM-DD, its last day in UTC
  WaiverState state = WaiverState::untested;
  Index cases = 0;  // that it waives
  // A case whose error is above either of these is not waived.
  std::optional<double> max_bound_used;
  std::optional<double> max_ulp;
};

// One configuration of a release plan.
struct Requirement {
  std::string origin;
  Scope scope;
  std::string execution = "hardware";  // the least that will do
  std::string tier = "smoke";
  std::string shortfall;  // empty if it is met
};

enum class Trend : std::uint8_t {
  // clang-format off
  new_failure, lost_coverage, less_accurate, newly_waived, fixed, more_accurate, new_coverage,
  new_excess_error
  // clang-format on
};
inline constexpr std::array<std::string_view, 8> trend_names = {
    "new_failure", "lost_coverage", "less_accurate", "newly_waived",
    "fixed",       "more_accurate", "new_coverage",  "new_excess_error"};

// The cases of one subject that changed in one way.
struct Change {
  Trend trend;
  Subject subject;
  std::vector<std::string> cases;
  std::string detail;  // of the case that shows it best
};

struct Comparison {
  std::string old_started;
  std::vector<Change> changes;  // the worst first
  std::vector<std::string> notes;
};

}  // namespace lastbit
