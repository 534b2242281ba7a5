#pragma once

#include "conformance/model/case.hpp"
#include "conformance/model/names.hpp"

namespace lastbit {

enum class ParamType : std::uint8_t {
  choice,
  integer,
  flag,
  optional_number,
  optional_pair,
  number,
  optional_integer,
  optional_choice,
  pair,
  text
};

struct ParamSpec {
  std::string_view name;
  ParamType type;
  ParamValue initial;
  Names choices;
  // Of a number or a pair: the values besides the default that a formula's cases try.
  std::vector<ParamValue> tried;
  // It came after the operation's release, so a case need not have its key.
  bool opt_in = false;

  // The first choice is the default.
  static ParamSpec choice(std::string_view name, std::span<const std::string_view> choices) {
    return {name, ParamType::choice, std::string(choices[0]), {choices.begin(), choices.end()}};
  }
  // Whether it has so few values that any design can take each of them.
  bool is_enumerated() const { return !choices.empty() || type == ParamType::flag; }
  // Those values, or else the ones that are tried. The default comes first.
  std::vector<ParamValue> values() const;
};

// `given`, with each value in its parameter's own type. Throws InputError for an unknown name or a
// value that does not fit.
Params checked_params(const Params& given, std::span<const ParamSpec> specs);

std::string to_json(const ParamValue& value);
std::string to_json(const Params& params);
Params params_from_json(std::string_view text);
// From KEY=VALUE arguments. A value is JSON, or else a bare string.
Params params_from_assignments(std::span<const std::string> assignments);

}  // namespace lastbit
