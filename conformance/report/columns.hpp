#pragma once

#include <string>
#include <vector>

namespace lastbit {

using Cells = std::vector<std::string>;

// Lines of left-aligned columns. A column that is empty below its heading is left out.
std::string in_columns(const std::vector<Cells>& cells);

// Bytes that are not UTF-8 are replaced.
std::string valid_utf8(std::string_view text);

// For a terminal: a control character, other than a line break or a tab, is spelt out, as \x1b.
std::string printable(std::string_view text);
// The same with line breaks spelt out too, so that a name cannot pose as a line of ours.
std::string one_line(std::string_view text);

// Text for HTML or XML, in an element or an attribute. Characters that XML forbids become '?'.
std::string escape_markup(std::string_view text);

}  // namespace lastbit
