// The attention cases that are about which keys a query sees. Sizes are {B, Hkv, Hq/Hkv, Sq, Sk,
// D}.
#include <fmt/core.h>

#include "conformance/ops/attention/planner.hpp"

namespace lastbit {
namespace {

using namespace attention_designs;
using namespace attention_options;
using namespace need;

constexpr Traits repeated = {.repeated = true};
constexpr Traits each_choice = {.each_choice = true};

// In longer rows a ramp's scores make the bound too wide to tell one key from the next.
Need ramp(Index wanted) { return between(8, wanted, 8192); }
// A top-left mask leaves a few queries only their first keys.
AttentionOption sees_all() { return causal({"bottom_right", "none"}); }

void add_causal(AttentionPlanner& planner) {
  planner.design("edges", "a causal mask that is off by one, or aligned to the wrong corner");
  planner.each_mode("", {{1, 1, 2, 259, ramp(270), head(64)}, {ramps}}, each_choice);
  planner.each_mode("of_more_queries", {{1, 2, 1, 75, ramp(41), head(64)}, {ramps}});
  planner.each_mode("of_a_square", {{1, 1, 2, 129, ramp(129), head(64)}, {ramps}});
  planner.each_mode("of_one_query", {{2, 2, 2, 1, ramp(300), head(128)}, {ramps}});
  planner.design("aligned_edges", "a mask that is wrong on the fast path for whole tiles");
  planner.each_mode("", {{1, 1, 2, 128, ramp(384), head(128)}, {ramps}});
  planner.each_mode("of_a_square", {{1, 1, 1, 256, at_least(2, 256), head(64)}, {keys_at_edges}},
                    each_choice);
  planner.once(
      "of_more_queries",
      {{1, 1, 2, 256, ramp(128), head(64)}, {ramps}, {causal({"bottom_right", "top_left"})}});
  planner.design("distant_edges", "a causal mask that goes wrong after many tiles");
  planner.once("", {{1, 1, 1, 1100, at_least(513, 1100), head(16)},
                    {keys_at_edges},
                    {causal({"top_left", "bottom_right"})}});
  planner.once(
      "of_a_chunk",
      {{1, 1, 2, 20, at_least(513, 8300), head(32)}, {keys_at_edges}, {causal({"bottom_right"})}});
  planner.each_mode("of_a_long_prefill",
                    {{1, 1, 1, 4200, at_least(513, 4200), head(16)},
                     {keys_at_edges},
                     {causal({"top_left", "bottom_right"})}},
                    standard);
  planner.design("nans_after_the_diagonal", "a NaN that leaks through the causal mask");
  planner.each_mode("", {{tries(3), 1, 1, at_least(2, 40), at_least(2, 70), head(64)},
                         {nans_out_of_reach},
                         {causal({"top_left", "bottom_right"})}});
}

void add_windows(AttentionPlanner& planner) {
  planner.design("window_edges", "a window that is off by one");
  planner.each_mode("", {{1, 1, 2, 133, ramp(150), head(64)}, {ramps}, {window(37, 5)}},
                    each_choice);
  for (const Window sides : {Window{0, 0}, Window{16, -1}, Window{-1, 3}, Window{1, 0}})
    planner.each_mode(
        "", {{1, 1, 2, 37, ramp(45), head(64)}, {ramps}, {window(sides.left, sides.right)}});
  planner.each_mode("of_more_queries", {{1, 1, 2, 45, ramp(20), head(8)}, {ramps}, {window(4, 2)}});
  planner.each_mode("of_one_query", {{3, 1, 2, 1, ramp(300), head(64)},
                                     {ramps, ranges_if_any},
                                     {window(64, 64), if_taken(kv_start()), if_taken(kv_end())}});
  planner.each_mode("of_long_rows",
                    {{1, 1, 2, 300, ramp(333), head(64)}, {ramps}, {window(128, 63)}}, standard);
  planner.design("aligned_windows", "a window that is wrong when it spans whole tiles");
  for (const Window sides : {Window{128, 0}, Window{127, 0}, Window{64, 64}})
    planner.once("", {{1, 1, 2, 256, between(130, 256, 8192), head(64)},
                      {ramps},
                      {window(sides.left, sides.right)}});
  planner.design("flat_window", "a window of the wrong width");
  planner.each_mode("", {{1, 1, 1, 40, at_least(12, 40), 64}, {flat}, {window(7, 3)}});
  planner.once("wider_than_the_row", {{1, 1, 2, 20, 33, 64}, {peaked}, {window(1000, 1000)}});
  planner.design("window_in_a_long_cache", "a window that goes wrong far from the first key");
  planner.each_mode("", {{1, 1, 2, 2, between(1100, 2100, 8192), head(64)},
                         {ramps},
                         {window(1030, 1500), sees_all()}});
  planner.once("", {{1, 1, 5, 3, at_least(4200, 9000), head(32)},
                    {keys_at_edges},
                    {window(4095, 0), causal({"bottom_right"})}});
  planner.once("of_a_prefill", {{1, 1, 1, 2200, at_least(600, 2200), head(16)},
                                {keys_at_edges},
                                {window(256, 0), causal({"top_left", "bottom_right", "none"})}});
  planner.design("nans_behind_the_window", "a NaN that leaks through the window");
  planner.on_other_paths({{tries(3), 1, 1, 40, at_least(140, 150), head(64)},
                          {nans_out_of_reach},
                          {window(100, 0), causal({"bottom_right"})}});
  planner.each_mode(
      "", {{tries(3), 1, 1, 40, at_least(24, 150), head(64)}, {nans_out_of_reach}, {window(9, 2)}});
  planner.once("of_one_query", {{tries(3), 1, 2, 1, at_least(110, 300), head(64)},
                                {nans_out_of_reach},
                                {window(100, 0), causal({"bottom_right"})}});
}

void add_ranges(AttentionPlanner& planner) {
  planner.design("range_edges", "a range of keys that is off by one, or is another batch's");
  planner.each_mode("",
                    {{tries(10), 1, 2, 3, ramp(270), head(64)},
                     {ramps, key_ranges},
                     {kv_end(), if_taken(kv_start())}},
                    repeated);
  planner.each_mode(
      "of_a_prefill",
      {{3, 1, 2, 70, ramp(75), head(64)}, {ramps, key_ranges}, {kv_start(), if_taken(kv_end())}});
  planner.each_mode("of_the_start",
                    {{2, 1, 2, 19, ramp(40), head(64)}, {ramps, key_ranges}, {kv_start()}});
  planner.each_mode("of_the_end",
                    {{3, 1, 2, 19, ramp(41), head(64)}, {ramps, key_ranges}, {kv_end()}});
  planner.design("aligned_ranges", "a range of keys that is wrong when it spans whole tiles");
  planner.each_mode("", {{tries(4), 1, 2, 16, between(256, 512, 8192), head(64)},
                         {ramps, aligned_ranges},
                         {kv_end(), if_taken(kv_start())}});
  planner.design("garbage_outside_ranges", "a NaN that leaks from outside the range of keys");
  planner.each_mode("", {{tries(10), 1, 2, 5, at_least(8, 71), 64},
                         {key_ranges, garbage_outside_ranges},
                         {kv_end(), if_taken(kv_start())}});
  planner.once("in_a_long_cache", {{tries(5), 1, 2, 1, at_least(8, 4200), 32},
                                   {key_ranges, garbage_outside_ranges},
                                   {kv_end(), if_taken(kv_start()), sees_all()}});
  planner.once(
      "before_the_start",
      {{3, 1, 2, 5, at_least(8, 71), 64}, {key_ranges, garbage_outside_ranges}, {kv_start()}});
}

void add_masks(AttentionPlanner& planner) {
  planner.design("mask_edges", "a mask that is read wrongly, or a row that it empties");
  planner.each_mode("", {{2, 1, 2, 21, ramp(141), head(64)}, {ramps, boolean_mask}, {mask("bhqk")}},
                    repeated);
  planner.once("of_padding",
               {{7, 1, 2, 5, ramp(128), head(64)}, {ramps, boolean_mask}, {mask("b11k")}});
  planner.once("of_whole_tiles",
               {{1, 1, 2, 128, ramp(256), head(64)}, {ramps, boolean_mask}, {mask("11qk")}});
  planner.each_mode("of_long_rows",
                    {{1, 1, 2, 260, ramp(271), head(64)}, {ramps, boolean_mask}, {mask("bhqk")}},
                    standard);
  planner.design("bias_edges", "a bias of -inf that does not hide its key");
  planner.each_mode("",
                    {{2, 1, 2, 21, ramp(141), head(64)}, {ramps, infinite_bias}, {bias("bhqk")}});
  planner.once("of_whole_tiles",
               {{1, 1, 2, 128, ramp(256), head(64)}, {ramps, infinite_bias}, {bias("11qk")}});
  planner.design("finite_bias_hides_nothing", "a large finite bias that is taken for a mask");
  planner.everywhere({{1, 1, 2, 16, at_least(8, 70), 64},
                      {finite_bias},
                      {bias("bhqk"), bias_types({"wide", "own"})}});
  planner.design("hidden_giants", "a masked key with a huge score that still counts");
  planner.everywhere({{1, 1, 2, 9, at_least(4, 37), head(64)}, {hidden_giants}, {mask("111k")}},
                     planner.slow_from(4));
  planner.design("hidden_nans", "a NaN that leaks through the mask");
  planner.everywhere(
      {{tries(3), 1, 2, 9, at_least(4, 37), head(64)}, {hidden_nans}, {mask("111k")}});
  const Names shapes = {"11qk", "b11k", "1h1k", "bhq1", "1hq1", "bh11", "1hqk", "b1qk", "111k"};
  planner.design("broadcast_mask", "a mask that is broadcast along the wrong axis");
  for (const std::string_view axes : shapes)
    planner.once(axes, {{2, 2, 2, 7, 9, 64}, {scattered_masks}, {mask(axes)}});
  planner.design("broadcast_bias", "a bias that is broadcast along the wrong axis");
  for (const std::string_view axes : shapes)
    planner.once(axes, {{2, 2, 2, 7, 9, 64},
                        {scattered_masks},
                        {bias(axes), bias_types(axes[0] == 'b' ? Names{"own", "wide"}
                                                               : Names{"f16", "own", "wide"})}});
}

// Kernels have separate paths for prefill, for whole tiles and for decoding, and each path has to
// get each option right, alone and beside the others.
void add_mixes(AttentionPlanner& planner) {
  planner.design("mixed_options", "an option that goes wrong beside another, or on one path only");
  const std::vector<std::pair<const char*, AttentionPlan::Sizes>> paths = {
      {"prefill", {2, 2, 2, 37, at_least(8, 200), head(64)}},
      {"tiles", {1, 1, 2, 128, at_least(8, 256), head(64)}},
      {"long_prefill", {1, 1, 1, 530, at_least(8, 600), head(16)}},
      {"decode", {2, 1, 5, 1, at_least(8, 4200), head(32)}}};
  // The letters are for the mask, the bias, the start, the end, the window and the scale.
  const Names mixes = {"mbsewc", "bw", "me", "sec", "bec", "wse", "mb", "mw", "b", "m", "wc"};
  for (const auto& [path, sizes] : paths)
    for (std::size_t i = 0; i < mixes.size(); ++i) {
      const std::map<char, AttentionOption> options = {{'m', mask(i % 2 == 0 ? "b1qk" : "b11k")},
                                                       {'b', bias(i % 2 == 0 ? "1h1k" : "bhqk")},
                                                       {'s', kv_start()},
                                                       {'e', kv_end()},
                                                       {'w', window(sizes.keys.wanted / 3, 9)},
                                                       {'c', scale(0.3)}};
      AttentionPlan plan = {sizes, {ranges_if_any, keys_at_edges, scattered_masks}};
      // The first mix has whatever the kernel takes. The others would only repeat it.
      for (const char letter : mixes[i])
        plan.options.insert(i == 0 ? if_taken(options.at(letter)) : options.at(letter));
      if (sizes.queries.wanted == 1) plan.options.insert(sees_all());
      planner.once(fmt::format("{}_{}", path, mixes[i]), plan);
    }
}

}  // namespace

void design_attention_masks(AttentionPlanner& planner) {
  add_causal(planner);
  add_windows(planner);
  add_ranges(planner);
  add_masks(planner);
  add_mixes(planner);
}

}  // namespace lastbit
