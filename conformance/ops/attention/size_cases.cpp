// The attention cases that are about lengths and counts. Sizes are {B, Hkv, Hq/Hkv, Sq, Sk, D}.
#include <fmt/core.h>

#include "conformance/ops/attention/planner.hpp"

namespace lastbit {
namespace {

using namespace attention_designs;
using namespace attention_options;
using namespace need;

void add_lengths(AttentionPlanner& planner) {
  planner.design("each_key_alone",
                 "a key that is dropped, repeated or paired with another's value");
  planner.each_mode("", {{1, 1, 2, 135, at_least(2, 261), head(64)}, {lone_keys}});
  planner.each_mode("of_a_long_prefill", {{1, 1, 2, 520, at_least(2, 530), head(64)}, {lone_keys}},
                    standard);
  planner.design("lengths", "a length just below, at or just above a tile's edge");
  const std::vector<std::array<Index, 2>> lengths = {{1, 1},    {15, 17},  {16, 16}, {31, 33},
                                                     {32, 64},  {33, 31},  {63, 65}, {65, 63},
                                                     {17, 127}, {16, 128}, {8, 256}, {2, 513}};
  for (const auto& [queries, keys] : lengths)
    planner.each_mode(
        fmt::format("{}x{}", queries, keys),
        {{1, 1, 2, edge(queries), edge(keys), keys % 3 == 1 ? 128 : 64}, {lone_keys}});

  // A top-left mask leaves a few queries only their first keys.
  const AttentionOption sees_all = causal({"none", "bottom_right"});
  planner.design("long_flat_rows", "sums over the keys that are kept in a narrow format");
  planner.each_mode("", {{1, 1, 1, 2, at_least(256, 4133), 64}, {flat}, {sees_all}});
  planner.once("of_a_prefill",
               {{1, 1, 1, 300, at_least(256, 300), 64}, {flat}, {causal({"top_left"})}});
  planner.once("of_a_long_cache", {{1, 1, 2, 1, at_least(256, 16411), 32}, {flat}, {sees_all}});
  planner.design("rising_maximum", "earlier sums that are not rescaled for a new maximum");
  planner.each_mode("", {{1, 1, 2, 2, between(65, 1100, 8192), head(64)}, {ramps}, {sees_all}});
  planner.each_mode("of_peaked_rows",
                    {{1, 1, 2, 3, at_least(65, 1025), 128}, {peaked}, {sees_all}});
  planner.design("long_cache", "keys that are lost when thousands are split among blocks");
  planner.once("", {{2, 1, 6, 1, at_least(1025, 4133), head(64)}, {lone_keys}, {sees_all}},
               {.repeated = true});
  planner.once("of_whole_tiles", {{1, 2, 4, 1, at_least(1025, 8192), head(128)},
                                  {lone_keys},
                                  {causal({"bottom_right", "none"})}});
  planner.once("of_several_queries", {{1, 1, 4, 8, at_least(1025, 20001), head(16)},
                                      {lone_keys},
                                      {causal({"bottom_right", "none"})}});
  planner.design("keys_past_16_bits",
                 "a key's position held in 16 bits, or too many splits of the keys");
  planner.once("",
               {{1, 1, 8, 1, at_least(65537, 131201), at_least(18, 18)}, {lone_keys}, {sees_all}});
  planner.once(
      "in_flat_rows",
      {{1, 1, 2, 1, at_least(65537, 66000), 16}, {flat}, {causal({"bottom_right", "none"})}});
}

// A case that is long on one axis is short on the others, which keeps it cheap.
void add_counts(AttentionPlanner& planner) {
  const AttentionOption any_mode = causal({"none", "bottom_right", "top_left"});
  planner.design("many_batches", "more batches than a scheduler has slots for");
  planner.once("", {{at_least(33, 4200), 1, 2, 1, 3, 8}, {peaked}, {any_mode}});
  planner.once("with_ranges", {{at_least(33, 4200), 1, 1, 1, at_least(8, 8), 8},
                               {peaked, key_ranges},
                               {kv_end(), if_taken(kv_start()), any_mode}});
  planner.once("with_masks", {{at_least(33, 1100), 1, 1, 2, 5, 8},
                              {peaked, scattered_masks},
                              {if_taken(mask("b11k")), if_taken(bias("b11k")), any_mode}});
  planner.once("of_long_rows", {{at_least(33, 140), 1, 2, 1, 600, 16},
                                {peaked, ranges_if_any},
                                {if_taken(kv_end()), any_mode}});
  planner.design("many_heads", "more heads than a scheduler has slots for");
  planner.once("", {{1, at_least(33, 1100), 1, 2, 3, 8},
                    {peaked, scattered_masks},
                    {if_taken(bias("1h1k")), any_mode}});
  planner.once("in_groups", {{2, at_least(9, 40), 4, 3, 5, 16}, {peaked}});
  planner.design("grid_past_16_bits",
                 "batches or heads past the 65,535 blocks of a grid's y and z");
  planner.once("of_batches", {{at_least(65537, 65600), 1, 1, 1, 2, 4}, {peaked}, {any_mode}});
  planner.once("of_heads", {{1, at_least(65537, 65600), 1, 1, 2, 4}, {peaked}, {any_mode}});
  planner.once(
      "of_both",
      {{at_least(2049, 2100), at_least(4, 4), at_least(8, 8), 1, 2, 4}, {peaked}, {any_mode}});
  planner.design("many_queries",
                 "a query's position held in too few bits, or too many tiles of queries");
  planner.once("", {{1, 1, 1, at_least(1025, 65700), 5, 8}, {peaked}, {any_mode}});
  planner.once(
      "under_a_mask",
      {{1, 1, 1, at_least(1025, 65700), 5, 8}, {peaked}, {causal({"top_left", "bottom_right"})}});
}

void add_heads(AttentionPlanner& planner) {
  planner.design("grouped_heads", "a query head paired with the wrong key head");
  planner.each_mode("", {{2, at_least(2, 2), at_least(2, 3), 17, 33, 64}, {peaked}},
                    {.repeated = true});
  planner.each_mode("of_one_query", {{3, at_least(2, 3), at_least(2, 2), 1, 65, 128}, {peaked}});
  planner.once("in_long_rows", {{1, at_least(2, 2), at_least(2, 2), 257, 258, 16}, {peaked}});
  planner.design("head_ratios", "a group of heads that does not fill its tile, or overfills it");
  for (const auto& [key_heads, group] : std::vector<std::array<Index, 2>>{{8, 4},
                                                                          {2, 5},
                                                                          {2, 6},
                                                                          {4, 7},
                                                                          {8, 8},
                                                                          {2, 12},
                                                                          {2, 16},
                                                                          {2, 24},
                                                                          {1, 32},
                                                                          {1, 71},
                                                                          {1, 128}})
    for (const Index queries : {1, 3})
      planner.once(fmt::format("{}_to_{}_of_{}", key_heads * group, key_heads, queries),
                   {{1, key_heads, between(std::min<Index>(group, group / 2 + 2), group, unbounded),
                     queries, 40, queries == 1 ? 128 : 64},
                    {peaked},
                    {causal({"bottom_right", "none", "top_left"})}});
  planner.design("head_sizes", "the tail of a head that is dropped, or a wrong default scale");
  for (const Index size : {1, 3, 16, 32, 33, 64, 72, 80, 96, 127, 128, 129, 192, 256})
    planner.once(std::to_string(size), {{1, 1, 2, 5, 19, edge(size)}, {peaked}});
  for (const Index size : {64, 96, 128, 256})
    planner.once(fmt::format("{}_in_several_tiles", size),
                 {{1, 1, 1, 70, 200, edge(size)}, {peaked}});
}

}  // namespace

void design_attention_sizes(AttentionPlanner& planner) {
  add_lengths(planner);
  add_counts(planner);
  add_heads(planner);
  constexpr Traits empty = {.empty = true};
  planner.design("no_keys", "outputs that are left unwritten when there are no keys");
  planner.each_mode("", {{1, 1, 2, 3, 0, 64}}, empty);
  planner.design("no_queries", "a launch of no blocks");
  planner.each_mode("", {{1, 1, 2, 0, 5, 64}}, empty);
  planner.once("or_batches",
               {{0, 1, 2, 3, 5, 64}, {}, {causal({"none", "top_left", "bottom_right"})}}, empty);
}

}  // namespace lastbit
