#include "conformance/report/columns.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "conformance/model/json.hpp"

namespace lastbit {
namespace {

std::string spelt_out(std::string_view text, std::string_view kept) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // UTF-8 writes the control characters from U+0080 to U+009F after the byte C2.
    const bool high = text[i] == '\xC2' && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    const auto letter = static_cast<unsigned char>(text[high ? ++i : i]);
    if (high || letter == 0x7F || (letter < ' ' && kept.find(text[i]) == std::string_view::npos))
      shown += fmt::format("\\x{:02x}", letter);
    else
      shown += text[i];
  }
  return shown;
}

}  // namespace

std::string printable(std::string_view text) { return spelt_out(text, "\n\t"); }

std::string one_line(std::string_view text) { return spelt_out(text, ""); }

std::string in_columns(const std::vector<Cells>& cells) {
  std::vector<Cells> rows = cells;
  for (Cells& row : rows)
    for (std::string& cell : row) cell = one_line(cell);
  std::vector<std::size_t> widths(rows.front().size());
  for (std::size_t i = 1; i < rows.size(); ++i)
    for (std::size_t column = 0; column < widths.size(); ++column)
      if (!rows[i][column].empty())
        widths[column] = std::max({widths[column], rows[i][column].size(), rows[0][column].size()});
  std::string text;
  for (const Cells& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < widths.size(); ++column)
      if (widths[column] > 0)
        line += row[column] + std::string(widths[column] + 2 - row[column].size(), ' ');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string valid_utf8(std::string_view text) {
  const bool ascii = std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; });
  // The JSON library already knows how to repair UTF-8.
  return ascii ? std::string(text) : Json::parse(dump(text)).get<std::string>();
}

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char letter : valid_utf8(text)) {
    switch (letter) {
      case '&':
        escaped += "&amp;";
        break;
      case '<':
        escaped += "&lt;";
        break;
      case '>':
        escaped += "&gt;";
        break;
      case '"':
        escaped += "&quot;";
        break;
      case '\'':
        escaped += "&#39;";
        break;
      default:
        escaped += static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t'
                       ? '?'
                       : letter;
    }
    if (escaped.ends_with("\uFFFE") || escaped.ends_with("\uFFFF"))
      escaped.replace(escaped.size() - 3, 3, "?");
  }
  return escaped;
}

}  // namespace lastbit
