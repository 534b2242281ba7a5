// attention_merge: attention over the parts, whose scores are given.
#include "conformance/formula/operation.hpp"
#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

Formula merge(const Case& problem) {
  const Tensor& values = problem.input("partial_y");
  const Tensor& scores = problem.input("partial_lse");
  const Index parts = values.extent(0);
  const Index rows = element_count({scores.shape().begin() + 1, scores.shape().end()});
  Formula formula(rows);
  const std::vector<Term> arguments = {
      formula.add(primitive::Constant{0}, parts),
      formula.add(
          primitive::Input{&scores, std::max<Index>(rows, 1), [](Index row) { return row; }},
          parts)};
  primitive::Attend attend = {
      .values = {&values, [rows](Index row, Index part) { return part * rows + row; }},
      .sight =
          [&scores, rows](Index row, std::span<Sight> sight) {
            for (Index part = 0; part < std::ssize(sight); ++part)
              sight[part] =
                  std::isinf(scores.at(part * rows + row)) ? Sight::masked : Sight::visible;
          },
      .rounds_weights = false};
  formula.output("y", formula.add(attend, values.extent(-1), arguments));
  attend.lse = true;
  formula.output("lse", formula.add(attend, 1, arguments));
  return formula;
}

// A part's score. Rows take a design's variants in turn.
using Score = double (*)(Random&, Index part, Index parts, Index row);

double close(Random& random, Index, Index, Index) { return 5 + 2 * random.bell(); }

double far_from_zero(Random& random, Index, Index, Index row) {
  return std::array{95.0, -110.0, 3000.0, -3000.0, 20.0}[row % 5] + 2 * random.bell();
}

double one_leads(Random& random, Index part, Index parts, Index row) {
  return random.bell() + (part == parts - 1 - row % parts ? (row % 3 == 0 ? 200 : 9) : 0);
}

double rising(Random& random, Index part, Index, Index row) {
  return random.uniform() + static_cast<double>(row % 2 == 0 ? part : -part) / 2;
}

// The first part, the last, most or all are empty.
template <int sign>
double some_empty(Random& random, Index part, Index parts, Index row) {
  const bool empty = std::array{part == 0,        part == parts - 1,  true,
                                part < parts - 1, random.chance(0.5), part < 2}[row % 6];
  return empty ? sign * infinity : random.bell() - (row % 4 == 0 ? 150 : 0);
}

double a_nan(Random& random, Index part, Index parts, Index row) {
  return row % 2 == 1 && part == row / 2 % parts ? not_a_number : random.bell();
}

struct Plan {
  Score score;
  Need parts;
  Need rows;
  Need width;
  double mean = 0;     // of the values
  double unused = 50;  // what an empty part holds
};

Builder builder(DType dtype, const Plan& plan) {
  return [=](Random& random, const Form& form) {
    const Index parts = form.size("P");
    const Index rows = form.size("rows");
    const Index width = form.size("Dv");
    Shape shape = form.text("rank") == "3"
                      ? Shape{parts, rows}
                      : Shape{parts, rows % 2 == 0 ? rows / 2 : rows, rows % 2 == 0 ? 2 : 1};
    const Tensor scores = tabulate(format_named(form.text("lse_type")), shape, [&](Index flat) {
      return plan.score(random, flat / rows, parts, flat % rows);
    });
    shape.push_back(width);
    return Tensors{{"partial_lse", scores},
                   {"partial_y", tabulate(dtype, shape, [&](Index flat) {
                      return std::isinf(scores.at(flat / width))
                                 ? plan.unused
                                 : plan.mean + random.bell() / (plan.mean == 0 ? 1 : 8);
                    })}};
  };
}

void design(Suite& suite) {
  using namespace need;
  const auto lse_types =
      one_of(suite.dtype() == DType::f64 ? Names{"f64", "f32"} : Names{"f32", "f64"});
  const auto needs_of = [&](const Plan& plan, const Names& ranks) {
    return Needs{{{"P", plan.parts}, {"rows", plan.rows}, {"Dv", plan.width}},
                 {{"rank", one_of(ranks)}, {"lse_type", lse_types}}};
  };
  const Plan plain = {close, between(1, 2, 64), between(1, 8, 256), between(1, 64, 256)};
  suite.plain(needs_of(plain, {"3", "4"}), builder(suite.dtype(), plain));
  int turn = 0;
  const auto add = [&](std::string_view variant, const Plan& plan, Traits traits = {}) {
    suite.add(variant, {}, needs_of(plan, turn++ % 2 == 0 ? Names{"3", "4"} : Names{"4", "3"}),
              builder(suite.dtype(), plan), traits);
  };
  suite.design("random", "gross errors on ordinary values");
  add("", {close, 4, 32, 128}, {.repeated = true, .ordinary = true});
  add("of_two", {close, 2, 48, 64}, {.ordinary = true});
  suite.design("far_scores", "a missing or wrongly started maximum, or an lse in a narrow format");
  add("", {far_from_zero, 3, 20, 64});
  suite.design("parts", "a part that is dropped, or sums that are not rescaled for a new maximum");
  for (const Index parts : {1, 3, 17, 33, 130})
    add(std::to_string(parts), {one_leads, edge(parts), 12, 16});
  add("that_rise", {rising, 70, 4, 32});
  add("of_many", {close, 1100, 2, 8, 1.5});
  suite.design("empty_parts", "a NaN from a part, or a whole row, that has no keys");
  add("", {some_empty<-1>, 5, 24, 64});
  add("of_two", {some_empty<-1>, 2, 24, 32, 0, 0});
  add("with_nans", {some_empty<-1>, 5, 12, 16, 0, not_a_number});
  suite.design("infinite_lse", "an lse of +inf that is not taken for an empty part");
  add("", {some_empty<1>, 4, 24, 32});
  suite.design("visible_nan", "a NaN that is lost, or spreads to another row");
  add("", {a_nan, 3, 12, 16});
  suite.design("rounding", "weights or sums in 16 bits, or an output that is truncated");
  add("", {close, 3, 1024, 8, 1.5});
  add("of_cancelling_parts", {close, 8, 64, 64});
  suite.design("sizes", "the tail of a row that is dropped, or more rows than a grid holds");
  for (const Index width : {1, 33, 80, 257, 512})
    add(std::to_string(width), {close, 3, 5, edge(width)});
  add("of_many_rows", {close, 2, at_least(65537, 65600), 2});
  suite.design("second_call", "state that is kept from one call to the next");
  add("", {close, 4, 16, 64}, {.second_call = true});
  suite.design("no_parts", "outputs that are left unwritten when there are no parts");
  add("", {close, 0, 4, 16}, {.empty = true});
  add("or_rows", {close, 2, 0, 16}, {.empty = true});
}

}  // namespace

Operation attention_merge_operation() {
  using enum AxisRole;
  static const Signature signature = {
      .axes = {{"P", reduced}, {"rows", batch}, {"Dv", reduced, 1}},
      .inputs = {{"partial_y", "P *rows Dv", types::wide()},
                 {"partial_lse", "P *rows", {DType::f32, DType::f64}}},
      .outputs = {{"y", "*rows Dv", "partial_y"},
                  {.name = "lse",
                   .axes = "*rows",
                   .type = "partial_y",
                   .at_least = DType::f32,
                   .optional = true}}};
  return from_formula({.name = "attention_merge",
                       .design = design,
                       .vary = vary_columns,
                       .signature = &signature,
                       .quick_limits = "rows=..1100",
                       .formula = merge});
}

}  // namespace lastbit
