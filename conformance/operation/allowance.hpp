#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "conformance/model/case.hpp"
#include "conformance/operation/expected_error.hpp"

namespace lastbit {

enum class Rule : std::uint8_t {
  bounded,      // RN(t - E) <= y <= RN(t + E), or one of its alternatives
  replaced,     // a convention puts its alternatives in the truth's place
  nan_excused,  // as bounded, but a NaN is excused
  excused,      // the contract makes no promise
  untouched,    // padding that the kernel must not write
  ignored       // padding that may hold anything
};

// Whether an element under this rule is held to its bound.
constexpr bool is_measured(Rule rule) { return rule == Rule::bounded || rule == Rule::nan_excused; }

// Accepts RN(low) <= y <= RN(high), or a NaN if `low` is one.
struct AcceptedRange {
  Wide low;
  Wide high;
};

// Its first name. The namespace keeps it apart from the reference's type that also had that name.
inline namespace accepted_range_name {
using Interval = AcceptedRange;
}

// How far off an accepted element must be before it counts as uninformative.
enum class Vacuity : std::uint8_t {
  never,
  tenth_of_rms,      // of the whole output's truth
  half_of_value,     // for a value that never cancels
  tenth_of_log_size  // of 1 + |t|, for a logarithm
};

// What a contract accepts of one output. Each vector is empty or has one entry for each element.
struct Allowance {
  std::vector<double> bound;  // E; 0 if empty
  std::vector<Rule> rules;    // bounded if empty
  std::unordered_map<Index, std::vector<AcceptedRange>> alternatives;
  bool alternatives_round_index = false;
  bool keeps_sign = false;             // a nonzero y must have t's sign, however wide the bound
  bool rounds_to_result_type = false;  // the truth is rounded to whatever type the result has
  Vacuity vacuity = Vacuity::never;

  // For the bias test, which applies where `tests_bias` is set.
  bool tests_bias = false;
  // The most that steps which do not round to nearest can move each element; E if empty.
  std::vector<double> lean;
  // Rows of elements that share errors count as one unit, and rows with one key count once.
  Index unit_length = 1;
  std::vector<std::uint64_t> unit_keys;

  // What is amiss in the inputs, if that excuses elements. The case then cannot pass.
  std::string doubt;
  // In place of Operation::expect, where it is worked out together with the bound.
  std::optional<ExpectedError> expected;
  std::string note;  // for the report, whatever the verdict

  double bound_at(Index flat) const { return bound.empty() ? 0 : bound[flat]; }
  Rule rule_at(Index flat) const { return rules.empty() ? Rule::bounded : rules[flat]; }
};

using Allowances = std::map<std::string, Allowance, std::less<>>;

}  // namespace lastbit
