#pragma once

#include <mutex>

#include "conformance/generate/fit.hpp"
#include "conformance/trial/session.hpp"

namespace lastbit {

// Runs the kernel once on a recipe's inputs.
using Ask = std::function<Execution(const Recipe&)>;

// Finds what one kernel takes in one format, by calling it on harmless values. It asks only when
// it must, and each question once. No answer depends on which questions came before, so neither do
// the cases on --jobs or on sharding. Any thread may use it, with its own way to ask.
class Survey {
 public:
  // `recipe` is any of that operation and format. Nothing outside `declared` is ever asked.
  Survey(const Recipe& recipe, Limits declared);

  struct Finding {
    AxisLimit limit;
    std::string text;      // for the report; empty if there is no limit
    bool is_ours = false;  // the kernel may take more, but such a case is too large
  };

  bool takes(const Form& form, const Ask& ask);
  // A small form that it takes, if any can be found. The rest need there to be one.
  std::optional<Form> anchor(const Ask& ask);
  // Whether it takes that value in any of the simplest forms.
  bool takes_option(const std::string& option, const ParamValue& value, const Ask& ask);
  bool takes_length(const std::string& axis, Index length, const Ask& ask);
  // "no bias", "out_dtype=bf16": what it takes of an option that it does not always take.
  std::string describe_option(const std::string& option, const Ask& ask);
  // The rule that the axis's short lengths follow.
  Finding rule_of(const std::string& axis, const Ask& ask);
  // The same with the upper limit, if `length` is past one.
  Finding rule_up_to(const std::string& axis, Index length, const Ask& ask);
  // Why the kernel declines the anchor once this option or length is changed.
  std::string reason_against(const std::string& name, const ParamValue& value, const Ask& ask);

  // The questions on which the kernel neither ran nor declined, but broke.
  std::vector<std::pair<Recipe, Execution>> failures();

 private:
  struct Answer {
    bool taken;
    std::string reason;
  };

  const Answer& answer(const Form& form, const Ask& ask);
  std::vector<Form> with_length(const Form& form, const std::string& axis, Index length) const;
  std::vector<Form> neighbours(const Form& form, const std::vector<Index>& hints) const;
  std::optional<Form> search(const Form& start, const Ask& ask);
  std::optional<Form> search_blindly(const Form& start, const std::vector<Index>& hints,
                                     const Ask& ask);
  const Form& smallest(const Ask& ask);
  Form base_for(const std::string& axis, const Ask& ask);
  bool can_ask_beyond(const std::string& axis, Index taken, Index next, const Ask& ask);
  Index last_probe(const std::string& axis) const;
  Index upper_limit(const std::string& axis, const AxisLimit& rule, Index taken, Index declined,
                    const Ask& ask);

  const Operation& operation_;
  const Limits declared_;
  Recipe plain_;
  std::recursive_mutex mutex_;
  std::map<std::string, Answer> answers_;
  std::map<std::string, std::pair<Recipe, Execution>> failures_;
  std::optional<std::optional<Form>> anchor_;
  std::optional<Form> smallest_;
  std::map<std::string, Form> bases_;
  std::map<std::string, Finding> rules_;
};

}  // namespace lastbit
