// The attention cases that are about arithmetic. Sizes are {B, Hkv, Hq/Hkv, Sq, Sk, D}.
#include "conformance/ops/attention/planner.hpp"

namespace lastbit {
namespace {

using namespace attention_designs;
using namespace attention_options;
using namespace need;

// These designs place values in the first few keys.
Need keys(Index wanted) { return at_least(8, wanted); }

void add_precision(AttentionPlanner& planner) {
  const auto with_both_scales = [&](AttentionPlan plan) {
    planner.everywhere(plan);
    plan.options.insert(scale(0.3013));
    planner.each_mode("", plan);
  };
  planner.design("faint_weights", "a rough exp, or small weights that are rounded away");
  with_both_scales({{1, 1, 2, 24, keys(24), head(64)}, {faint_weights}});
  planner.design("close_large_scores", "scores or a scale kept in a narrow format");
  with_both_scales({{1, 2, 1, 16, keys(20), head(128)}, {close_large_scores}});
  planner.once("in_a_long_prefill", {{1, 1, 1, 1024, keys(1024), head(64)},
                                     {close_large_scores},
                                     {causal({"bottom_right", "top_left", "none"})}});
  planner.design("cancelling_products", "a scaled query that is rounded");
  with_both_scales({{1, 2, 1, 16, keys(20), head(128)}, {cancelling_products}});
  planner.design("cancelling_bias", "a bias that is rounded or scaled");
  with_both_scales({{1, 1, 2, 16, keys(20), head(128)},
                    {cancelling_bias},
                    {bias("bh1k"), bias_types({"wide", "own"})}});
  if (size_of(planner.dtype()) != 2) return;
  planner.design("output_rounding", "weights or outputs that are truncated");
  planner.once("", {{2, 4, 2, 128, keys(128), head(64)},
                    {rounding},
                    {causal({"none", "top_left", "bottom_right"})}});
  planner.each_mode("of_short_rows", {{4, 8, 2, 16, keys(16), head(8)}, {rounding}});
}

void add_ranges_of_scores(AttentionPlanner& planner) {
  planner.design("huge_scores", "a missing or wrongly started maximum");
  planner.everywhere({{1, 1, 2, 20, keys(70), head(64)}, {huge_scores}});
  planner.design("huge_scores_and_a_mask", "a mask that only lowers the scores");
  planner.everywhere(
      {{1, 1, 2, 14, keys(20), head(64)}, {huge_scores, boolean_mask}, {mask("bhqk")}});
  planner.design("astronomical_scores", "a rounded maximum that overflows exp");
  planner.everywhere({{1, 1, 2, 12, keys(20), head(128)}, {astronomical_scores}});
  planner.each_mode("", {{1, 1, 2, 12, keys(20), head(64)}, {astronomical_scores}, {scale(-0.7)}});
  planner.design("extreme_values", "sums of values that overflow or are flushed");
  planner.everywhere({{1, 1, 1, 20, 20, at_least(2, 64)}, {extreme_values}}, planner.slow_from(8));
  planner.design("large_products", "q*k kept in 16 bits before it is scaled");
  planner.everywhere({{1, 1, 1, 9, keys(20), head(64)}, {large_products}, {scale(1.7e-5)}});
  planner.design("subnormal_queries", "subnormal inputs read as zero");
  planner.everywhere({{1, 1, 1, 9, keys(20), head(64)}, {subnormal_queries}}, planner.slow_from(8));
  planner.design("negative_scale", "a maximum taken before a negative scale");
  planner.everywhere({{1, 1, 2, 9, between(8, 140, 8192), head(64)}, {ramps}, {scale(-0.7)}});
  planner.design("given_scale", "a scale of 0 or 1 that is taken for none");
  for (const double value : {0.0, 1.0, 0.125})
    planner.each_mode("", {{1, 1, 2, 9, at_least(2, 20), 64}, {scattered_masks}, {scale(value)}});
}

}  // namespace

void design_attention_values(AttentionPlanner& planner) {
  planner.design("random", "gross errors on ordinary values");
  planner.each_mode("", {{2, 2, 1, 64, 64, 64}}, {.ordinary = true});
  planner.each_mode("long", {{1, 1, 2, 257, 257, 64}},
                    {.tier = Tier::standard, .repeated = true, .ordinary = true});
  add_precision(planner);
  add_ranges_of_scores(planner);

  planner.design("visible_non_finite", "a visible NaN or infinity that is lost");
  planner.everywhere({{tries(4), 1, 2, 9, at_least(3, 9), head(64)}, {visible_non_finite}});
  // Fewer keys than any vector has lanes, so that only a loop's tail sees them.
  planner.once("in_short_rows", {{tries(4), 1, 2, 6, at_least(3, 3), head(8)},
                                 {visible_non_finite},
                                 {causal({"none", "top_left"})}});

  planner.design("sinks", "many faint keys that are lost beside a few dominant ones");
  planner.each_mode("", {{1, 3, 1, 21, keys(300), head(64)}, {sinks}});
  const AttentionOption sees_all = causal({"bottom_right", "none"});
  planner.once("in_a_long_cache", {{1, 3, 4, 2, keys(4200), head(64)}, {sinks}, {sees_all}});
  planner.once("on_whole_tiles", {{1, 1, 1, 128, keys(1024), head(64)}, {sinks}, {sees_all}});
  planner.once("in_a_longer_cache", {{1, 1, 8, 1, keys(33000), head(32)}, {sinks}, {sees_all}});
  planner.once("in_a_long_prefill", {{1, 3, 1, 512, keys(2048), head(64)}, {sinks}, {sees_all}},
               standard);

  planner.design("second_call", "state that is kept from one call to the next");
  constexpr Traits second = {.second_call = true};
  planner.each_mode("", {{2, 2, 2, 19, 45, 64}, {peaked}}, second);
  planner.once("of_whole_tiles", {{1, 1, 2, 128, 256, 128}, {peaked}}, second);
  planner.once("of_one_query", {{2, 2, 4, 1, 4200, 64}, {peaked}, {sees_all}}, second);
  planner.once(
      "of_many_batches",
      {{64, 1, 2, 1, keys(70), 64}, {peaked, ranges_if_any}, {if_taken(kv_end()), sees_all}},
      second);
  planner.once("with_ranges",
               {{3, 1, 2, 4, keys(300), 64},
                {peaked, key_ranges},
                {kv_end(), if_taken(kv_start()), sees_all}},
               second);
  planner.once("with_a_mask", {{2, 1, 2, 16, 64, 64}, {peaked, scattered_masks}, {mask("b1qk")}},
               second);
  planner.once("with_a_bias", {{2, 1, 2, 16, 64, 64}, {peaked, scattered_masks}, {bias("1hqk")}},
               second);
}

}  // namespace lastbit
