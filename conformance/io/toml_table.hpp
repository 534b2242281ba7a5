#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "conformance/model/names.hpp"
#include "reference/core/tensor.hpp"

namespace lastbit {

// A table of a TOML file that people write. Keys and choices may be in any letter case, a key that
// nobody asked for is an error with a suggestion, and every InputError names the file and line.
class TomlTable {
 public:
  static constexpr std::size_t max_bytes = 1 << 20;
  static constexpr Index max_dots_in_a_line = 256;
  using Reader = std::function<void(TomlTable&)>;

  // Parses `text`, and gives its top table to `reader`.
  static void parse(std::string_view text, const std::string& origin, const Reader& reader);

  // Each of these leaves `value` alone if the key is absent, and says whether it was there.
  bool read(std::string_view key, std::string& value);
  bool read(std::string_view key, bool& value);
  bool read(std::string_view key, Index& value, Index least, Index most);
  // A finite number that is not negative.
  bool read(std::string_view key, std::optional<double>& value);
  bool read(std::string_view key, std::vector<double>& value);
  // One string, or a list of them.
  bool read(std::string_view key, std::vector<std::string>& values);
  // A date, with or without quotes. `value` becomes YYYY-MM-DD.
  bool read_date(std::string_view key, std::string& value);
  // `value` becomes the position of the chosen name: an enum, or a bool for two names.
  template <class Value>
  bool choose(std::string_view key, Value& value, const Names& names) {
    const std::optional<std::size_t> position = choice(key, names);
    if (position) value = static_cast<Value>(*position);
    return position.has_value();
  }
  // The positions of one chosen name, or of a list of them. Empty if the key is absent.
  std::vector<std::size_t> choose_several(std::string_view key, const Names& names);
  bool table(std::string_view key, const Reader& reader);
  // Each table that is headed [[key]].
  void tables(std::string_view key, const Reader& reader);
  // Fails for a key that nobody has asked for yet. It is done anyway after a reader; call it before
  // complaining of a missing key, which may only be misspelt.
  void reject_unknown_keys();
  // "file:line"
  std::string place() const;

  // Requires `format = N` with 1 <= N <= newest, and returns N.
  Index format(int newest);
  // Points at the key, or at the table if the key is absent.
  [[noreturn]] void fail(std::string_view key, const std::string& problem);

 private:
  struct State;
  explicit TomlTable(State& state) : state_(state) {}
  std::optional<std::size_t> choice(std::string_view key, const Names& names);
  std::size_t position_in(const Names& names, std::string_view key, const std::string& text);

  State& state_;
};

}  // namespace lastbit
