#pragma once

#include <string_view>

namespace lastbit {

// Whether `name` differs from `known` only in letter case, or by a slip of the fingers.
bool nearly_spells(std::string_view name, std::string_view known);

}  // namespace lastbit
