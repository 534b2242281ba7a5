#include "conformance/io/toml_table.hpp"

#include <toml++/toml.h>

#include <chrono>
#include <cstdio>

#include "reference/core/error.hpp"

namespace lastbit {
namespace {

std::string trimmed(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t");
  return first == std::string::npos ? ""
                                    : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

// A time of day is dropped. Text with the year last is refused, since 01/02/2031 has two readings.
std::optional<std::chrono::year_month_day> date_in(const toml::node& node) {
  toml::date date = {};
  if (node.is_date()) {
    date = node.as_date()->get();
  } else if (node.is_date_time()) {
    date = node.as_date_time()->get().date;
  } else {
    const std::string text = trimmed(node.value_or(std::string()));
    int length = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the widths rule out overflow
    if (std::sscanf(text.c_str(), "%4hu%*1[-/.]%2hhu%*1[-/.]%2hhu%n", &date.year, &date.month,
                    &date.day, &length) != 3 ||
        date.year > 9999 ||
        (length < std::ssize(text) && text[length] != 'T' && text[length] != ' '))
      return std::nullopt;
  }
  return std::chrono::year(date.year) / date.month / date.day;
}

// toml++ limits the nesting of values but not of dotted keys, and recurses over both.
void check_depth_of_keys(std::string_view text, const std::string& origin) {
  Index line = 1;
  Index dots = 0;
  for (const char letter : text) {
    line += letter == '\n' ? 1 : 0;
    dots = letter == '\n' ? 0 : dots + (letter == '.' ? 1 : 0);
    if (dots > TomlTable::max_dots_in_a_line)
      reject("{}:{}: has more than {} dots in one line", origin, line,
             TomlTable::max_dots_in_a_line);
  }
}

}  // namespace

struct TomlTable::State {
  const toml::table& table;
  const std::string& origin;
  std::vector<std::string> asked;

  [[noreturn]] void fail_at(const toml::source_region& place, std::string_view problem) const {
    reject("{}:{}: {}", origin, std::max(place.begin.line, 1U), problem);
  }

  const toml::node* find(std::string_view key) {
    if (std::ranges::find(asked, key) == asked.end()) asked.emplace_back(key);
    const toml::node* found = nullptr;
    for (const auto& [name, node] : table) {
      if (lower_case(name.str()) != key) continue;
      if (found != nullptr) fail_at(name.source(), fmt::format("'{}' is given twice", key));
      found = &node;
    }
    return found;
  }

  template <class Value>
  bool read(std::string_view key, Value& value, std::string_view expected) {
    const toml::node* node = find(key);
    if (node == nullptr) return false;
    if (!node->is<Value>()) fail_at(node->source(), fmt::format("'{}' must be {}", key, expected));
    value = *node->value<Value>();
    return true;
  }

  void visit(const Reader& reader) {
    TomlTable view(*this);
    reader(view);
    reject_unknown_keys();
  }

  void reject_unknown_keys() const {
    const Names known(asked.begin(), asked.end());
    for (const auto& [name, node] : table)
      if (std::ranges::find(known, lower_case(name.str())) == known.end())
        fail_at(name.source(), describe_unknown("key", name.str(), known));
  }
};

void TomlTable::parse(std::string_view text, const std::string& origin, const Reader& reader) {
  if (text.size() > max_bytes)
    reject("{}: is longer than the limit of {} bytes", origin, max_bytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    reject("{}:1: is saved as UTF-16; TOML must be UTF-8", origin);
  check_depth_of_keys(text, origin);
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    State{table, origin}.fail_at(error.source(), error.description());
  }
  State{table, origin}.visit(reader);
}

bool TomlTable::read(std::string_view key, std::string& value) {
  return state_.read(key, value, "a string in quotes");
}

bool TomlTable::read(std::string_view key, bool& value) {
  return state_.read(key, value, "true or false, without quotes");
}

bool TomlTable::read(std::string_view key, Index& value, Index least, Index most) {
  const std::string expected = fmt::format("an integer from {} to {}", least, most);
  if (!state_.read(key, value, expected)) return false;
  if (value < least || value > most) fail(key, fmt::format("'{}' must be {}", key, expected));
  return true;
}

bool TomlTable::read(std::string_view key, std::optional<double>& value) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return false;
  value = node->is_number() ? node->value<double>() : std::nullopt;
  if (!value || !std::isfinite(*value) || *value < 0)
    fail(key, fmt::format("'{}' must be a finite number of 0 or more, without quotes", key));
  return true;
}

bool TomlTable::read(std::string_view key, std::vector<double>& value) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return false;
  const toml::array* list = node->as_array();
  if (list == nullptr || list->empty() ||
      !std::all_of(list->begin(), list->end(),
                   [](const toml::node& item) { return item.value<double>().has_value(); }))
    fail(key, fmt::format("'{}' must be a list of one or more numbers", key));
  value.clear();
  for (const toml::node& item : *list) value.push_back(*item.value<double>());
  return true;
}

