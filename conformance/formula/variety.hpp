#pragma once

#include "conformance/generate/needs.hpp"

namespace lastbit {

using Options = std::map<std::string, std::vector<ParamValue>, std::less<>>;

// The same options, each with the value that `chosen` gives it first, so that a kernel which lacks
// that one gets another.
Options preferring(Options options, const Params& chosen);
// One value of each option, which depends on `key` alone. Optional inputs are mostly given.
Params drawn_from(const Options& options, std::string_view key);
// Joins the words that are not empty, for a case's id.
std::string joined(std::string_view first, std::string_view second);

}  // namespace lastbit
