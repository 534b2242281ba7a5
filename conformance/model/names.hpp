#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reference/core/dtype.hpp"

namespace lastbit {

using Names = std::vector<std::string_view>;

// "unknown op 'betta'; did you mean 'beta'? Known: ..."
std::string describe_unknown(std::string_view what, std::string_view name,
                             std::span<const std::string_view> known);

// The position of `name` in `known`. Throws InputError, with a suggestion, if it is not there.
std::size_t position_of(std::string_view what, std::string_view name,
                        std::span<const std::string_view> known);

template <class Enum>
Enum enum_named(std::string_view what, std::string_view name,
                std::span<const std::string_view> known) {
  return static_cast<Enum>(position_of(what, name, known));
}

std::string lower_case(std::string_view text);

// Our spelling of a format, given it or a library's (float16, torch.float8_e4m3fn, double) in any
// letter case. Any other text comes back in lower case.
std::string canonical_format_name(std::string_view name);
// The types that hold a model's numbers: every float format, and 8-bit integers.
Names format_names();
// Throws InputError unless `name` spells one of those.
DType format_named(std::string_view name);

// An empty filter keeps everything.
template <class T, class Value>
bool passes_filter(const std::vector<T>& filter, const Value& value) {
  return filter.empty() || std::ranges::find(filter, value) != filter.end();
}

}  // namespace lastbit
