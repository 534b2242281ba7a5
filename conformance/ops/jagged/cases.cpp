// The cases of the jagged operations.
#include "conformance/formula/variety.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/generate/segments.hpp"
#include "conformance/ops/jagged/jagged.hpp"

namespace lastbit {
namespace {

using namespace need;
using namespace segments;

using Value = double (*)(Random&, const Format&);

double ordinary(Random& random, const Format&) { return random.bell(); }

double any_binade(Random& random, const Format& format) {
  const bool is_large = random.chance(0.3);
  const int top = std::ilogb(is_large ? format.max : format.min_normal());
  return random.either_sign(random.chance(0.3) ? random.uniform(0, 2)
                                               : random.in_binades(top - 4, top));
}

double non_finite(Random& random, const Format&) {
  return random.pick<double>(
      {not_a_number, infinity, -infinity, 0, -0.0, 1.5, -3, 0.7, 2, 1, 5, -1});
}

struct Plan {
  Need sequences;
  Need total;
  Need padded;
  Need width;
  Segments lengths = varied;
  Value value = ordinary;
  bool spoils_unused = false;  // what no element of the output comes from is NaN
  Params chosen;
};

// The longest of the squares is as large as `dense`.
Tensors squares(Random& random, DType dtype, DType counts, const Form& form, const Plan& plan) {
  const Index side = form.size("L");
  Row shares;
  for (Index i = 0; i < form.size("B"); ++i)
    shares.push_back(form.size("T") == 0 ? 0 : plan.lengths(random, i, form.size("B")));
  const double longest = std::max(shares.empty() ? 0 : std::ranges::max(shares), 1e-9);
  const double reach = static_cast<double>(plan.spoils_unused ? (side + 1) / 2 : side);
  Index total = 0;
  const Tensor lengths = tabulate(counts, {form.size("B")}, [&](Index i) {
    const double length = std::ceil(shares[i] / longest * reach);
    total += static_cast<Index>(length * length);
    return length;
  });
  const Tensor x =
      tabulate(dtype, {total}, [&](Index) { return plan.value(random, format_of(dtype)); });
  return {{"lengths", lengths}, {"x", x}, {"dense", tabulate(dtype, {side, side}, [&](Index flat) {
                                             return static_cast<double>(
                                                        std::max(flat / side, flat % side)) >= reach
                                                        ? not_a_number
                                                        : plan.value(random, format_of(dtype));
                                           })}};
}

Tensors inputs_of(Random& random, const Signature& signature, DType dtype, const Form& form,
                  const Plan& plan) {
  const DType counts = form.text("index_type") == "i32" ? DType::i32 : DType::i64;
  if (signature.input("lengths") != nullptr) return squares(random, dtype, counts, form, plan);
  Tensors inputs;
  const Tensor& offsets = inputs["offsets"] =
      offsets_for(random, counts, plan.lengths, form.size("B"), form.size("T"));
  const Index width = form.size("D");
  const Index padded = form.size("L");
  const auto draw = [&] { return plan.value(random, format_of(dtype)); };
  if (signature.input("x") != nullptr)
    inputs["x"] = recycled(random, dtype, {form.size("T"), width}, draw);
  if (signature.input("dense") == nullptr) return inputs;
  Tensor& dense = inputs["dense"] = recycled(random, dtype, {form.size("B"), padded, width}, draw);
  for (Index flat = 0; plan.spoils_unused && flat < dense.size(); ++flat)
    if (const Index sequence = flat / width / padded;
        flat / width % padded >= offsets.index_at(sequence + 1) - offsets.index_at(sequence))
      dense.set(flat, not_a_number);
  return inputs;
}

}  // namespace

void design_jagged(Suite& suite) {
  const Operation& operation = operation_named(suite.op());
  const Signature& signature = *operation.signature;
  const bool has_rows = signature.input("lengths") == nullptr;
  Options options = {{"index_type", one_of({"i64", "i32"})}};
  for (const ParamSpec& spec : operation.params) options[std::string(spec.name)] = spec.values();
  const auto needs_of = [&](const Plan& plan, const Options& own) {
    Needs needs = {{{"B", plan.sequences}, {"T", plan.total}, {"L", plan.padded}}, own};
    if (has_rows) needs.sizes["D"] = plan.width;
    return needs;
  };
  const auto builder = [&](const Plan& plan) {
    return [plan, &signature, dtype = suite.dtype()](Random& random, const Form& form) {
      return inputs_of(random, signature, dtype, form, plan);
    };
  };
  int turn = 1000 * static_cast<int>(suite.dtype());
  const auto add = [&](std::string_view variant, const Plan& plan, Traits traits = {}) {
    Params chosen = drawn_from(options, std::to_string(++turn));
    for (const auto& [name, value] : plan.chosen)
      if (options.contains(name)) chosen[name] = value;
    suite.add(variant, {}, needs_of(plan, preferring(options, chosen)), builder(plan), traits);
  };
  const Params longest = {{"max_length", Null()}};
  const Params cut = {{"max_length", Index{5}}};
  const Params roomy = {{"max_length", Index{40}}, {"padding_value", 0.1}};

  const Plan plain = {between(1, 4, 64), between(1, 32, 256), between(1, 8, 64),
                      between(1, 16, 256), equal};
  suite.plain(needs_of(plain, options), builder(plain));
  suite.design("random", "gross errors on ordinary values");
  add("", {8, 100, 40, 64, varied, ordinary, false, longest}, {.repeated = true, .ordinary = true});
  add("of_equal_lengths", {4, 64, 16, 32, equal, ordinary, false, roomy}, {.ordinary = true});
  suite.design("past_the_dense",
               "a sequence longer than L whose tail is unwritten, or reads the next");
  add("", {7, 60, 5, 16, varied, ordinary, false, cut});
  add("of_one_row", {5, 30, 1, 3, many_empty, ordinary, false, cut});
  suite.design("unused_rows", "padding that is read, left unwritten or given the wrong value");
  add("", {9, 50, 33, 16, many_empty, ordinary, true, roomy});
  add("of_odd_rows",
      {6, 31, 20, 5, varied, ordinary, true, {{"max_length", Null()}, {"padding_value", -1.5}}});
  suite.design("empty_sequences", "a search of the offsets that stops at an empty sequence");
  add("", {at_least(3, 23), 60, 12, 8, many_empty, ordinary, false, longest});
  suite.design("lengths", "a length just below, at or just above a tile's edge");
  add("", {12, edges_length, has_rows ? 257 : 129, 4, edges, ordinary, false, longest});
  add("of_one_long_sequence",
      {3, at_least(1025, 66000), has_rows ? 66000 : 300, 1, one_long, ordinary, false, longest});
  add("of_each_up_to_64", {64, 2080, 64, 1, rising, ordinary, false, longest});
  if (options.contains("padding_value")) {
    suite.design("infinite_padding", "padding that is blended in by a product, or saturates");
    add("", {5,
             30,
             9,
             8,
             varied,
             ordinary,
             false,
             {{"max_length", Null()}, {"padding_value", -infinity}}});
  }
  suite.design("many_sequences", "more sequences than a grid or shared memory holds");
  add("", {at_least(33, 1100), 3000, 4, 8, varied, ordinary, false, cut});
  add("past_16_bits",
      {at_least(65537, 66000), at_least(65537, 70000), 2, 1, varied, ordinary, false, longest});
  suite.design("row_widths", "the tail of a row that is dropped");
  for (const Index width : {1, 3, 8, 33, 130, 1028})
    add(std::to_string(width), {3, 11, has_rows ? 6 : edge(width % 100), edge(width)});
  suite.design("extreme_values", "a result that is rounded twice, flushed or saturated");
  add("", {4, 60, 30, 32, equal, any_binade});
  suite.design("non_finite", "a NaN or an infinity that is lost, or made by a product with a mask");
  add("", {5, 40, 9, 16, varied, non_finite, false, cut});
  suite.design("second_call", "state that is kept from one call to the next");
  add("", {6, 50, 20, 16, varied, ordinary, false, longest}, {.second_call = true});
  suite.design("no_values", "a jagged tensor with no values, or no sequences");
  add("", {3, 0, 4, 16, varied, ordinary, false, roomy}, {.empty = true});
  add("or_sequences", {0, 0, 4, 16, varied, ordinary, false, cut}, {.empty = true});
}

}  // namespace lastbit
