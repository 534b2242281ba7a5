#pragma once

#include "conformance/ops/attention/designs.hpp"

namespace lastbit {

// What one attention case needs, and the steps that fill it.
struct AttentionPlan {
  struct Sizes {
    Need batches;
    Need key_heads;
    Need group;  // query heads for each key head
    Need queries;
    Need keys;
    Need head_dim;
    // These count only with a block table, and with a value size.
    Need page = 16;
    Need value_dim = 32;
  };

  Sizes sizes;
  std::vector<AttentionDesign> steps;
  decltype(Needs::options) options;
};

using AttentionOption = decltype(Needs::options)::value_type;

// The options that a plan may list. Any other optional input stays out, and `scale` and `window`
// stay null.
namespace attention_options {
// `axes` has "bhqk" for a whole tensor, with a 1 for each axis along which it is broadcast. Where
// the kernel cannot broadcast so, a larger tensor will do.
AttentionOption mask(std::string_view axes);
AttentionOption bias(std::string_view axes);
// Those that will do, of "own" (q's), "wide" (f32, or f64 beside f64) and "f16".
AttentionOption bias_types(const Names& types);
AttentionOption kv_start();
AttentionOption kv_end();
AttentionOption scale(double value);
// Where the kernel has no right side, or no open one, the left side alone will do.
AttentionOption window(Index left, Index right);
AttentionOption causal(const Names& modes);
// One of serving_options(), in any of its forms. That at `first`, counting round, is preferred.
AttentionOption with(std::string_view feature, std::size_t first = 0);
// The same option, for a design that can also do without it.
AttentionOption if_taken(AttentionOption option);

inline constexpr Traits standard = {.tier = Tier::standard};
// The designs place values in the first few columns, or give one to each bit of a key's number.
inline Need head(Index wanted) { return need::at_least(8, wanted); }
}  // namespace attention_options

// Turns plans into a suite's cases.
class AttentionPlanner {
 public:
  explicit AttentionPlanner(Suite& suite);

  void design(std::string_view name, std::string_view fault) { suite_.design(name, fault); }
  DType dtype() const { return suite_.dtype(); }
  // One case, with the first causal mode that the plan lists, or else with each mode in turn.
  void once(std::string_view variant, const AttentionPlan& plan, Traits traits = {});
  // One case for each of the three modes, or for each that the plan lists.
  void each_mode(std::string_view variant, const AttentionPlan& plan, Traits traits = {});
  // As each_mode(), and then on_other_paths().
  void everywhere(const AttentionPlan& plan, Traits on_others = {}) {
    each_mode("", plan);
    on_other_paths(plan, on_others);
  }
  // The plan again, on whole tiles and on a long cache, since kernels have a path for each.
  void on_other_paths(AttentionPlan plan, Traits traits = {});
  // For values at the ends of the format's range. From `bytes` up, only the exact definition
  // decides them, which takes seconds on long rows, so those cases wait for the standard tier.
  Traits slow_from(Index bytes) const {
    return {.tier = size_of(dtype()) < bytes ? Tier::smoke : Tier::standard};
  }

 private:
  void add(std::string_view variant, const AttentionPlan& plan, const ParamValue& mode,
           Traits traits);

  Suite& suite_;
  bool backward_;
  std::size_t turn_ = 0;
};

// Each is in its own file.
void design_attention_masks(AttentionPlanner& planner);
void design_attention_values(AttentionPlanner& planner);
void design_attention_sizes(AttentionPlanner& planner);
void design_attention_serving(AttentionPlanner& planner);

}  // namespace lastbit
