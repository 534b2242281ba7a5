// The cases of quantize. Each design fills one block at a time, and runs in each usual scheme.
#include <fmt/core.h>

#include "conformance/formula/variety.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/ops/quantize/quantize.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

using namespace need;
using Pair = std::vector<Index>;

struct Block {
  const Format& format;
  const Format& codes;
  Index number;
  Row& values;

  int turn(int count) const { return static_cast<int>(number % count); }
  // The ends first, where a short loop loses it.
  double& marked(Random& random) const {
    const Index last = std::ssize(values) - 1;
    return values[number % 3 == 0 ? last : number % 3 == 1 ? 0 : random.integer(0, last)];
  }
};

using BlockDesign = void (*)(Random&, const Block&);

void fill_under(Random& random, const Block& block, double largest) {
  for (double& value : block.values) value = largest * random.bell() / 4;
  block.marked(random) = random.either_sign(largest);
}

void random_values(Random& random, const Block& block) {
  for (double& value : block.values) value = random.bell();
}

void marked_maxima(Random& random, const Block& block) {
  fill_under(random, block, random.in_binades(-2, 4));
}

void every_binade(Random& random, const Block& block) {
  const int least = std::ilogb(block.format.min_subnormal());
  const int span = std::ilogb(block.format.max) - least;
  const int exponent = least + span * static_cast<int>(block.number * 29 % 64) / 63;
  fill_under(random, block, random.in_binades(exponent, exponent));
}

// With a power of two for a scale, the values are the codes and the midpoints between them.
void ties(Random& random, const Block& block) {
  const double scale = std::ldexp(1, block.turn(4) - (block.codes.max > 1000 ? 3 : 1));
  const auto top = static_cast<Index>(block.codes.encode(block.codes.max));
  for (double& value : block.values) {
    const Index code = random.integer(0, top - 1);
    const double middle = (block.codes.decode(code) + block.codes.decode(code + 1)) / 2;
    value = random.either_sign(
        block.format.step(block.format.round(middle * scale), random.integer(-1, 1)));
  }
  block.marked(random) = block.codes.max * scale;
}

// The largest magnitude lies at or beside a power of two, or Q times one.
void scale_edges(Random& random, const Block& block) {
  const double edge =
      block.turn(2) == 0 ? 1 : std::ldexp(block.codes.max, -std::ilogb(block.codes.max));
  const double scaled = std::ldexp(edge, block.turn(7) - 3);
  fill_under(random, block,
             block.format.step(scaled, std::array{0, 1, -1, 40, -40}[block.turn(5)]));
}

// Far from 1, a logarithm in f32 cannot tell a value just above a power of two from that power.
void far_scale_edges(Random& random, const Block& block) {
  const int exponent = block.format.dtype == DType::f16 ? 8 : 100;
  const double edge = std::ldexp(block.codes.max, block.turn(2) == 0 ? -exponent : exponent - 10);
  fill_under(random, block, block.format.step(edge, std::array{12, 1, 0}[block.turn(3)]));
}

void zero_blocks(Random& random, const Block& block) {
  marked_maxima(random, block);
  if (block.turn(3) == 1) return;
  for (double& value : block.values) value = random.either_sign(0);
  if (block.turn(6) == 5) block.marked(random) = -0.3;
}

void non_finite(Random& random, const Block& block) {
  marked_maxima(random, block);
  if (block.turn(3) == 1)
    block.values[random.integer(0, std::ssize(block.values) - 1)] =
        std::array{not_a_number, infinity, -infinity}[block.number / 3 % 3];
}

Tensors inputs_in(Random& random, DType format, const Form& form, BlockDesign design) {
  const Index rows = form.size("M");
  const Index length = form.size("K");
  Tensors inputs;
  Tensor& x = inputs["x"] = Tensor(
      format, form.size("B") == 1 ? Shape{rows, length} : Shape{form.size("B"), rows, length});
  const auto& block = std::get<Pair>(form.option("block"));
  const Index height = block[0] < 0 ? rows : block[0];
  const Index width = block[1] < 0 ? length : block[1];
  const Format& codes = format_of(dtype_named(form.text("out_dtype")).value());
  Index number = form.first("M");
  for (Index batch = 0; x.size() > 0 && batch < form.size("B"); ++batch)
    for (Index top = 0; top < rows; top += height)
      for (Index left = 0; left < length; left += width) {
        const Index columns = std::min(width, length - left);
        Row values(std::min(height, rows - top) * columns);
        design(random, {x.format(), codes, number++, values});
        for (Index i = 0; i < std::ssize(values); ++i)
          x.set((batch * rows + top + i / columns) * length + left + i % columns,
                std::isfinite(values[i]) ? x.format().saturate(values[i]) : values[i]);
      }
  if (form.has("scale_ub")) inputs["scale_ub"] = constant(DType::f32, {1}, random.in_binades(1, 1));
  if (form.has("global_scale"))
    inputs["global_scale"] =
        constant(DType::f32, {1}, design == ties ? 0x1p-4 : random.in_binades(-5, -4));
  return inputs;
}

