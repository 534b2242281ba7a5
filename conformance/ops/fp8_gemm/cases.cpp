#include <fmt/core.h>

#include "conformance/ops/fp8_gemm/inputs.hpp"

namespace lastbit {
namespace {

using namespace gemm_designs;
using namespace need;

constexpr Traits standard = {.tier = Tier::standard};
constexpr Traits repeated = {.repeated = true};
constexpr Index all_rows = unbounded;

const Names out_types = {"bf16", "f16", "f32"};
const Names bias_types = {"bf16", "f32", "f16", "f64"};
const Names scalings = {"rowwise", "tensorwise", "one_for_a", "one_for_b"};

// The option that a design is about, which it cannot do without.
enum class About : std::uint8_t { values, bias, scales, formats };

struct Plan {
  GemmDesign design;
  Need m;
  Need n;
  Need k;
  std::string_view bias;  // its format, or "out" for the output's
  std::string_view scales = "rowwise";
  bool mixed_formats = false;
  About about = About::values;
  Need groups = 2;
  std::vector<Index> rows;  // for the grouped operation, in place of `groups`
};

std::vector<ParamValue> starting_with(std::string_view first, Names others) {
  std::erase(others, first);
  others.insert(others.begin(), first);
  return one_of(others);
}

// Where raggedness is not the point, N and K are multiples of 16 and there is no bias, as most
// production kernels need.
class Designer {
 public:
  explicit Designer(Suite& suite)
      : suite_(suite), kind_(enum_named<GemmKind>("op", suite.op(), gemm_names)) {}

  void design() {
    describe_plain();
    suite_.design("random", "gross errors on ordinary values");
    each_output("", {random_values, 32, 32, 128}, {.ordinary = true});
    each_output("long", {.design = random_values, .m = 16, .n = 16, .k = 4096, .groups = 1},
                {.tier = Tier::standard, .repeated = true, .ordinary = true});
    add_tiles();
    add_values();
    add_options();
    add_sums();
    add_counts();
    if (kind_ == GemmKind::grouped) add_groups();
    suite_.design("no_terms", "outputs that are left unwritten when K is 0");
    each_output("", {exact_sums, 3, 16, 0, "out"}, {.empty = true});
    suite_.design("no_rows", "a launch of no blocks");
    each_output("", {exact_sums, 0, 16, 16}, {.empty = true});
    each_output("or_columns", {exact_sums, 4, 0, 16}, {.empty = true});
    if (suite_.op() != "fp8_gemm") return;
    suite_.design(large_offsets, large_offsets_fault);
    add("in_a", {exact_sums, at_least(5, 40), 2, 128}, "bf16", out_types, at_large_offsets);
    add("in_y", {exact_sums, at_least(5, 40), 128, 2}, "bf16", out_types, at_large_offsets);
  }

 private:
  void describe_plain() {
    const Need length = between(1, 128, 256);
    Needs needs = {{{"M", length}, {"N", length}, {"K", length}},
                   {{"bias", starting_with("none", bias_types)},
                    {"scales", one_of(scalings)},
                    {"formats", one_of({"same", "mixed"})}}};
    if (kind_ != GemmKind::single) needs.sizes["B"] = between(1, 2, 8);
    if (kind_ == GemmKind::grouped) needs.options["counts"] = one_of({"i32", "i64"});
    suite_.plain(std::move(needs),
                 [kind = kind_, dtype = suite_.dtype()](Random&, const Form& form) {
                   return plain_gemm_inputs(kind, dtype, form);
                 });
  }

  Needs needs_of(const Plan& plan, std::string_view out) const {
    Needs needs = {{{"M", plan.m}, {"N", plan.n}, {"K", plan.k}}};
    const bool counts_rows = kind_ == GemmKind::grouped && !plan.rows.empty();
    if (kind_ != GemmKind::single)
      needs.sizes["B"] =
          counts_rows && plan.groups.least == 1 ? tries(std::ssize(plan.rows)) : plan.groups;
    if (!plan.bias.empty())
      needs.options["bias"] = starting_with(plan.bias == "out" ? out : plan.bias, bias_types);
    if (!plan.bias.empty() && plan.about != About::bias) needs.options["bias"].push_back(no_input);
    needs.options["scales"] =
        starting_with(plan.scales, plan.about == About::scales ? Names() : scalings);
    needs.options["formats"] =
        starting_with(plan.mixed_formats ? "mixed" : "same",
                      plan.about == About::formats ? Names() : Names{"same", "mixed"});
    if (kind_ == GemmKind::grouped)
      needs.options["counts"] =
          starting_with((plan.m.wanted + plan.k.wanted) % 4 < 2 ? "i64" : "i32", {"i32", "i64"});
    return needs;
  }

