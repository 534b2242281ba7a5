#include "conformance/run/refit.hpp"

#include <fmt/core.h>

#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// Each step returns true once the case's fate is settled.
class Refitter {
 public:
  Refitter(const Recipe& recipe, const Limits& declared, Survey& survey, const Ask& ask,
           const Ask& attempt)
      : recipe_(recipe),
        operation_(operation_named(recipe.op)),
        fitter_(operation_, *recipe.pattern),
        limits_(declared),
        survey_(survey),
        ask_(ask),
        attempt_(attempt) {}

  Refit finish() && {
    if (fit_to_limits() || try_form(form_) || find_anchor() || fit_options() || fit_lengths() ||
        blame_values(form_))
      return std::move(refit_);
    refit_.limits.insert(fmt::format("not every combination (\"{:.100}\")", reason_));
    if (!change_one_thing() && !shrink(form_) && !approach_anchor()) give_up();
    return std::move(refit_);
  }

 private:
  bool is_idle(std::string_view axis) const { return form_.is_idle(*operation_.signature, axis); }

  bool settle(Exclusion exclusion) {
    refit_.fit = {{}, exclusion, reason_};
    return true;
  }

  // The kernel's first reason may have been about something that fitting would have mended.
  bool settle_on(const std::string& name, const ParamValue& value, Exclusion exclusion) {
    if (std::string own = survey_.reason_against(name, value, ask_); !own.empty())
      reason_ = std::move(own);
    return settle(exclusion);
  }

  bool try_form(const Form& form) {
    if (fitter_.is_too_large(form) || is_impossible(operation_, form) ||
        !axis_past_limit(recipe_, form, limits_).empty())
      return false;
    const Recipe fitted = in_form(recipe_, form);
    if (!tried_.insert(fitted.id).second) return false;
    const Execution execution = attempt_(fitted);
    if (execution.declined()) {
      if (form == form_) reason_ = execution.reason;
      return false;
    }
    refit_.fit = {form};
    return true;
  }

  bool try_sizes(const Sizes& aim, Form form) {
    const std::optional<Sizes> sizes = fitter_.nearest(aim, limits_);
    if (sizes) form.sizes = *sizes;
    return sizes && try_form(form);
  }

  bool fit_to_limits() {
    refit_.fit = legal_fit(recipe_, limits_);
    if (!refit_.fit.form) return true;
    if (tried_.empty()) form_ = *refit_.fit.form;
    form_.sizes = refit_.fit.form->sizes;
    return false;
  }

  bool find_anchor() {
    anchor_ = survey_.anchor(ask_);
    return !anchor_ && settle(Exclusion::format);
  }

  bool fit_options() {
    for (auto& [name, value] : form_.options) {
      if (survey_.takes_option(name, value, ask_)) continue;
      refit_.limits.insert(survey_.describe_option(name, ask_));
      const std::vector<ParamValue> values = fitter_.values_of(name, limits_);
      const auto taken = std::ranges::find_if(values, [&, &option = name](const ParamValue& other) {
        return survey_.takes_option(option, other, ask_);
      });
      if (taken == values.end()) return settle_on(name, value, Exclusion::feature);
      value = *taken;
    }
    return try_form(form_);
  }

  void learn(const std::string& axis, const Survey::Finding& finding) {
    limits_.sizes[axis].narrow(finding.limit);
    if (!finding.text.empty()) refit_.limits.insert(finding.text);
  }

  bool fit_lengths() {
    for (const auto& [axis, length] : form_.sizes) {
      if (is_idle(axis)) continue;
      if (length == 0 && survey_.takes_length(axis, 0, ask_)) continue;
      if (length == 0) {
        refit_.limits.insert("no empty " + axis);
        return settle_on(axis, length, Exclusion::size);
      }
      Survey::Finding rule = survey_.rule_of(axis, ask_);
      // The rule for a list that goes on covers only its later part.
      if (rule.text.ends_with("...") && !rule.limit.allows(length) &&
          survey_.takes_length(axis, length, ask_))
        rule.limit = {};
      learn(axis, rule);
    }
    if (fit_to_limits() || try_form(form_)) return true;
    bool is_too_large = false;
    for (const auto& [axis, length] : form_.sizes) {
      if (is_idle(axis)) continue;
      const Survey::Finding rule = survey_.rule_up_to(axis, length, ask_);
      is_too_large = is_too_large || rule.is_ours;
      learn(axis, rule);
    }
    if (!fit_to_limits()) return try_form(form_);
    if (is_too_large) refit_.fit.reason = "the case is too large in any form that the kernel takes";
    return true;
  }

  // A kernel that takes the same form with harmless values has declined the design's own.
  bool blame_values(const Form& form) {
    if (fitter_.is_too_large(form) || !survey_.takes(form, ask_)) return false;
    reason_ += " (it takes the same shapes with other values)";
    return settle(Exclusion::none);
  }

