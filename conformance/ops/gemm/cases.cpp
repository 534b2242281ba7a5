// The cases of gemm and gemm_grouped. They share their values with the FP8 GEMMs'.
#include <fmt/core.h>

#include "conformance/formula/variety.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/ops/gemm/gemm.hpp"
#include "conformance/ops/gemm/inputs.hpp"
#include "conformance/ops/gemm/recipes.hpp"

namespace lastbit {
namespace {

using namespace gemm_designs;
using namespace need;
using enum BlockScales;

constexpr Index all_rows = unbounded;

// Each row has a binade of its own, or draws from all codes where there are few.
void spread_rows(Random& random, const Format& format, Index depth, Index first, Row& values) {
  const int least = std::ilogb(format.min_subnormal());
  const int most = std::min(std::ilogb(format.max), 100);
  for (Index flat = 0; flat < std::ssize(values); ++flat) {
    const auto turn = static_cast<int>((first + flat / depth) * 7 % 32);
    values[flat] = format.has_nan()
                       ? std::ldexp(random.uniform(-2, 2), least + (most - least) * turn / 31)
                       : random.uniform(-1.2, 1.2) * format.max;
  }
}

void range_of_a(Random& random, GemmDraft& draft) {
  exact_sums(random, draft);
  spread_rows(random, draft.a_format, draft.size.k, draft.first_row, draft.a);
}

void range_of_b(Random& random, GemmDraft& draft) {
  exact_sums(random, draft);
  spread_rows(random, draft.b_format, draft.size.k, draft.first_column, draft.b);
}

// Sums that are far above f16's range and i16's, and exact in f32 only if they are short.
void large_sums(Random& random, GemmDraft& draft) {
  const auto fill = [&](Row& values, Row& scales, const Format& format) {
    const double most = std::min(format.max, 448.0);
    for (double& value : values) value = most * (random.chance(0.9) ? 1 : -0.5);
    for (double& scale : scales) scale /= format.bits() > 8 ? 16 : most;
  };
  fill(draft.a, draft.a_scale, draft.a_format);
  fill(draft.b, draft.b_scale, draft.b_format);
}

// Scales down to the subnormals of e4m3 and f16.
void small_scales(Random& random, GemmDraft& draft) {
  exact_sums(random, draft);
  for (Index row = 0; row < draft.size.m; ++row)
    draft.a_scale[row] *= std::ldexp(1, -static_cast<int>((draft.first_row + row) % 12));
  for (Index column = 0; column < draft.size.n; ++column)
    draft.b_scale[column] *= std::ldexp(1, -static_cast<int>(column * 3 % 22));
}

// One operand's scales go down to e8m0's first byte, and the other's make up for most of that.
template <bool a_is_small>
void far_scales(Random& random, GemmDraft& draft) {
  exact_sums(random, draft);
  Row& small = a_is_small ? draft.a_scale : draft.b_scale;
  for (std::size_t i = 0; i < small.size(); ++i)
    small[i] = std::ldexp(1, -127 + 3 * static_cast<int>(i % 4));
  for (double& scale : a_is_small ? draft.b_scale : draft.a_scale) scale *= 0x1p90;
}

struct Plan {
  ProductValues values;
  Need m;
  Need n;
  Need k;
  Params chosen;    // the options that it prefers; a bias of "out" has the output's format
  Need groups = 0;  // by default a lone matrix, or two packed groups
};

class Designer {
 public:
  explicit Designer(Suite& suite)
      : suite_(suite), packed_(suite.op() == "gemm_grouped"), recipes_(recipes_for(suite.dtype())) {
    for (const GemmRecipe* recipe : recipes_)
      options_["recipe"].emplace_back(std::string(recipe->name));
    options_["bias"] = one_of({"none", "bf16", "f32", "f16", "f64"});
    if (packed_) options_["counts"] = one_of({"i32", "i64"});
    if (!packed_) options_["rows"] = one_of({"none", "i32", "i64"});
    options_["out_dtype"] = operation_named(suite.op()).params[0].values();
  }