  void add(std::string_view variant, const Plan& plan, std::string_view out, const Names& outs,
           Traits traits) {
    Needs needs = needs_of(plan, out);
    needs.options["out_dtype"] = starting_with(out, outs);
    const Builder build = [design = plan.design,
                           rows = kind_ == GemmKind::grouped ? plan.rows : std::vector<Index>(),
                           kind = kind_, dtype = suite_.dtype()](Random& random, const Form& form) {
      return gemm_inputs(random, kind, dtype, form, design, rows);
    };
    suite_.add(variant, {}, needs, build, traits);
    if (kind_ != GemmKind::grouped) return;
    // Padding is the only difference, so a design that is not about it waits for the standard tier.
    if (plan.rows.empty()) traits.tier = Tier::standard;
    // Suites with flat tolerances do not look at padding that a kernel leaves alone.
    traits.ordinary = false;
    suite_.add(variant, {{"zero_padding", false}}, needs, build, traits);
  }

  void each_output(std::string_view variant, const Plan& plan, Traits traits = {},
                   const Names& outs = out_types) {
    for (const std::string_view out : outs) add(variant, plan, out, outs, traits);
  }

  // The output formats take turns, and a kernel that lacks one gets the case in another.
  void once(std::string_view variant, const Plan& plan, Traits traits = {}) {
    add(variant, plan, out_types[turn_++ % out_types.size()], out_types, traits);
  }

  // Kernels have other paths for whole tiles and for long sums, and each must get the values right.
  void everywhere(Plan plan, Traits traits = {}, const Names& outs = out_types) {
    each_output("", plan, traits, outs);
    const Plan small = plan;
    const auto at = [&](std::string_view variant, Index m, Index n, Index k) {
      plan.groups = 1;
      plan.m.wanted = std::max(small.m.wanted, m);
      plan.n.wanted = std::max(small.n.wanted, n);
      plan.k.wanted = k;
      // The first case has tried each position already.
      plan.m.splits = plan.n.splits = false;
      add(variant, plan, outs[turn_++ % outs.size()], outs, {});
    };
    at("in_whole_tiles", 128, 128, std::max<Index>(256, small.k.least));
    if (small.k.wanted < 4096)
      at("in_long_sums", 1, 1, small.m.wanted * small.n.wanted > 512 ? 1024 : 4096);
  }

  void add_tiles() {
    suite_.design("ragged", "reads and writes past the end of a row or a matrix");
    each_output("",
                {.design = random_values,
                 .m = 17,
                 .n = 19,
                 .k = 21,
                 .bias = "f32",
                 .groups = 3,
                 .rows = {all_rows, 0, 5, 16}},
                repeated);
    suite_.design("ragged_tiles", "a wrong index or scale in a later or partly filled tile");
    each_output("", {.design = exact_sums,
                     .m = kind_ == GemmKind::single ? 259 : 131,
                     .n = 133,
                     .k = 19,
                     .bias = "out",
                     .rows = {129, 3}});
    each_output("of_aligned_rows",
                {.design = exact_sums, .m = 131, .n = 144, .k = 272, .groups = 1});

    suite_.design("size", "a size just below, at or just above a tile's edge");
    std::vector<GemmSize> ragged = {
        {1, 1, 1}, {1, 127, 257}, {1031, 2, 7}, {2, 1031, 7}, {2, 3, 1025}};
    const std::vector<Index> edges = {15, 16,  17,  31,  32,  33,  63, 64,
                                      65, 127, 128, 129, 255, 256, 257};
    for (Index i = 0; i < std::ssize(edges); ++i)
      ragged.insert(ragged.end(),
                    {{edges[i], edges[edges.size() - 1 - i], 3 + i}, {2 + i % 3, 16, edges[i]}});
    const Names biases = {"", "out", "f32", "", "f16", "f64", ""};
    const auto add_size = [&](GemmSize size, std::string_view bias, Traits traits) {
      once(fmt::format("{}x{}x{}", size.m, size.n, size.k),
           {exact_sums, edge(size.m), edge(size.n), edge(size.k), bias,
            scalings[turn_ % 2 == 0 ? 0 : turn_ / 2 % 3 + 1]},
           traits);
    };
    for (const GemmSize& size : ragged) add_size(size, biases[turn_ % biases.size()], {});
    for (const GemmSize& size : std::vector<GemmSize>{
             {127, 129, 65}, {129, 127, 63}, {257, 255, 17}, {5, 4, 1023}, {4, 5, 2049}})
      add_size(size, biases[turn_ % biases.size()], standard);

    suite_.design("aligned",
                  "a fast path for aligned sizes, or a pipeline's first and last stages");
    for (const GemmSize& size : std::vector<GemmSize>{{1, 128, 128},
                                                      {2, 256, 384},
                                                      {4, 48, 640},
                                                      {8, 112, 112},
                                                      {16, 64, 512},
                                                      {32, 32, 32},
                                                      {33, 240, 48},
                                                      {64, 64, 1024},
                                                      {65, 16, 896},
                                                      {128, 128, 256},
                                                      {256, 256, 128}})
      if (size.m * size.n * size.k < 1 << 20)
        each_output(fmt::format("{}x{}x{}", size.m, size.n, size.k),
                    {exact_sums, size.m, size.n, size.k});
      else
        once(fmt::format("{}x{}x{}", size.m, size.n, size.k), {exact_sums, size.m, size.n, size.k});
  }

