// The cases of attention_backward. Sizes are {B, Hkv, Hq/Hkv, Sq, Sk, D, P, Dv}.
#include <fmt/core.h>

#include "conformance/generate/rows.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/planner.hpp"

namespace lastbit {
namespace {

using namespace attention_designs;
using namespace attention_options;
using namespace need;

AttentionOption sees_all() { return causal({"none", "bottom_right"}); }
AttentionOption sees_first() { return causal({"none", "top_left"}); }
AttentionOption cap(double value) { return {"softcap", {value}}; }

double sign_of(Index position) { return position % 2 == 0 ? 1 : -1; }

// A sum of one large term and many small ones, all of one sign. In some column the small terms of
// any tile come to just under half a step of the large one, in the input's format.
double large_or_small(const AttentionDraft& draft, Place at, Index length) {
  const double lost = 0.9 * std::max(draft.format.unit_roundoff(), 0x1p-11);
  const bool is_large = at.row == (at.column % 2 == 0 ? 0 : length - 1);
  return is_large ? 260 : std::ldexp(256 * lost, -static_cast<int>(at.column / 2 % 8));
}

// The weights are equal, and z has the sign of its key, so that each term of dq is positive.
void small_terms_of_dq(Random&, AttentionDraft& draft) {
  const Index keys = draft.size.keys;
  draft.fill("q", [](Place) { return 0; });
  draft.fill("k", [&](Place at) { return sign_of(at.row) * large_or_small(draft, at, keys); });
  draft.fill("v", [](Place at) { return at.column == 0 ? sign_of(at.row) : 0; });
  draft.fill("dy", [&](Place at) {
    return at.column == 0 ? static_cast<double>(keys) / 8 / draft.scale : 0;
  });
}

// Every row has the same z for a key. The first column of dy makes it, and the others fill dv.
void small_terms_of_keys(Random&, AttentionDraft& draft) {
  const Index queries = draft.size.queries;
  draft.fill("k", [](Place) { return 0; });
  draft.fill("q", [&](Place at) { return large_or_small(draft, at, queries); });
  draft.fill("v", [](Place at) { return at.column == 0 ? sign_of(at.row) : 0; });
  draft.fill("dy", [&](Place at) {
    return at.column == 0 ? 1 / draft.scale : large_or_small(draft, at, queries);
  });
}

// With a mean in k, v and dy, d is large, and an error in it moves every dq.
void large_d(Random& random, AttentionDraft& draft) {
  for (const char* name : {"k", "v", "dy"})
    draft.fill(name, [&](Place) { return 1 + random.bell() / 2; });
}

// Few columns keep the error of each dot product small, so that the bound is sharp.
void few_columns(Random& random, AttentionDraft& draft) {
  draft.fill("dy", [&](Place at) {
    return at.column % draft.size.depth < 2 || at.column + 1 == draft.size.depth ? random.bell()
                                                                                 : 0;
  });
}

// As with and without loss scaling.
void far_gradients(Random& random, AttentionDraft& draft) {
  const bool narrow = draft.format.dtype == DType::f16;
  draft.fill("dy", [&](Place at) {
    return std::ldexp(random.bell(), at.batch % 2 == 0 ? (narrow ? 7 : 40) : (narrow ? -7 : -40));
  });
}

// Two cases in three are given the stored y and lse.
class Designer {
 public:
  explicit Designer(Suite& suite) : planner_(suite) {}

  void design() && {
    add_values();
    add_sums();
    add_masks();
    add_sizes();
    add_features();
  }

