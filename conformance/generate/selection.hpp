#pragma once

#include "conformance/generate/suite.hpp"

namespace lastbit {

// The designs of one operation and format, before any kernel's limits.
struct Designs {
  const Operation* operation;
  DType dtype;
  Limits limits;                // the selection's
  std::vector<Recipe> recipes;  // that the selection's parameters and shapes leave
  // Every design of the tier, with the feature that it needs, if any.
  std::map<std::string, std::string_view> names;
};

// Whether a size is for a reference, whose axes are named as in "x.-1=16n".
inline bool names_an_argument(const std::string& size) { return size.find('.') < size.find('='); }

// Of each selected operation. Throws InputError for a limit that none of them has.
std::map<std::string_view, Limits> limits_of(const Selection& selection);

// Designs that need a feature are among them, whether the selection asks for it or not. Throws
// InputError as select_recipes() does.
std::vector<Designs> select_designs(const Selection& selection);

// The recipe's cases within the limits. There may be none, or several.
std::vector<Recipe> fitted(const Recipe& recipe, const Limits& limits);

// The selection's case of that id, in whatever form the id names.
std::optional<Recipe> recipe_with_id(const Selection& selection, std::string_view id);

// What a design looks for, in plain words. An unknown one gives its name.
std::string fault_sought_by(std::string_view op, const std::string& design);

}  // namespace lastbit