  void design() {
    const Need length = between(1, 128, 256);
    suite_.plain({{{group_axis(), between(1, packed_ ? 2 : 1, 8)},
                   {"M", length},
                   {"N", length},
                   {"K", length}},
                  options_},
                 builder({[](Random&, GemmDraft&) {}}));
    add_recipes();
    add_tiles();
    add_values();
    add_sums();
    add_groups();
    suite_.design("no_terms", "outputs that are left unwritten when K is 0");
    once("", {{exact_sums}, 3, 16, 0, {{"bias", "out"}}}, {.empty = true});
    once("or_bias", {{exact_sums}, 3, 16, 0}, {.empty = true});
    suite_.design("no_rows", "a launch of no blocks");
    once("", {{exact_sums}, 0, 16, 32}, {.empty = true});
    once("or_columns", {{exact_sums}, 4, 0, 32}, {.empty = true});
    // The other axis is short, since the kernel must work out every row.
    suite_.design(large_offsets, large_offsets_fault);
    add("in_a", {{exact_sums}, at_least(5, 40), 2, 128}, *recipes_[0], at_large_offsets, {});
    add("in_y", {{exact_sums}, at_least(5, 40), 128, 2, {{"out_dtype", "bf16"}}}, *recipes_[0],
        at_large_offsets, {});
  }

 private:
  std::string group_axis() const { return packed_ ? "G" : "B"; }

  Builder builder(const ProductValues& values) const {
    return [values, dtype = suite_.dtype()](Random& random, const Form& form) {
      return product_inputs(random, dtype, form, values);
    };
  }

  // `needed` names the options without which the case has no point.
  void add(std::string_view variant, const Plan& plan, const GemmRecipe& recipe, Traits traits,
           const Names& needed) {
    Params chosen = plan.chosen;
    chosen.try_emplace("recipe", std::string(recipe.name));
    chosen.try_emplace("out_dtype", options_["out_dtype"][(turn_ + turn_ / 4) % 4]);
    if (const auto bias = chosen.find("bias");
        bias != chosen.end() && bias->second == ParamValue("out"))
      bias->second = chosen["out_dtype"] != ParamValue() ? chosen["out_dtype"]
                     : size_of(suite_.dtype()) > 1       ? std::string(name_of(suite_.dtype()))
                                                         : "bf16";
    if (packed_ || !plan.values.rows.empty())
      chosen[packed_ ? "counts" : "rows"] = turn_ % 2 == 0 ? "i32" : "i64";
    Needs needs = {{{group_axis(), plan.groups.wanted > 0 ? plan.groups
                                   : packed_              ? 2
                                                          : 1},
                    {"M", plan.m},
                    {"N", plan.n},
                    {"K", plan.k}},
                   preferring(options_, chosen)};
    for (const std::string_view option : needed) {
      std::vector<ParamValue>& values = needs.options[std::string(option)];
      if (option == "recipe") values.resize(1);
      std::erase(values, no_input);
    }
    needs.options.erase("zero_padding");
    Params params = params_of(recipe);
    if (chosen.contains("zero_padding")) params["zero_padding"] = chosen["zero_padding"];
    suite_.add(variant, params, std::move(needs), builder(plan.values), traits);
    ++turn_;
  }

  // The recipes and the output formats take turns, and the commonest recipe has every other one.
  void once(std::string_view variant, const Plan& plan, Traits traits = {},
            const Names& needed = {}) {
    add(variant, plan, *recipes_[turn_ % 2 == 0 ? 0 : turn_ / 2 % recipes_.size()], traits, needed);
  }

  // A kernel has a path for each recipe. The smoke tier gives each to one of the FP8 formats that
  // share it, and to all if `everywhere`.
  void each_recipe(std::string_view variant, const Plan& plan, Traits traits = {},
                   bool everywhere = false) {
    for (const GemmRecipe* recipe : recipes_) {
      Traits own = traits;
      if (!everywhere && (suite_.dtype() == DType::e5m2 || suite_.dtype() == DType::e5m2fnuz) &&
          recipe != recipes_[0])
        own.tier = Tier::standard;
      add(joined(recipe->name, variant), plan, *recipe, own, {"recipe"});
    }
  }

