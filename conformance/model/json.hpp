#pragma once

// Slow to compile: include it from source files only.
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace lastbit {

using Json = nlohmann::json;

inline constexpr int max_json_depth = 32;

// Throws InputError, naming `what`, for bad syntax, a repeated key or too deep a nesting.
Json parse_json(std::string_view text, std::string_view what);
// Bytes that are not UTF-8 are replaced. A negative indent gives one line.
std::string dump(const Json& value, int indent = -1);
// The start of a value, for a message.
std::string excerpt(const Json& value);

}  // namespace lastbit