 private:
  static AttentionPlan stored(AttentionPlan plan, bool given) {
    if (given) plan.options.insert(if_taken(with("y")));
    return plan;
  }
  void once(std::string_view variant, const AttentionPlan& plan, Traits traits = {}) {
    planner_.once(variant, stored(plan, turn_++ % 3 != 2), traits);
  }
  void each_mode(std::string_view variant, const AttentionPlan& plan, Traits traits = {}) {
    planner_.each_mode(variant, stored(plan, turn_++ % 3 != 2), traits);
  }
  void both_ways(std::string_view variant, const AttentionPlan& plan, Traits traits = {}) {
    planner_.once(variant, stored(plan, true), traits);
    planner_.once(variant.empty() ? "rerun" : fmt::format("{}_rerun", variant), plan, traits);
  }

  void add_values() {
    planner_.design("random", "gross errors on ordinary values");
    each_mode("", {{2, 2, 1, 64, 64, 64}}, {.repeated = true, .ordinary = true});
    both_ways("peaked", {{1, 2, 2, 33, 70, 32}, {peaked}, {sees_all()}}, {.ordinary = true});
    once("long", {{1, 1, 2, 513, 513, 128}},
         {.tier = Tier::standard, .repeated = true, .ordinary = true});
    planner_.design("row_sums", "a d that is left out, rounded, or taken from another row");
    both_ways("", {{1, 1, 2, 21, 40, 32}, {large_d}, {sees_all()}});
    both_ways("of_few_columns", {{1, 1, 2, 21, 9, 16}, {large_d, few_columns}, {sees_all()}});
    planner_.design("single_key", "a NaN or noise where a row has one key, and its dq is 0");
    both_ways("", {{2, 1, 2, 19, 1, 64}, {}, {sees_first()}});
    planner_.design("large_scores", "weights rebuilt from a narrow lse, or without it");
    both_ways("", {{1, 2, 1, 16, at_least(8, 20), head(32)},
                   {close_large_scores, few_columns},
                   {sees_all()}});
    once("of_whole_tiles", {{1, 1, 1, 128, at_least(8, 128), head(64)}, {close_large_scores}});
    once("that_are_faint",
         {{1, 1, 2, 24, at_least(8, 24), head(32)}, {faint_weights}, {sees_all()}});
    planner_.design("given_scale", "a scale that is left out of dq or dk, or applied twice");
    for (const double value : {0.0, 1.0, -0.3})
      each_mode("", {{1, 1, 2, 9, at_least(2, 20), 16}, {few_columns}, {scale(value)}});
    planner_.design("far_gradients", "gradients that overflow or are flushed on the way");
    both_ways("", {{2, 1, 1, 9, 20, 32}, {far_gradients}, {sees_all()}});
    planner_.design("visible_non_finite", "a NaN that spreads to another sequence or head");
    once("", {{at_least(2, 3), 2, 1, 9, 9, 32}, {[](Random&, AttentionDraft& draft) {
                draft.overwrite("dy", not_a_number,
                                [](Place at) { return at.batch == 1 && at.head == 0; });
                draft.overwrite("k", not_a_number,
                                [](Place at) { return at.batch == 1 && at.head == 0; });
              }}});
    planner_.design("second_call", "sums that are not cleared from one call to the next");
    both_ways("", {{2, 2, 2, 19, 45, 64}, {peaked}, {sees_all()}}, {.second_call = true});
  }

  void add_sums() {
    planner_.design("long_sums_of_dq", "a narrow accumulator for dq");
    both_ways(
        "",
        {{1, 1, 1, 2, at_least(128, 4096), at_least(16, 16)}, {small_terms_of_dq}, {sees_all()}});
    planner_.design("long_sums_of_keys", "a narrow accumulator for dk or dv");
    both_ways("", {{1, 1, 1, at_least(64, 4096), 2, at_least(16, 16)},
                   {small_terms_of_keys},
                   {sees_first()}});
    planner_.design("grouped_heads",
                    "a query head whose share of dk and dv is lost or overwritten");
    each_mode("", {{2, at_least(2, 2), at_least(2, 3), 17, 33, 32}, {peaked}}, {.repeated = true});
    once("of_many", {{1, 1, at_least(2, 16), 3, 20, 64}, {peaked}, {sees_all()}});
  }

