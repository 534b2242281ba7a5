#pragma once

#include "conformance/audit/audit.hpp"

namespace lastbit {

// A sound kernel's result on normal data at a real size, spoilt in one way and given to `check`.
struct CheckedResult {
  std::string setting;
  std::string fault;  // empty for the sound result
  Result result;
  bool rejected_flat = false;  // by a tolerance of 1e-2
  // By that tolerance once it has been doubled until the sound result passes, as its users would.
  bool rejected_widened = false;
  // data/audit.toml lists it, and 1e-2 does not tell it from the sound result.
  bool may_pass = false;

  bool is_caught() const { return result.status != Status::pass; }
  bool judged_rightly() const { return fault.empty() ? !is_caught() : is_caught() || may_pass; }
};

// For each setting of data/audit.toml whose operation, format and kernel the plan selects.
std::vector<CheckedResult> audit_checks(const Backend& catalogue, const Audit& plan);

std::string to_text(const std::vector<CheckedResult>& results);

}  // namespace lastbit