struct Scheme {
  std::string_view name;
  const char* out_dtype;
  Pair block;
  const char* scale_dtype = "f32";
  ParamValue rule;
  std::string_view input;
};

const std::vector<Scheme>& schemes() {
  static const std::vector<Scheme> all = {{"row", "e4m3", {1, -1}},
                                          {"mx", "e4m3", {1, 32}, "e8m0"},
                                          {"nvfp4", "e2m1", {1, 16}, "e4m3", {}, "global_scale"},
                                          {"group", "e4m3", {1, 128}},
                                          {"mxfp4", "e2m1", {1, 32}, "e8m0", "floor"},
                                          {"mx_up", "e4m3", {1, 32}, "e8m0", "ceil"},
                                          {"capped", "e4m3", {1, -1}, "f32", {}, "scale_ub"},
                                          {"tile", "e4m3fnuz", {128, 128}, "f32", "nearest"},
                                          {"tensor", "e5m2", {-1, -1}},
                                          {"mxfp4_up", "e2m1", {1, 32}, "e8m0", "ceil"},
                                          {"group_up", "e5m2", {1, 128}, "f32", "ceil"},
                                          {"nvfp4_bare", "e2m1", {1, 16}, "e4m3"},
                                          {"odd", "e5m2fnuz", {3, 24}, "f32", "floor", "scale_ub"},
                                          {"column", "e4m3", {-1, 1}, "f32", {}, "global_scale"}};
  return all;
}

struct Plan {
  BlockDesign design;
  Need m;
  Need k;
  Need batches = 1;
};

class Designer {
 public:
  explicit Designer(Suite& suite) : suite_(suite) {
    for (const ParamSpec& spec : operation_named(suite.op()).params)
      options_[std::string(spec.name)] = spec.values();
    options_["scale_ub"] = options_["global_scale"] = one_of({"none", "f32"});
  }

  void add_all() {
    suite_.plain(
        {{{"B", between(1, 1, 8)}, {"M", between(1, 128, 256)}, {"K", between(1, 128, 256)}},
         options_},
        builder([](Random&, const Block& block) { std::ranges::fill(block.values, 1); }));
    suite_.design("random", "gross errors on ordinary values");
    each_scheme("", {random_values, 16, 256}, {.repeated = true, .ordinary = true});
    suite_.design("ragged_blocks",
                  "a maximum from the wrong block, or a short last block that is lost");
    each_scheme("", {marked_maxima, 7, 298, 2});
    once("of_tiles", {marked_maxima, 261, 272}, {}, 7);
    suite_.design("ties",
                  "codes that are truncated, rounded twice, or whose ties go the wrong way");
    each_scheme("", {ties, 8, 256});
    suite_.design("scale_edges",
                  "a scale that is rounded by another rule, and codes that do not saturate");
    each_scheme("", {scale_edges, tries(70), 32});
    each_scheme("far", {far_scale_edges, tries(6), 32});
    suite_.design("every_binade", "a scale that underflows or overflows, or is not clamped");
    each_scheme("", {every_binade, tries(64), 32});
    suite_.design("zero_blocks", "a NaN from a block of zeros");
    each_scheme("", {zero_blocks, tries(12), 64});
    suite_.design("non_finite", "a NaN or an infinity that spreads to other blocks");
    each_scheme("", {non_finite, tries(9), 160});
    add_sizes();
  }

 private:
  Builder builder(BlockDesign design) const {
    return [design, dtype = suite_.dtype()](Random& random, const Form& form) {
      return inputs_in(random, dtype, form, design);
    };
  }

