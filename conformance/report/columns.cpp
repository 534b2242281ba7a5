#include "conformance/report/columns.hpp"

#include <algorithm>

#include "conformance/model/json.hpp"

namespace lastbit {

std::string in_columns(const std::vector<Cells>& rows) {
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
  }
  return escaped;
}

}  // namespace lastbit
