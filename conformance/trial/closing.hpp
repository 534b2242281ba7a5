#pragma once

#include "conformance/trial/session.hpp"

namespace lastbit {

// The kernel and the case under which a back end's failure to close is filed, in the op `runtime`.
inline constexpr std::string_view closing_case = "close";

// Closes the session. A back end that closes well gets no result.
inline std::optional<Result> failure_to_close(const Backend& backend, Session& session,
                                              std::optional<double> launch_seconds) {
  // A driver takes longer to let go of a device than a quick kernel takes to run.
  constexpr double least_seconds = 5;
  if (launch_seconds) launch_seconds = std::max(*launch_seconds, least_seconds);
  Result result = {.subject = {.backend = backend.info.name,
                               .op = std::string(runtime_op),
                               .kernel = std::string(closing_case),
                               .execution = backend.info.execution},
                   .case_id = std::string(closing_case)};
  for (Finding& finding : session.close_backend(launch_seconds)) result.add(std::move(finding));
  return result.failed() ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace lastbit
