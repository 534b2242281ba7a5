#include <fmt/format.h>

#include "conformance/report/html.hpp"

namespace lastbit::html {

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, escape_markup(text));
}

std::string table(const std::vector<Cells>& rows) {
  std::string markup = "<div class=\"scroll\"><table>\n";
  for (const Cells& row : rows) {
    markup += "<tr>";
    for (const std::string& cell : row)
      markup += element(&row == &rows.front() ? "th" : "td", cell);
    markup += "</tr>\n";
  }
  return markup + "</table></div>\n";
}

std::string badge(std::string_view state) {
  static const std::map<std::string_view, std::string_view> words = {
      {"pass", "&#10003; passed"},    {"fail", "&#10007; FAILED"},
      {"waived", "! waived"},         {"skip", "&raquo; skipped"},
      {"incomplete", "? incomplete"}, {"compiled-only", "&#9633; compiled-only"},
      {"not run", "&ndash; not run"}};
  return fmt::format(R"(<span class="badge {}">{}</span>)", state == "not run" ? "not-run" : state,
                     words.at(state));
}

}  // namespace lastbit::html