bool TomlTable::read(std::string_view key, std::vector<std::string>& values) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return false;
  values.clear();
  const toml::array* list = node->as_array();
  if (node->is_string())
    values.push_back(node->as_string()->get());
  else if (list != nullptr && list->is_homogeneous(toml::node_type::string))
    for (const toml::node& item : *list) values.push_back(item.as_string()->get());
  for (std::string& value : values) value = trimmed(value);
  if (values.empty() || std::ranges::count(values, "") > 0)
    fail(key, fmt::format("'{}' must be a name in quotes, or a list of one or more", key));
  return true;
}

bool TomlTable::read_date(std::string_view key, std::string& value) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return false;
  const std::optional<std::chrono::year_month_day> date = date_in(*node);
  if (!date || !date->ok() || date->year() < std::chrono::year(1000))
    fail(key, fmt::format("'{}' must be a date with its year first, such as 2031-01-31", key));
  value = fmt::format("{}-{:02}-{:02}", int{date->year()}, unsigned{date->month()},
                      unsigned{date->day()});
  return true;
}

std::optional<std::size_t> TomlTable::choice(std::string_view key, const Names& names) {
  std::string text;
  if (!read(key, text)) return std::nullopt;
  return position_in(names, key, text);
}

std::vector<std::size_t> TomlTable::choose_several(std::string_view key, const Names& names) {
  std::vector<std::string> texts;
  read(key, texts);
  std::vector<std::size_t> positions;
  positions.reserve(texts.size());
  for (const std::string& text : texts) positions.push_back(position_in(names, key, text));
  return positions;
}

std::size_t TomlTable::position_in(const Names& names, std::string_view key,
                                   const std::string& text) {
  const auto found = std::ranges::find(names, canonical_format_name(trimmed(text)));
  if (found == names.end()) fail(key, describe_unknown(key, text, names));
  return found - names.begin();
}

bool TomlTable::table(std::string_view key, const Reader& reader) {
  const toml::node* node = state_.find(key);
  if (node == nullptr) return false;
  if (!node->is_table()) fail(key, fmt::format("'{0}' must be a table, headed [{0}]", key));
  State{*node->as_table(), state_.origin}.visit(reader);
  return true;
}

void TomlTable::tables(std::string_view key, const Reader& reader) {
  const toml::node* node = state_.find(key);
  if (node == nullptr || (node->is_array() && node->as_array()->empty())) return;
  if (node->is_table()) return State{*node->as_table(), state_.origin}.visit(reader);
  if (!node->is_array_of_tables())
    fail(key, fmt::format("'{0}' must be tables, each headed [[{0}]]", key));
  for (const toml::node& item : *node->as_array())
    State{*item.as_table(), state_.origin}.visit(reader);
}

void TomlTable::reject_unknown_keys() { state_.reject_unknown_keys(); }

std::string TomlTable::place() const {
  return fmt::format("{}:{}", state_.origin, state_.table.source().begin.line);
}

Index TomlTable::format(int newest) {
  Index version = 0;
  if (!state_.read("format", version, "an integer"))
    fail("format", fmt::format("'format = {}' is missing from the top of the file", newest));
  if (version < 1 || version > newest)
    fail("format",
         fmt::format("has format {}, and this release reads formats up to {}", version, newest));
  return version;
}

void TomlTable::fail(std::string_view key, const std::string& problem) {
  const toml::node* node = state_.find(key);
  state_.fail_at(node != nullptr ? node->source() : state_.table.source(), problem);
}

}  // namespace lastbit
