#pragma once

#include "conformance/report/summary.hpp"

// The limits that a waiver sets on the error that it covers.

namespace lastbit {

// Whether the waiver's caps leave this finding of the result covered. A NaN or a crash has no size,
// so a waiver with a cap covers one only if it names that kind.
bool is_within_caps(const Waiver& waiver, const Result& result, const Finding& finding);

// "max_bound_used = 2, max_ulp = 8". Empty if it has none.
std::string describe_caps(const Waiver& waiver);

// The text of a [[waiver]] for the cause, capped a little above today's errors. Its reason and date
// are left for its owner to give. Empty if it is waived already, or was not found by `qualify`.
std::string suggested_waiver(const Report& report, const Cause& cause);

}  // namespace lastbit