  void add_recipes() {
    suite_.design("random", "gross errors on ordinary values");
    once("", {{random_values, awkward}, 32, 32, 256}, {.repeated = true, .ordinary = true});
    each_recipe("", {{random_values, awkward}, 20, 32, 256}, {.ordinary = true}, true);
    once("long", {{random_values, awkward}, 16, 16, 4096},
         {.tier = Tier::standard, .repeated = true, .ordinary = true});
    suite_.design("short_sums", "operands or scales that lose bits on the way");
    each_recipe("", {{random_values, awkward}, 12, 16, 16, {{"out_dtype", "f32"}}});
    each_recipe("in_blocks", {{rounding, awkward}, 6, 16, 160, {{"out_dtype", "f32"}}});
    suite_.design("scale_blocks",
                  "a scale from the wrong block, or a short last block that is lost");
    each_recipe("", {{exact_sums}, 7, 133, 300, {{"bias", "out"}}}, {}, true);
    each_recipe("aligned", {{exact_sums}, 131, 144, 400});
    each_recipe("long", {{exact_sums}, 2, 16, at_least(1025, 4128)});
    suite_.design("scale_range", "a small or large scale that is decoded wrongly");
    each_recipe("", {{small_scales, awkward}, tries(12), 32, 160, {{"out_dtype", "f32"}}});
    for (const GemmRecipe* recipe : recipes_) {
      if (recipe->b.type != DType::e8m0) continue;
      const Params wide = {{"out_dtype", "f32"}};
      add(joined(recipe->name, "far_b"), {{far_scales<false>}, 4, 16, 64, wide}, *recipe, {},
          {"recipe"});
      if (recipe->a.exists())
        add(joined(recipe->name, "far_a"), {{far_scales<true>}, 4, 16, 64, wide}, *recipe, {},
            {"recipe"});
    }
    suite_.design("non_finite", "a NaN or an infinity that is lost, or that spreads");
    each_recipe("", {{non_finite}, tries(10), at_least(10, 16), at_least(4, 160)});
    once("in_ragged_rows",
         {{non_finite}, tries(10), at_least(10, 11), at_least(4, 19), {{"bias", "out"}}});
    suite_.design("value_range", "a code, a subnormal or a large value that is decoded wrongly");
    each_recipe("of_a", {{range_of_a, raw}, tries(32), 16, 32, {{"out_dtype", "f32"}}});
    each_recipe("of_b", {{range_of_b, raw}, 4, tries(32), 32, {{"out_dtype", "f32"}}});
  }

  void add_tiles() {
    suite_.design("ragged", "reads and writes past the end of a row or a matrix");
    once("", {{random_values, awkward}, 17, 19, 21, {{"bias", "f32"}}, 3}, {.repeated = true});
    once("tiles", {{exact_sums}, 259, 133, 19, {{"bias", "out"}}});
    suite_.design("size", "a size just below, at or just above a tile's edge");
    const std::vector<GemmSize> sizes = {
        {1, 1, 1},       {1, 127, 257},  {1031, 2, 7},  {2, 1031, 7},  {2, 3, 1025},
        {15, 257, 3},    {33, 65, 31},   {63, 33, 33},  {65, 17, 63},  {127, 31, 65},
        {129, 15, 17},   {257, 63, 15},  {3, 129, 127}, {4, 16, 129},  {2, 255, 255},
        {1, 128, 128},   {8, 112, 640},  {16, 64, 512}, {33, 240, 48}, {64, 64, 1024},
        {128, 128, 256}, {256, 256, 128}};
    const Names biases = {"none", "out", "f32", "none", "f16", "f64", "none"};
    for (const auto& [m, n, k] : sizes)
      once(fmt::format("{}x{}x{}", m, n, k),
           {{exact_sums}, edge(m), edge(n), edge(k), {{"bias", std::string(biases[turn_ % 7])}}});
    suite_.design("many_tiles", "tiles that a launch order misses, or a position held in 16 bits");
    once("", {{exact_sums}, at_least(257, 1153), at_least(257, 400), 32});
    once("of_rows", {{exact_sums}, at_least(2049, 65700), 2, 2});
    once("of_columns", {{exact_sums}, 2, at_least(2049, 65712), 2, {{"bias", "out"}}});
    suite_.design("second_call", "state that is kept from one call to the next");
    once("", {{random_values, awkward}, 19, 48, 160, {{"bias", "out"}}}, {.second_call = true});
    once("of_long_sums", {{exact_sums}, 4, 16, 8192}, {.second_call = true});
  }

  void add_values() {
    if (is_fp8(suite_.dtype())) {
      suite_.design("every_value", "a value that is decoded wrongly");
      add("of_a", {{every_a_value, raw}, tries(256), 16, 32}, *recipes_[0], {}, {});
      add("of_b", {{every_b_value, raw}, 2, tries(256), 32}, *recipes_[0], {}, {});
    }
    suite_.design("output_rounding", "outputs that are truncated, or rounded twice");
    for (const char* out : {"bf16", "f16"}) {
      once("", {{random_values, awkward}, 48, 64, 16, {{"out_dtype", out}}});
      once("of_exact_sums", {{rounding}, 48, 64, 16, {{"out_dtype", out}, {"bias", "f32"}}});
      once("at_ties", {{ties_and_zeros}, tries(9), 16, at_least(2, 32), {{"out_dtype", out}}});
    }
    suite_.design("large_sums", "a sum or an output that overflows wrongly");
    for (const char* out : {"bf16", "f16", "f32"})
      once("", {{large_sums, raw}, 8, 16, 512, {{"out_dtype", out}}});
    suite_.design("bias",
                  "a bias that is rounded, scaled or repeated, or added to a rounded product");
    for (const char* out : {"bf16", "f16", "f32"})
      once("cancels",
           {{cancelling_bias, exact, {}, true}, 4, 16, 32, {{"out_dtype", out}, {"bias", "f32"}}},
           {}, {"bias"});
    once("in_long_sums", {{exact_sums}, 4, 32, 8192, {{"bias", "out"}}}, {}, {"bias"});
    once("in_whole_tiles", {{exact_sums}, 128, 128, 128, {{"bias", "out"}}}, {}, {"bias"});
  }