  // A kernel that lacks the scheme's codes or blocks gets others, and unless the case is `about`
  // the scheme, other scales too.
  void add(std::string_view variant, const Plan& plan, const Scheme& scheme, bool about,
           Traits traits) {
    Params chosen;
    chosen["out_dtype"] = std::string(scheme.out_dtype);
    chosen["block"] = scheme.block;
    chosen["scale_dtype"] = std::string(scheme.scale_dtype);
    chosen["scale_rule"] = scheme.rule;
    if (!scheme.input.empty()) chosen.emplace(scheme.input, std::string("f32"));
    Options options = preferring(options_, chosen);
    if (about) {
      for (const char* option : {"scale_dtype", "scale_rule"}) options[option].resize(1);
      if (!scheme.input.empty()) options[std::string(scheme.input)].resize(1);
    }
    suite_.add(variant, {}, {{{"B", plan.batches}, {"M", plan.m}, {"K", plan.k}}, options},
               builder(plan.design), traits);
  }

  void each_scheme(std::string_view variant, const Plan& plan, Traits traits = {}) {
    // The first case fits any quantiser, so it stays even where --shape thins the others out.
    for (const Scheme& scheme : schemes()) {
      traits.each_choice = &scheme == &schemes().front();
      add(joined(scheme.name, variant), plan, scheme, !traits.each_choice, traits);
    }
  }

  void once(std::string_view variant, const Plan& plan, Traits traits = {},
            std::optional<std::size_t> scheme = {}) {
    add(variant, plan, schemes()[scheme.value_or(turn_++) % schemes().size()], false, traits);
  }

  void add_sizes() {
    suite_.design("size", "a size just below, at or just above the edge of a vector or a block");
    for (const auto& [m, k] : std::vector<std::array<Index, 2>>{{1, 1},
                                                                {3, 2},
                                                                {129, 15},
                                                                {5, 31},
                                                                {33, 33},
                                                                {2, 63},
                                                                {127, 65},
                                                                {4, 127},
                                                                {9, 129},
                                                                {130, 256},
                                                                {3, 1023},
                                                                {3, 1025},
                                                                {4, 2048},
                                                                {3, 4097}})
      once(fmt::format("{}x{}", m, k), {marked_maxima, edge(m), edge(k)});
    suite_.design("long_rows", "a row that is longer than a block of threads, or a 16-bit index");
    for (const Index k : {4352, 14336, 66048}) {
      once(fmt::format("of_{}", k), {marked_maxima, 3, at_least(2048, k)}, {}, 0);
      once(fmt::format("of_{}_in_blocks", k), {marked_maxima, 2, at_least(2048, k)}, {},
           1 + turn_++ % 5);
    }
    suite_.design("many_rows",
                  "a row's position held in 16 bits, or more rows than a grid has blocks");
    once("", {marked_maxima, at_least(2049, 65700), 2}, {}, 0);
    once("under_one_scale", {marked_maxima, at_least(257, 1153), 96}, {}, 8);
    suite_.design("second_call", "a maximum that is kept from one call to the next");
    for (const std::size_t scheme : {0, 2, 7, 8})
      once(schemes()[scheme].name, {marked_maxima, 9, 160}, {.second_call = true}, scheme);
    suite_.design("no_rows", "a launch of no blocks, or a scale that is left unwritten");
    for (const std::size_t scheme : {0, 1, 8}) {
      once(schemes()[scheme].name, {random_values, 0, 32}, {.empty = true}, scheme);
      once(joined(schemes()[scheme].name, "or_columns"), {random_values, 3, 0}, {.empty = true},
           scheme);
    }
  }

  Suite& suite_;
  Options options_;
  std::size_t turn_ = 5 * static_cast<std::size_t>(suite_.dtype());
};

}  // namespace

void design_quantize(Suite& suite) { Designer(suite).add_all(); }

// The scale's type decides, since a kernel is likeliest to insist on that.
void legalise_quantize(DType, Form& form) {
  const std::string& scale_dtype = form.text("scale_dtype");
  ParamValue& rule = form.options["scale_rule"];
  const bool nearest = rule == ParamValue("nearest");
  if ((scale_dtype == "e8m0" && nearest) || (scale_dtype == "e4m3" && !nearest)) rule = Null{};
  if (scale_dtype == "e8m0" || (rule != ParamValue() && !nearest))
    form.options["global_scale"] = no_input;
  if (form.text("out_dtype") == "e2m1") form.sizes["K"] += form.size("K") % 2;
}

}  // namespace lastbit