  void add_values() {
    suite_.design("every_a_value", "a value of a that is decoded wrongly");
    everywhere({.design = every_a_value, .m = tries(256), .n = 16, .k = 16, .groups = 1});
    suite_.design("every_b_value", "a value of b that is decoded wrongly");
    everywhere({.design = every_b_value, .m = 2, .n = tries(256), .k = 16, .groups = 1});
    suite_.design("non_finite", "a NaN or an infinity that is lost, or that spreads");
    everywhere({non_finite, tries(10), at_least(10, 16), at_least(3, 32)});
    once("in_ragged_rows", {non_finite, tries(10), at_least(10, 11), at_least(3, 19), "out"});
    suite_.design("largest_values", "a sum or an output that overflows wrongly");
    everywhere({largest_values, 8, 16, 32});
    suite_.design("tiny_results", "scales or outputs that underflow too early");
    everywhere({tiny_results, tries(12), 16, 16});
    suite_.design("opposed_scales", "a scale applied before the sum");
    everywhere({opposed_scales, 4, 16, 16});
    suite_.design("ties_and_zeros", "ties that are rounded the wrong way");
    everywhere({ties_and_zeros, tries(9), 16, at_least(2, 16)});
    suite_.design("output_rounding", "outputs that are truncated, or rounded twice");
    everywhere({.design = rounding, .m = 48, .n = 64, .k = 16, .groups = 1}, {}, {"bf16", "f16"});
  }

