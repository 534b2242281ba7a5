// The attention cases that a kernel must ask for. Sizes are {B, Hkv, Hq/Hkv, Sq, Sk, D, P, Dv}.
#include <fmt/core.h>

#include "conformance/ops/attention/planner.hpp"

namespace lastbit {
namespace {

using namespace attention_designs;
using namespace attention_options;
using namespace need;

AttentionOption sees_all() { return causal({"bottom_right", "none"}); }
AttentionOption cap(double value) { return {"softcap", {value}}; }

// Every case of a design has its feature.
class Featured {
 public:
  Featured(AttentionPlanner& planner, std::string_view feature)
      : planner_(planner), feature_(feature) {}

  void design(std::string_view name, std::string_view fault) { planner_.design(name, fault); }
  void once(std::string_view variant, AttentionPlan plan, Traits traits = {}) {
    planner_.once(variant, finished(std::move(plan), traits), traits);
  }
  void each_mode(std::string_view variant, AttentionPlan plan, Traits traits = {}) {
    planner_.each_mode(variant, finished(std::move(plan), traits), traits);
  }

 private:
  AttentionPlan finished(AttentionPlan plan, Traits& traits) {
    traits.feature = feature_;
    plan.options.insert(with(feature_, turn_++));
    return plan;
  }