  void add_masks() {
    const auto ramp = [](Index wanted) { return between(8, wanted, 512); };
    planner_.design("edges", "a causal mask that is off by one, or that the backward pass forgets");
    each_mode("", {{1, 1, 2, 67, ramp(135), head(32)}, {ramps}}, {.each_choice = true});
    each_mode("of_more_queries", {{1, 1, 2, 75, ramp(41), head(32)}, {ramps}});
    each_mode("of_whole_tiles", {{1, 1, 1, 256, 256, 64}, {peaked}});
    planner_.design("window_edges", "a window that is off by one, or tiles of it that are skipped");
    each_mode("", {{1, 1, 2, 70, ramp(135), head(32)}, {ramps}, {window(37, 5)}});
    once(
        "of_long_rows",
        {{1, 1, 1, 300, 333, 16}, {peaked}, {window(64, 0), causal({"bottom_right", "top_left"})}});
    // The last query that sees a tile of keys then ends a tile of its own, or starts the next.
    for (const Index left : {0, 1, 64, 65})
      once("in_whole_tiles", {{1, 1, 1, 200, ramp(200), head(16)},
                              {left < 2 ? AttentionDesign(peaked) : ramps},
                              {window(left, 0), causal({"top_left", "bottom_right", "none"})}});
    planner_.design("range_edges",
                    "an empty row, or a key outside the range, whose gradient is not 0");
    each_mode("", {{tries(10), 1, 2, 5, at_least(8, 70), 32},
                   {peaked, key_ranges},
                   {kv_end(), if_taken(kv_start())}});
    planner_.design("garbage_outside_ranges", "a NaN that leaks from outside the range of keys");
    once("", {{tries(10), 1, 2, 5, at_least(8, 71), 32},
              {key_ranges, garbage_outside_ranges},
              {kv_end(), if_taken(kv_start()), sees_all()}});
    planner_.design("mask_edges",
                    "masked weights that are left in, or a NaN from a row that is all masked");
    both_ways("", {{2, 1, 2, 21, 70, 32}, {peaked, boolean_mask}, {mask("bhqk"), sees_all()}});
    once("of_padding", {{7, 1, 2, 5, 64, 32}, {peaked, boolean_mask}, {mask("b11k")}});
    once("beside_nans", {{tries(3), 1, 2, 9, at_least(4, 37), head(32)},
                         {hidden_nans},
                         {mask("111k"), sees_all()}});
    planner_.design("bias_edges", "a bias that is left out when the weights are rebuilt");
    both_ways("", {{2, 1, 2, 21, 70, 32}, {infinite_bias}, {bias("bhqk"), sees_all()}});
    once("by_head", {{2, 2, 2, 7, 9, 32}, {scattered_masks}, {bias("1h1k")}});
  }

