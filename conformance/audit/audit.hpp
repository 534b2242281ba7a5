#pragma once

#include "conformance/run/qualify.hpp"

namespace lastbit {

inline constexpr std::array<std::string_view, 3> flat_tolerance_names = {"9e-2", "0.05", "torch"};

// What happened to one kernel of the catalogue.
struct AuditEntry {
  KernelInfo kernel;
  bool faulty = false;
  Index cases = 0;
  Index failed_cases = 0;
  std::map<Kind, Index> caught_by;
  double bound_used = 0;
  // The first failure, or the reason why one of its rows is incomplete.
  std::string evidence;
  // Whether each flat tolerance rejects it on the ordinary random cases.
  std::array<bool, flat_tolerance_names.size()> rejected_flat = {};
  std::string limits;        // the production limits that it ran under, if any
  bool unreachable = false;  // no case within them can show its fault, so it did not run
  double over_expected = 0;

  bool judged_rightly() const {
    return faulty ? failed_cases > 0 || unreachable : cases > 0 && evidence.empty();
  }
};

struct Audit {
  Selection selection;
  std::uint64_t first_seed = 1;
  int seeds = 1;
  bool sound_only = false;
  std::vector<std::string> kernels;  // all if empty
  int jobs = 0;
  std::function<void(std::size_t, std::size_t)> on_progress;
  bool limited = false;  // also run under each set of production limits
};

// Judges the catalogue's kernels, whose names start with "faulty/" or "sound/". A faulty kernel
// counts as caught only if every seed catches it.
std::vector<AuditEntry> audit(const Backend& catalogue, const Audit& plan);

std::string to_text(const std::vector<AuditEntry>& entries);

struct Tolerance {
  double relative;
  double absolute;
};

// |y - t| <= atol + rtol * |t| everywhere, as torch.testing.assert_close has it with equal_nan.
bool within_tolerance(Tolerance tolerance, const Tensor& y, const Tensor& truth);
// The same, for one of `flat_tolerance_names`.
bool within_flat_tolerance(std::size_t tolerance, const Tensor& y, const Tensor& truth);

}  // namespace lastbit