  void add_sums() {
    suite_.design("order_matters", "sums whose order changes from run to run");
    once("", {{wide_range}, 6, 16, 528}, {.repeated = true});
    suite_.design("lone_terms", "a term that is read from the wrong place");
    once("", {{lone_terms}, tries(80), 16, 80});
    suite_.design("cancellation", "an accumulator, or a store of partial sums, that is too narrow");
    for (const char* out : {"bf16", "f32"}) {
      once("", {{cancellation_ladder}, tries(15), 16, at_least(16, 96), {{"out_dtype", out}}});
      once("long",
           {{cancellation_ladder}, tries(8), 16, at_least(512, 4128), {{"out_dtype", out}}});
    }
    suite_.design("large_then_small", "small terms that are lost after a large one");
    once("", {{large_then_small}, tries(6), 16, at_least(64, 512), {{"out_dtype", "f32"}}});
    suite_.design("long_sums_of_one_sign", "truncation that adds up, or a missing promotion");
    for (const char* out : {"f16", "f32"})
      once("", {{one_sign, awkward}, 2, 16, at_least(512, 4096), {{"out_dtype", out}}});
    suite_.design("model_k", "a split of K that goes wrong at a real model's width");
    for (const Index k : {2880, 7168, 11008, 14336, 28672, 65696})
      once(std::to_string(k),
           {{exact_sums}, k > 65536 ? 5 : 2, k > 65536 ? 4 : 16, at_least(2048, k)});
    once("ragged", {{exact_sums}, 3, 5, at_least(1025, 4133)});
  }

  void add_groups() {
    const Names counted = packed_ ? Names() : Names{"rows"};
    suite_.design("groups", "a group that takes another's operands, scales or bias");
    each_recipe("", {{exact_sums}, packed_ ? 40 : 5, 16, 160, {{"bias", "out"}}, at_least(2, 3)});
    once("of_whole_tiles", {{exact_sums}, packed_ ? 384 : 128, 128, 32, {}, at_least(2, 3)});
    once("many", {{exact_sums, exact, {3, 1, 0, 2, 0}},
                  packed_ ? 1400 : 3,
                  16,
                  32,
                  {{"bias", "out"}},
                  at_least(9, 1100)});
    suite_.design("row_counts", "padding rows that are written, read or not zeroed");
    const std::vector<Index> uneven = {0, 1, 33, 0, 0, 31, 65, 32, 0};
    for (const bool zeroed : {true, false}) {
      const Params padding = {{"zero_padding", zeroed}, {"bias", "out"}};
      once(
          "",
          {{exact_sums, exact, uneven}, at_least(2, packed_ ? 200 : 66), 16, 32, padding, tries(9)},
          {.repeated = true}, counted);
      once("in_blocks",
           {{exact_sums, exact, {128, 0, 129, 5}},
            at_least(2, packed_ ? 272 : 131),
            32,
            160,
            padding,
            tries(4)},
           {}, counted);
      once("all_empty", {{exact_sums, exact, {0}}, 5, 16, 32, padding, 2}, {}, counted);
    }
    once("uneven",
         {{exact_sums, exact, {5, 2100, 0, all_rows}}, at_least(129, 2400), 16, 32, {}, tries(4)},
         {}, counted);
    once("of_a_second_call", {{exact_sums, exact, {7, 0, 16, 3}}, 32, 16, 32, {}, 4},
         {.second_call = true}, counted);
  }

  Suite& suite_;
  const bool packed_;
  const std::vector<const GemmRecipe*> recipes_;
  Options options_;
  // Each format starts at another turn, so that between them the formats try more combinations.
  std::size_t turn_ = static_cast<std::size_t>(suite_.dtype());
};

}  // namespace

void design_products(Suite& suite) { Designer(suite).design(); }

}  // namespace lastbit
