#pragma once

#include "conformance/model/result.hpp"

// An excess_error proves nothing, so its case is incomplete. In all else it is handled as a failure
// is: it is shown, saved, replayed, compared and waived.

namespace lastbit {

inline constexpr std::string_view excess_reason =
    "errors far above those expected, though inside the proved bound";

// Judged, not waived, and short of a pass only through an excess_error.
inline bool is_in_excess(const Result& result) {
  return result.status == Status::incomplete && result.has(Kind::excess_error);
}

// Failed or in excess, whether or not it is waived.
inline bool is_flagged(const Result& result) { return result.failed() || is_in_excess(result); }

// Flagged, and not waived.
inline bool is_open(const Result& result) {
  return is_flagged(result) && result.status != Status::waived;
}

// The other findings are those that the contract only asks to have reported.
inline bool bars_a_pass(const Finding& finding) {
  return finding.fails || finding.kind == Kind::excess_error;
}

// Gives a waived result the status that it had before.
inline void lift_waiver(Result& result) {
  if (result.status != Status::waived) return;
  const bool fails = result.leading_finding().fails;
  result.status = fails ? Status::fail : Status::incomplete;
  result.reason = fails ? "" : excess_reason;
}

}  // namespace lastbit