  void add_sizes() {
    planner_.design("lengths", "a length just below, at or just above a tile's edge");
    for (const auto& [queries, keys] : std::vector<std::array<Index, 2>>{{1, 17},
                                                                         {15, 33},
                                                                         {32, 64},
                                                                         {33, 31},
                                                                         {65, 63},
                                                                         {127, 129},
                                                                         {129, 127},
                                                                         {2, 513},
                                                                         {131, 9},
                                                                         {521, 5}})
      once(fmt::format("{}x{}", queries, keys), {{1, 1, 2, edge(queries), edge(keys), 32},
                                                 {peaked},
                                                 {queries < keys ? sees_all() : sees_first()}});
    planner_.design("long_rows", "a tile's share of a gradient that is lost among very many");
    once("",
         {{1, 1, 2, 8, at_least(1025, 16500), head(16)}, {lone_keys, few_columns}, {sees_all()}});
    once("of_keys",
         {{1, 1, 1, at_least(1025, 16501), 3, 8},
          {[](Random& random, AttentionDraft& draft) {
            draft.fill("dy", [&](Place at) {
              return at.row % 1500 == 0 || at.row + 1 == draft.size.queries ? random.bell() : 0;
            });
          }},
          {sees_first()}});
    planner_.design("head_sizes", "the tail of a head that is dropped, or a wrong default scale");
    for (const Index size : {1, 3, 33, 72, 96, 128, 192, 256})
      once(std::to_string(size), {{1, 1, 2, 5, 19, edge(size)}, {peaked}, {sees_all()}});
    planner_.design("many_batches", "more batches or heads than a grid or a scheduler holds");
    once("", {{at_least(33, 1100), 1, 2, 2, 3, 8}, {peaked}, {sees_all()}});
    once("past_16_bits", {{at_least(65537, 65600), 1, 1, 1, 2, 4}, {peaked}, {sees_all()}},
         standard);
    planner_.design("no_keys",
                    "gradients that are left unwritten when there are no keys or no queries");
    once("", {{1, 1, 2, 3, 0, 64}, {}, {sees_all()}}, {.empty = true});
    once("or_queries", {{1, 1, 2, 0, 5, 64}, {}, {sees_all()}}, {.empty = true});
  }

  void add_features() {
    planner_.design("soft_cap", "a soft cap whose slope is left out, or taken after the bias");
    both_ways("", {{1, 1, 2, 21, 40, 32}, {peaked}, {cap(2.5), sees_all()}});
    once("with_a_bias",
         {{1, 1, 2, 9, 40, 32}, {peaked, scattered_masks}, {cap(2.5), bias("1hqk")}});
    once("of_large_scores",
         {{1, 2, 1, 16, at_least(8, 20), head(32)}, {close_large_scores}, {cap(300), sees_all()}});
    planner_.design("learned_sinks", "a sink that is left out when the weights are rebuilt");
    both_ways("", {{1, 2, 4, 20, 9, 32}, {}, {with("sinks"), causal({"bottom_right", "none"})}});
    planner_.design("alibi", "a slope from the wrong head, or a distance from the wrong corner");
    each_mode("", {{2, 1, 3, 21, 40, 32}, {}, {with("alibi_slopes")}});
    once("in_ranges", {{3, 1, 3, 5, at_least(8, 70), 32},
                       {key_ranges},
                       {with("alibi_slopes", 1), kv_end(), sees_all()}});
    planner_.design("value_sizes", "a value size that is taken for the key size");
    for (const auto& [depth, width] : std::vector<std::array<Index, 2>>{{192, 128}, {16, 40}})
      once(fmt::format("{}_{}", depth, width),
           {{1, 2, 2, 19, 40, edge(depth), 16, edge(width)}, {peaked}, {with("value_size")}});
    planner_.design("packed_batches",
                    "a position or a length that is the batch's and not the sequence's");
    each_mode("", {{tries(8), 1, 2, 37, 70, 32}, {peaked, ragged_lengths}, {with("kv_offsets")}});
    both_ways("of_a_prefill", {{5, 2, 2, 67, 67, 32},
                               {peaked, empty_ends},
                               {with("kv_offsets"), causal({"top_left", "bottom_right", "none"})}});
    once("of_queries", {{5, 1, 2, 20, 45, 32},
                        {peaked, ragged_lengths},
                        {with("q_offsets"), if_taken(kv_end()), sees_all()}});
    once("of_a_model", {{4, 2, 2, 20, 45, 32, 16, 48},
                        {peaked, ragged_lengths},
                        {with("kv_offsets"), if_taken(cap(4)), if_taken(with("sinks")),
                         if_taken(with("alibi_slopes")), if_taken(with("value_size")),
                         if_taken(window(24, 0)), sees_all()}});
  }

  AttentionPlanner planner_;
  int turn_ = 0;
};

}  // namespace

void design_attention_backward(Suite& suite) { Designer(suite).design(); }

}  // namespace lastbit