  void add_options() {
    suite_.design("cancelling_bias", "a product or a bias that is rounded before they are added");
    everywhere(
        {.design = cancelling_bias, .m = 4, .n = 16, .k = 16, .bias = "f32", .about = About::bias});
    each_output("in_bf16", {.design = cancelling_bias,
                            .m = 4,
                            .n = 16,
                            .k = 16,
                            .bias = "bf16",
                            .about = About::bias});
    suite_.design("bias_at_large_sizes",
                  "a bias that is added twice, or not at all, on one path only");
    once("of_k", {.design = exact_sums,
                  .m = 4,
                  .n = 128,
                  .k = 8192,
                  .bias = "out",
                  .about = About::bias,
                  .groups = 1});
    once("of_tiles",
         {.design = exact_sums, .m = 128, .n = 256, .k = 128, .bias = "out", .about = About::bias});
    suite_.design("single_scales", "one scale for a whole tensor that is read as one for each row");
    for (const std::string_view scales : std::span(scalings).subspan(1)) {
      once(scales,
           {.design = random_values,
            .m = 40,
            .n = 48,
            .k = 64,
            .scales = scales,
            .about = About::scales},
           {.ordinary = scales == "tensorwise"});
      once(fmt::format("{}_in_whole_tiles", scales), {.design = exact_sums,
                                                      .m = 128,
                                                      .n = 256,
                                                      .k = 128,
                                                      .scales = scales,
                                                      .about = About::scales});
    }
    for (const std::string_view scales : std::span(scalings).subspan(1))
      once(fmt::format("{}_in_long_sums", scales), {.design = exact_sums,
                                                    .m = 4,
                                                    .n = 32,
                                                    .k = 8192,
                                                    .bias = "out",
                                                    .scales = scales,
                                                    .about = About::scales});
    suite_.design("mixed_formats", "b decoded in a's format");
    each_output("", {.design = random_values,
                     .m = 5,
                     .n = 16,
                     .k = 32,
                     .mixed_formats = true,
                     .about = About::formats});
    once("of_every_value", {.design = every_b_value,
                            .m = 2,
                            .n = tries(256),
                            .k = 16,
                            .mixed_formats = true,
                            .about = About::formats,
                            .groups = 1});
    once("in_whole_tiles", {.design = exact_sums,
                            .m = 128,
                            .n = 128,
                            .k = 128,
                            .mixed_formats = true,
                            .about = About::formats,
                            .groups = 1});
    once("in_long_sums", {.design = exact_sums,
                          .m = 4,
                          .n = 16,
                          .k = 8192,
                          .mixed_formats = true,
                          .about = About::formats,
                          .groups = 1});
    suite_.design("second_call", "state that is kept from one call to the next");
    constexpr Traits second = {.second_call = true};
    once("",
         {.design = random_values,
          .m = 19,
          .n = 48,
          .k = 80,
          .bias = "out",
          .rows = {all_rows, 7, 0}},
         second);
    once("of_whole_tiles", {.design = exact_sums, .m = 128, .n = 256, .k = 128, .groups = 1},
         second);
    once("of_long_sums", {.design = exact_sums, .m = 4, .n = 64, .k = 8192, .groups = 1}, second);
    if (kind_ != GemmKind::single)
      once("of_many_groups",
           {.design = exact_sums,
            .m = 20,
            .n = 16,
            .k = 32,
            .groups = at_least(3, 64),
            .rows = {all_rows, 7, 0, 16, 3}},
           second);
    once("with_single_scales",
         {.design = random_values, .m = 16, .n = 32, .k = 64, .scales = "tensorwise"}, second);
  }

  void add_sums() {
    suite_.design("order_matters", "sums whose order changes from run to run");
    everywhere({wide_range, 6, 16, 528}, repeated);
    suite_.design("lone_terms", "a term that is read from the wrong place");
    each_output("", {.design = lone_terms, .m = tries(80), .n = 16, .k = 80, .groups = 1});
    suite_.design("cancellation", "an accumulator that is too narrow");
    everywhere({cancellation_ladder, tries(15), 16, at_least(16, 96)});
    suite_.design("long_cancellation", "partial sums that are stored in a narrow format");
    each_output("", {.design = cancellation_ladder,
                     .m = tries(8),
                     .n = 16,
                     .k = at_least(512, 4112),
                     .groups = 1});
    suite_.design("large_then_small", "small terms that are lost after a large one");
    everywhere({large_then_small, tries(6), 16, at_least(64, 512)});
    suite_.design("outlier_channels", "many faint terms that are lost beside a few huge ones");
    everywhere(
        {.design = outlier_channels, .m = tries(4), .n = 16, .k = at_least(16, 4096), .groups = 1});
    once("of_b",
         {.design = outlier_weights, .m = 2, .n = 16, .k = at_least(16, 4096), .groups = 1});
    once("of_b_in_whole_tiles",
         {.design = outlier_weights, .m = 128, .n = 128, .k = at_least(16, 256), .groups = 1});
    suite_.design("long_sums_of_one_sign", "truncation that adds up, or a missing promotion");
    each_output("", {.design = one_sign, .m = 2, .n = 16, .k = at_least(512, 4096), .groups = 1},
                {.repeated = kind_ == GemmKind::single});
    suite_.design("long_exact_sums", "a term that is dropped or repeated among thousands");
    each_output("", {exact_sums, 3, 16, at_least(1025, 4112)});
    once("of_ragged_rows", {exact_sums, 3, 5, at_least(1025, 4133), "out"});
    once("of_longer_rows",
         {.design = exact_sums, .m = 2, .n = 4, .k = at_least(1025, 8209), .groups = 1});
    suite_.design("model_k", "a split of K that goes wrong at a real model's width");
    for (const Index k : {2880, 7168, 11008, 14336, 18432, 28672})
      once(std::to_string(k),
           {.design = exact_sums, .m = 2, .n = 16, .k = at_least(2048, k), .groups = 1});
    once("with_many_columns",
         {.design = exact_sums, .m = 1, .n = 1024, .k = at_least(2048, 2048), .groups = 1});
    suite_.design("k_past_16_bits", "a position along K that is held in 16 bits");
    once("",
         {.design = exact_sums, .m = tries(5), .n = 16, .k = at_least(65537, 65680), .groups = 1});
  }