  // The sizes with two axes made equal, at the longer length and then at the shorter.
  std::vector<Sizes> ties() const {
    std::vector<Sizes> tied;
    for (const bool longer : {true, false})
      for (const auto& [axis, need] : recipe_.pattern->needs.sizes)
        for (const auto& [other, its] : recipe_.pattern->needs.sizes) {
          // Axes that differ in the anchor need not be equal.
          if (anchor_->size(axis) != anchor_->size(other) || is_idle(axis) || is_idle(other) ||
              form_.size(axis) == form_.size(other) ||
              (form_.size(axis) < form_.size(other)) != longer)
            continue;
          Sizes aim = form_.sizes;
          aim[axis] = form_.size(other);
          if (const auto sizes = fitter_.nearest(aim, limits_);
              sizes && sizes->at(axis) == sizes->at(other))
            tied.push_back(*sizes);
        }
    return tied;
  }

  Sizes aligned(Sizes sizes, const std::string& axis) const {
    const Index step = anchor_->size(axis);
    sizes[axis] = divide_up(sizes[axis], step) * step;
    return sizes;
  }

  // Changes that keep the case's size come first, and those that keep its options before them.
  bool change_one_thing() {
    for (const Sizes& sizes : ties())
      if (cost_of(operation_, {sizes, form_.options}).work >= cost_of(operation_, form_).work &&
          try_sizes(sizes, form_))
        return true;
    for (const auto& [axis, need] : recipe_.pattern->needs.sizes)
      if (try_sizes(aligned(form_.sizes, axis), form_)) return true;
    for (const auto& [name, own] : form_.options)
      for (const ParamValue& value : fitter_.values_of(name, limits_)) {
        Form form = form_;
        form.options[name] = value;
        if (value != own && survey_.takes_option(name, value, ask_) && try_form(form)) return true;
      }
    return std::ranges::any_of(ties(), [&](const Sizes& sizes) { return try_sizes(sizes, form_); });
  }

  // For a limit on the total size.
  bool shrink(const Form& start) {
    for (std::optional<Form> form = start; form; form = fitter_.halved(*form, limits_))
      if (try_form(*form)) return true;
    return false;
  }

  // Takes on the anchor's options, then its alignment and then its lengths, as far as the design
  // allows.
  bool approach_anchor() {
    nearest_ = form_;
    for (auto& [name, value] : nearest_.options)
      if (std::ranges::count(fitter_.values_of(name, limits_), anchor_->option(name)) > 0) {
        value = anchor_->option(name);
        if (try_form(nearest_)) return true;
      }
    Sizes aim = form_.sizes;
    for (const auto& [axis, need] : recipe_.pattern->needs.sizes) {
      aim = aligned(aim, axis);
      if (try_sizes(aim, nearest_)) return true;
    }
    for (const Sizes& sizes : ties())
      if (try_sizes(sizes, nearest_)) return true;
    for (const auto& [axis, need] : recipe_.pattern->needs.sizes) {
      aim[axis] = anchor_->size(axis);
      if (try_sizes(aim, nearest_)) return true;
    }
    nearest_.sizes = fitter_.nearest(aim, limits_).value_or(form_.sizes);
    // An axis that the design keeps long takes along those that equal it in the anchor.
    for (const auto& [axis, need] : recipe_.pattern->needs.sizes)
      for (const auto& [other, its] : recipe_.pattern->needs.sizes)
        if (anchor_->size(axis) == anchor_->size(other) && !is_idle(other) &&
            nearest_.size(axis) < nearest_.size(other)) {
          Sizes tied = nearest_.sizes;
          tied[axis] = tied[other];
          if (try_sizes(tied, nearest_)) return true;
        }
    return shrink(nearest_) || blame_values(nearest_);
  }

  void give_up() {
    settle(survey_.takes({anchor_->sizes, nearest_.options}, ask_) ? Exclusion::size
                                                                   : Exclusion::feature);
  }

  const Recipe& recipe_;
  const Operation& operation_;
  const Fitter fitter_;
  Limits limits_;
  Survey& survey_;
  const Ask& ask_;
  const Ask& attempt_;

  Form form_;     // the best within the limits that are known so far
  Form nearest_;  // to the anchor
  std::optional<Form> anchor_;
  std::set<std::string> tried_;
  std::string reason_;  // the kernel's, for declining `form_`
  Refit refit_;
};

}  // namespace

Refit refit(const Recipe& recipe, const Limits& declared, Survey& survey, const Ask& ask,
            const Ask& attempt) {
  return Refitter(recipe, declared, survey, ask, attempt).finish();
}

}  // namespace lastbit
