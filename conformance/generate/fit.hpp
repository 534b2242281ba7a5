#pragma once

#include "conformance/generate/suite.hpp"
#include "conformance/model/result.hpp"

// Fits a design's needs to a kernel's limits.

namespace lastbit {

// A form, or the limit that rules the case out.
struct Fit {
  std::optional<Form> form;
  Exclusion exclusion = Exclusion::none;
  std::string reason;
};

// The length within both that serves the design best.
std::optional<Index> best_length(const Need& need, const AxisLimit& limit);

// Fits the cases of one pattern. The operation and the pattern must outlive it.
class Fitter {
 public:
  Fitter(const Operation& operation, const Pattern& pattern)
      : operation_(operation), pattern_(pattern) {}

  // The form that the design wants.
  Form wanted() const;
  // The nearest form to that within the limits.
  Fit fit(const Limits& limits) const;
  // The values of an option that the limits leave.
  std::vector<ParamValue> values_of(const std::string& option, const Limits& limits) const;
  // The sizes that are nearest to `aim` within both the needs and the limits.
  std::optional<Sizes> nearest(const Sizes& aim, const Limits& limits) const;
  // The same form with one axis about half as long: the one that the design can best spare.
  std::optional<Form> halved(const Form& form, const Limits& limits) const;
  // Whether a fitted case would cost too much more than the design intends.
  bool is_too_large(const Form& form) const;

 private:
  std::optional<Sizes> solve(const std::map<std::string, Need, std::less<>>& needs,
                             const Limits& limits, std::string& culprit) const;

  const Operation& operation_;
  const Pattern& pattern_;
};

// The elements of a form's largest tensor, and the product of all its axes.
struct Cost {
  double elements = 0;
  double work = 1;
};
Cost cost_of(const Operation& operation, const Form& form);
// Whether a case takes far longer than most.
bool is_large(const Recipe& recipe);

bool is_impossible(const Operation& operation, const Form& form);
// The nearest form that has a valid case.
Form legal_form(const Recipe& recipe, Form form);
// The nearest legal form to the recipe's own within the limits.
Fit legal_fit(const Recipe& recipe, const Limits& limits);
// The first axis that is past its limit in the legal form, or nothing.
std::string axis_past_limit(const Recipe& recipe, const Form& form, const Limits& limits);
// The recipe's design in another form, or the nearest legal one. Its id is the pattern's, then "--"
// and what was changed.
Recipe in_form(const Recipe& recipe, const Form& form);
// The same, as several cases if an axis of separate tries had to be cut short.
std::vector<Recipe> parts_in_form(const Recipe& recipe, const Form& form);
// An id without those changes.
std::string_view unfitted_id(std::string_view id);
// The form of `recipe` that has this id, if any has.
std::optional<Recipe> with_id(const Recipe& recipe, std::string_view id);

}  // namespace lastbit