  // A case that is long on one axis is short on the others, which keeps it cheap.
  void add_counts() {
    suite_.design("many_tiles", "tiles that a grouped or persistent launch order misses");
    once("", {.design = exact_sums,
              .m = at_least(257, 1153),
              .n = at_least(257, 400),
              .k = 16,
              .groups = 1});
    once("of_whole_tiles", {.design = exact_sums,
                            .m = at_least(257, 1664),
                            .n = at_least(257, 1536),
                            .k = 16,
                            .groups = 1});
    suite_.design("many_rows",
                  "a row's position held in 16 bits, or more rows than a grid has blocks");
    once("", {.design = exact_sums, .m = at_least(2049, 65700), .n = 16, .k = 16, .groups = 1});
    suite_.design("many_columns",
                  "a column's position held in 16 bits, as a vocabulary needs more");
    once("", {.design = exact_sums,
              .m = 2,
              .n = at_least(2049, 131216),
              .k = 16,
              .bias = "out",
              .groups = 1});
    if (kind_ == GemmKind::single) return;
    suite_.design("many_groups", "more groups than a scheduler has slots for");
    const std::vector<Index> rows = {all_rows, 1, 0, 2, all_rows, 0, 1};
    once("", {.design = exact_sums,
              .m = 3,
              .n = 16,
              .k = 16,
              .bias = "out",
              .groups = at_least(9, 300),
              .rows = rows});
    once("past_a_block",
         {.design = exact_sums, .m = 2, .n = 3, .k = 5, .groups = at_least(9, 1100)});
    once("of_whole_tiles",
         {.design = exact_sums, .m = 128, .n = 128, .k = 16, .groups = at_least(3, 9)});
    suite_.design("groups_past_16_bits", "groups past the 65,535 blocks of a grid's y and z");
    once("", {.design = exact_sums, .m = 1, .n = 2, .k = 4, .groups = at_least(65537, 65600)});
  }

  void add_groups() {
    suite_.design("row_counts", "padding rows that are written, read or not zeroed");
    each_output("",
                {.design = exact_sums,
                 .m = at_least(2, 66),
                 .n = 16,
                 .k = 16,
                 .bias = "out",
                 .rows = {0, 1, all_rows, 0, 0, 31, 32, 33, 64, 65, 0}},
                repeated);
    each_output("without_bias", {.design = exact_sums,
                                 .m = at_least(2, 131),
                                 .n = 16,
                                 .k = 32,
                                 .rows = {0, 1, all_rows, 0, 63, 64, 65, 128, 129, 0}});
    once("of_whole_tiles", {.design = exact_sums,
                            .m = at_least(2, 256),
                            .n = 128,
                            .k = 16,
                            .rows = {128, 0, all_rows, 64}});
    once("with_long_sums",
         {.design = exact_sums, .m = at_least(2, 8), .n = 16, .k = 8192, .rows = {3, 0, all_rows}});
    suite_.design("uneven_groups",
                  "a schedule or a loop over padding that assumes groups of like size");
    once("", {.design = exact_sums,
              .m = at_least(129, 4300),
              .n = 16,
              .k = 16,
              .rows = {5, all_rows, 0, 2100}});
    once(
        "of_wide_rows",
        {.design = exact_sums, .m = at_least(2, 20), .n = 4352, .k = 16, .rows = {1, 0, all_rows}});
    suite_.design("only_empty_groups", "a launch that is skipped when no group has a row");
    each_output("",
                {.design = exact_sums, .m = 5, .n = 16, .k = 32, .bias = "out", .rows = {0, 0}});
    suite_.design("rows_past_8_bits", "a count of rows that is held in too few bits");
    each_output("", {.design = exact_sums,
                     .m = at_least(257, 300),
                     .n = 16,
                     .k = 16,
                     .scales = "one_for_a",
                     .rows = {257, 299, 128}});
  }

  Suite& suite_;
  GemmKind kind_;
  // Each format starts at another turn, so that between them the formats try more combinations.
  std::size_t turn_ = static_cast<std::size_t>(suite_.dtype()) % 4;
};

}  // namespace

void design_gemm(Suite& suite) { Designer(suite).design(); }

}  // namespace lastbit
