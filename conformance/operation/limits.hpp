#pragma once

#include <set>

#include "conformance/operation/operation.hpp"

// What a kernel takes: the lengths of each axis, the optional inputs, and the newer features.

namespace lastbit {

// The length of each axis. An axis that is a multiple of another also has their ratio, "Hq/Hkv".
using Sizes = std::map<std::string, Index, std::less<>>;

// The value of an optional input's option when that input is left out.
inline const ParamValue no_input = std::string("none");

inline constexpr Index unbounded = Index{1} << 40;

// The lengths that meet all of these.
struct AxisLimit {
  std::optional<std::set<Index>> values;
  Index multiple = 1;
  bool powers_of_two = false;
  Index least = 0;
  Index most = unbounded;

  // From "64,128", "16n", "2^n", "1..8192" or "16n,..4096". Throws InputError.
  static AxisLimit parse(std::string_view text);
  // In that form. Empty if it allows every length.
  std::string text() const;

  bool allows(Index length) const { return at_or_above(length) == length; }
  // The nearest allowed length on that side.
  std::optional<Index> at_or_above(Index length) const;
  std::optional<Index> at_or_below(Index length) const;
  void narrow(const AxisLimit& other);
};

struct Limits {
  std::map<std::string, AxisLimit, std::less<>> sizes;
  std::set<std::string, std::less<>> without;   // optional inputs
  std::set<std::string, std::less<>> features;  // that the kernel asks for

  // A kernel's declaration: words such as "D=64,128 Sk=..8192 without=mask,bias with=all". Throws
  // InputError for a word that does not apply to the operation.
  static Limits parse(std::string_view text, const Operation& operation);
  // In that form, but for the features.
  std::string text() const;

  AxisLimit of(std::string_view axis) const;
  void narrow(const Limits& other);
  // Whether a value of an option would use a feature that was not asked for.
  bool forbids(const Operation& operation, std::string_view option, const ParamValue& value) const;
  // The default of each newer parameter that was asked for.
  Params defaults_for(const Operation& operation) const;
  // The first limit that a valid case breaks, or nothing.
  std::string broken_by(const Case& problem) const;
};

// The limits of each operation, from the values of --size, --without and --with. Each applies to
// the operations that have its name. Throws InputError if none has it.
std::map<std::string_view, Limits> limits_of(const std::vector<const Operation*>& operations,
                                             const std::vector<std::string>& sizes,
                                             const std::vector<std::string>& without,
                                             const std::vector<std::string>& features);

// "Hq/Hkv", or nothing for an axis that is no other's multiple.
std::string ratio_name(const AxisSpec& axis);
// The axes and the ratios.
std::vector<std::string> size_names(const Signature& signature);
// Adds the ratios to the lengths of the axes.
void add_ratios(const Signature& signature, Sizes& sizes);
Sizes sizes_of(const Case& problem);

}  // namespace lastbit