  AttentionPlanner& planner_;
  std::string_view feature_;
  std::size_t turn_ = 0;
};

void add_pages(Featured paged) {
  paged.design("pages", "a key read from the wrong page, or the wrong row of its page");
  paged.each_mode("", {{3, 2, 2, 19, at_least(2, 150), head(64)}, {lone_keys, ragged_lengths}},
                  {.repeated = true});
  paged.once("of_ordinary_values", {{2, 2, 4, 1, 256, 128}, {}, {sees_all()}}, {.ordinary = true});
  for (const Index page : {1, 5, 8, 32, 48, 64, 256})
    paged.once(fmt::format("of_{}", page),
               {{2, 2, 3, page % 2 == 0 ? 1 : 3, at_least(2, 2 * page + 35), head(32), edge(page)},
                {peaked, ragged_lengths},
                {sees_all()}});
  paged.once("of_a_prefill",
             {{2, 1, 2, 130, at_least(2, 261), head(64)}, {lone_keys}, {sees_all()}});
  paged.once(
      "of_a_long_cache",
      {{2, 1, 6, 1, at_least(1025, 4133), head(32)}, {lone_keys, ragged_lengths}, {sees_all()}});
  paged.once("of_a_second_call", {{4, 1, 2, 1, 200, 64}, {peaked, ragged_lengths}, {sees_all()}},
             {.second_call = true});
  paged.design("many_pages",
               "a page's number held in 16 bits, or a table that is longer than a block reads");
  paged.once("", {{at_least(33, 1100), 1, 1, 1, at_least(61, 61), 4, 1}, {peaked}, {sees_all()}});
  paged.once("of_one_sequence", {{1, 1, 2, 1, at_least(4200, 17000), 8, 4}, {flat}, {sees_all()}});
  paged.design("stale_page_tails", "old keys past a sequence's end that still count");
  paged.each_mode("",
                  {{tries(8), 1, 2, 2, between(8, 70, 8192), head(64)}, {ramps, ragged_lengths}});
  paged.once("of_one_query", {{tries(8), 2, 4, 1, 100, 128}, {flat, ragged_lengths}, {sees_all()}});
  paged.design("nan_page_tails", "a NaN that leaks from the unused rows of a page");
  paged.each_mode("", {{tries(8), 1, 2, 3, 70, 64}, {peaked, ragged_lengths, nan_tails}});
  paged.once("of_one_query",
             {{tries(8), 2, 4, 1, 600, 32}, {peaked, ragged_lengths, nan_tails}, {sees_all()}});
  paged.once("before_the_start", {{tries(6), 1, 2, 1, at_least(8, 100), 32},
                                  {key_ranges, nan_tails},
                                  {kv_start(), kv_end(), sees_all()}});
  paged.design("shared_pages", "a page that is taken to belong to one sequence");
  paged.once("", {{at_least(2, 4), 2, 2, 1, 200, 64}, {peaked, shared_pages}, {sees_all()}});
  paged.once(
      "of_a_prefill",
      {{at_least(2, 3), 1, 2, 20, 130, 32}, {peaked, ragged_lengths, shared_pages}, {sees_all()}});
  paged.design("unused_table_entries",
               "a page that is fetched though the sequence does not reach it");
  paged.once("",
             {{tries(8), 1, 2, 1, 200, 32}, {peaked, ragged_lengths, wild_entries}, {sees_all()}});
  paged.once("before_the_start", {{tries(10), 1, 2, 3, at_least(8, 100), 32},
                                  {key_ranges, wild_entries},
                                  {kv_start(), kv_end(), sees_all()}});
  paged.design("paged_options", "a window, a mask or a bias that counts in pages and not in keys");
  paged.each_mode(
      "",
      {{3, 1, 2, 5, between(8, 150, 8192), head(64)}, {ramps, ragged_lengths}, {window(37, 5)}});
  paged.once("with_a_mask",
             {{2, 1, 2, 5, 70, 32}, {peaked, scattered_masks}, {mask("b1qk"), sees_all()}});
  paged.once("with_a_bias",
             {{2, 1, 2, 5, 70, 32}, {peaked, scattered_masks}, {bias("1hqk"), sees_all()}});
  paged.design(large_offsets, large_offsets_fault);
  paged.once("of_one_sequence", {{1, 2, 2, 1, 200, 64}, {peaked}, {sees_all()}}, at_large_offsets);
  paged.once("", {{2, 2, 2, 1, 200, 64}, {peaked}, {sees_all()}}, at_large_offsets);
  paged.once("of_a_prefill",
             {{2, 1, 2, 40, 200, 128}, {peaked}, {sees_all(), if_taken(with("fp8_kv"))}},
             at_large_offsets);
}

void add_packing(AttentionPlanner& planner, std::string_view feature, std::string_view name) {
  Featured packed(planner, feature);
  // With packed queries alone, the keys' lengths come from kv_end or the pages.
  const AttentionOption ends = feature == "q_offsets"
                                   ? if_taken(kv_end())
                                   : AttentionOption{"kv_end", one_of({"none", "given"})};
  packed.design(name, "a position, a mask or a length that is the batch's and not the sequence's");
  packed.each_mode(
      "", {{tries(8), 2, 2, 37, between(8, 70, 8192), head(32)}, {ramps, ragged_lengths}, {ends}},
      {.repeated = true});
  packed.each_mode(
      "of_a_prefill",
      {{5, 1, 2, 131, between(8, 131, 8192), head(64)}, {ramps, ragged_lengths}, {ends}});
  packed.once("of_ordinary_values", {{3, 2, 2, 64, 64, 128}, {ragged_lengths}, {ends}},
              {.ordinary = true});
  packed.each_mode("in_a_window", {{5, 1, 2, 37, between(8, 70, 8192), head(32)},
                                   {ramps, ragged_lengths},
                                   {ends, window(9, 2)}});
  packed.once("in_ranges", {{5, 1, 2, 9, between(8, 70, 8192), head(32)},
                            {ramps, key_ranges, ragged_lengths},
                            {kv_start(), kv_end(), sees_all()}});
  packed.once("between_empty_ones",
              {{at_least(3, 6), 1, 2, 20, 45, 32}, {peaked, empty_ends}, {ends}});
  packed.once("of_many", {{at_least(33, 1100), 1, 2, 3, 5, 8}, {peaked, ragged_lengths}, {ends}});
  packed.once("of_many_tokens", {{at_least(33, 300), 1, 1, at_least(500, 520), 3, 4},
                                 {peaked, ragged_lengths},
                                 {ends, causal({"none", "top_left"})}});
  packed.once("beside_nans", {{tries(4), 1, 2, 9, at_least(3, 9), head(32)},
                              {visible_non_finite, ragged_lengths},
                              {ends}});
  packed.once("of_a_second_call", {{5, 1, 2, 40, 40, 64}, {peaked, ragged_lengths}, {ends}},
              {.second_call = true});
}

void add_quantised(AttentionPlanner& planner) {
  Featured cache(planner, "fp8_kv");
  const AttentionOption keys = if_taken(with("k_scale"));
  const AttentionOption values = if_taken(with("v_scale"));
  cache.design("fp8_cache",
               "an FP8 code that is decoded wrongly, or weights that are rounded to FP8");
  for (const char* format : {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"}) {
    const AttentionOption one = {"fp8_kv", one_of({format})};
    cache.once(format, {{2, 2, 2, 3, 70, 64}, {peaked}, {one, keys, values, sees_all()}},
               {.ordinary = true});
    cache.once(fmt::format("of_every_{}", format),
               {{1, 1, 2, 9, 1, at_least(2, 64)},
                {[format](Random&, AttentionDraft& draft) {
                  const Format& codes = format_of(format_named(format));
                  draft.fill("v", [&](Place at) {
                    return codes.decode(at.column * 37 % 64 * 2 % 120 + at.column % 2 * 129);
                  });
                }},
                {one, sees_all()}});
  }
  cache.once("with_faint_weights",
             {{1, 1, 2, 24, at_least(8, 24), head(64)}, {faint_weights}, {values, sees_all()}});
  cache.once("with_nans",
             {{tries(4), 1, 2, 9, at_least(3, 9), head(32)}, {visible_non_finite}, {sees_all()}});
  cache.once("of_a_prefill", {{1, 1, 2, 128, 256, 128}, {peaked}, {keys, values, sees_all()}});
  cache.once("of_one_query", {{2, 2, 4, 1, 2100, 64}, {peaked}, {keys, values, sees_all()}});
  for (const auto& [feature, name] :
       {std::pair("k_scale", "key_scales"), {"v_scale", "value_scales"}}) {
    Featured scaled(planner, feature);
    scaled.design(name, "a scale of the cache that is ignored, rounded or taken from another head");
    const AttentionOption narrow = if_taken(with("fp8_kv"));
    for (const char* axes : {"by_sequence", "of_the_tensor", "by_head"})
      scaled.once(axes, {{2, 3, 2, 5, 40, 32}, {peaked}, {narrow, sees_all()}});
    scaled.once("of_one_key", {{2, 2, 2, 8, 1, 64}, {}, {sees_all()}});
    scaled.once("of_large_scores",
                {{1, 2, 1, 16, at_least(8, 20), head(64)}, {close_large_scores}, {sees_all()}});
    scaled.once("of_one_query", {{2, 2, 4, 1, 2100, 32}, {peaked}, {narrow, sees_all()}});
    scaled.once("of_whole_tiles", {{1, 2, 1, 128, 128, 64}, {peaked}, {narrow}});
  }
}

void add_scores(AttentionPlanner& planner) {
  Featured capped(planner, "softcap");
  capped.design("soft_cap", "a soft cap that is left out, rough, or applied at the wrong step");
  capped.each_mode("", {{1, 2, 2, 21, 70, 64}, {peaked}, {cap(2.5)}}, {.ordinary = true});
  capped.once("of_large_scores",
              {{1, 2, 1, 16, at_least(8, 20), head(64)}, {close_large_scores}, {cap(300)}});
  capped.once("of_huge_scores",
              {{1, 1, 2, 20, at_least(8, 70), head(64)}, {huge_scores}, {cap(50)}});
  capped.once(
      "of_faint_weights",
      {{1, 1, 2, 24, at_least(8, 24), head(64)}, {faint_weights}, {cap(30), scale(0.3013)}});
  capped.once("with_a_bias",
              {{1, 1, 2, 9, 40, 32}, {peaked, scattered_masks}, {cap(2.5), bias("1hqk")}});
  capped.once("with_a_mask",
              {{1, 1, 2, 21, 40, 32}, {peaked, boolean_mask}, {cap(1.5), mask("bhqk")}});
  capped.once("of_whole_tiles", {{1, 1, 1, 128, 256, 128}, {peaked}, {cap(5), sees_all()}});
  capped.once("of_one_query", {{2, 1, 4, 1, 2100, 32}, {peaked}, {cap(5), sees_all()}});

  Featured sunk(planner, "sinks");
  sunk.design("learned_sinks", "a sink that is left out, scaled, or counted once for each split");
  sunk.each_mode("", {{2, 2, 4, 9, 40, 64}}, {.ordinary = true});
  sunk.once("of_whole_tiles", {{1, 1, 3, 128, 256, 64}, {}, {sees_all()}});
  for (const Index keys : {300, 4200})
    sunk.once(fmt::format("beside_{}", keys), {{1, 2, 4, 1, keys, 32}, {flat}, {sees_all()}});
  sunk.once("in_a_window",
            {{1, 1, 7, 40, at_least(12, 300), 32}, {peaked}, {window(7, 0), sees_all()}});
  sunk.once("under_a_cap",
            {{1, 1, 7, 5, 40, 32}, {peaked}, {if_taken(cap(2.5)), if_taken(scale(0.3))}});
  sunk.design("lone_sinks", "a row that sees only its sink");
  sunk.once("", {{1, 1, 7, 20, 9, 32}, {peaked}, {causal({"bottom_right"})}});
  sunk.once(
      "in_empty_ranges",
      {{tries(10), 1, 3, 1, at_least(8, 70), 32}, {peaked, key_ranges}, {kv_end(), sees_all()}});

  Featured sloped(planner, "alibi_slopes");
  sloped.design("alibi", "a slope from the wrong head, or a distance from the wrong corner");
  sloped.each_mode("", {{2, 2, 3, 21, 70, 32}}, {.ordinary = true});
  sloped.each_mode("of_more_queries", {{2, 1, 2, 45, 20, 32}});
  sloped.once("in_ranges", {{3, 1, 3, 5, at_least(8, 70), 32},
                            {key_ranges},
                            {kv_end(), if_taken(kv_start()), causal({"none", "bottom_right"})}});
  sloped.once("of_whole_tiles", {{1, 1, 2, 128, 256, 64}, {}, {sees_all()}});
  sloped.once("of_one_query", {{2, 1, 7, 1, 4200, 32}, {}, {sees_all()}});
  sloped.once(
      "under_a_cap",
      {{1, 1, 4, 9, 70, 32}, {peaked}, {if_taken(cap(2.5)), if_taken(scale(0.3)), sees_all()}});
  sloped.once("far_from_its_keys",
              {{1, 1, 4, 9, at_least(300, 4203), 32}, {}, {causal({"top_left"})}});

  Featured latent(planner, "value_size");
  latent.design("value_sizes", "a value size that is taken for the key size, or sets the scale");
  for (const auto& [depth, width] :
       std::vector<std::array<Index, 2>>{{192, 128}, {64, 128}, {96, 64}, {32, 7}, {16, 200}})
    latent.once(fmt::format("{}_{}", depth, width),
                {{2, 2, 2, 19, 70, edge(depth), 16, edge(width)}, {peaked}}, {.ordinary = true});
  latent.once("of_a_latent_cache", {{2, 1, 16, 1, 130, edge(576), 64, edge(512)},
                                    {peaked},
                                    {if_taken(with("block_table")), sees_all()}});
  latent.once("of_whole_tiles",
              {{1, 1, 1, 128, 256, edge(192), 16, edge(128)}, {peaked}, {sees_all()}});
}

// Each has its first feature, and whichever of the others the kernel takes.
void add_mixes(AttentionPlanner& planner) {
  const std::vector<std::pair<const char*, Names>> mixes = {
      {"paged_decode_mix", {"block_table", "fp8_kv", "k_scale", "v_scale", "sinks", "softcap"}},
      {"chunked_prefill_mix",
       {"q_offsets", "block_table", "alibi_slopes", "fp8_kv", "k_scale", "v_scale"}},
      {"packed_prefill_mix",
       {"kv_offsets", "value_size", "softcap", "sinks", "alibi_slopes", "k_scale", "v_scale"}}};
  for (const auto& [name, features] : mixes) {
    Featured mixed(planner, features[0]);
    mixed.design(name, "a feature that goes wrong beside another, as models combine them");
    const Index queries = features[0] == "block_table" ? 1 : 20;
    for (const std::size_t turn : {0, 1, 2}) {
      AttentionPlan plan = {{5, 2, 2, queries, turn == 2 ? 600 : 90, 32, 16, 48},
                            {peaked, ragged_lengths, nan_tails},
                            {sees_all()}};
      for (const std::string_view other : std::span(features).subspan(1))
        plan.options.insert(if_taken(other == "softcap" ? cap(4) : with(other, turn)));
      if (turn == 1) plan.options.insert(if_taken(window(24, 0)));
      mixed.once(std::to_string(turn), plan);
    }
  }
}

}  // namespace

void design_attention_serving(AttentionPlanner& planner) {
  add_pages({planner, "block_table"});
  add_packing(planner, "q_offsets", "packed_queries");
  add_packing(planner, "kv_offsets", "packed_batches");
  if (planner.dtype() != DType::f64) add_quantised(planner);
  add_scores(planner);
  add_mixes(planner);
}

}  // namespace lastbit
