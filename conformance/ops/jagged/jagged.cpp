// FBGEMM's jagged operations, as formulas. Each rounds once, so only the correct result passes.
#include "conformance/ops/jagged/jagged.hpp"

#include <ranges>

#include "conformance/formula/operation.hpp"
#include "conformance/operation/axes.hpp"

namespace lastbit {
namespace {

using primitive::Tabulated;
using enum AxisRole;

// An offset or a parameter alone may set the size of the output.
constexpr Index most_elements = Index{1} << 31;

// A piece of the squares has this parameter, to say where it starts.
constexpr const char* first_of_piece = "the first element";

Shape output_shape(const Case& problem, std::string_view cause) {
  Shape shape = bound_axes(problem).shape_of("y");
  if (element_count(shape) > most_elements)
    reject("{} makes y {}, which is past the limit of 2^31 elements", cause, to_string(shape));
  return shape;
}

// The segment that holds a position, given where each starts.
Index segment_at(Index position, Index count, const std::function<Index(Index)>& start_of) {
  return *std::ranges::partition_point(std::views::iota(Index{0}, count), [&](Index segment) {
    return start_of(segment + 1) <= position;
  });
}

// For each row of the jagged tensor, the row of `dense` that it meets.
Term dense_rows(Formula& formula, const Case& problem) {
  const Tensor& dense = problem.input("dense");
  const auto fill = [&dense, &offsets = problem.input("offsets")](Index row,
                                                                  std::span<double> out) {
    const Index sequence =
        segment_at(row, dense.extent(0), std::bind_front(&Tensor::index_at, &offsets));
    if (const Index position = row - offsets.index_at(sequence); position < dense.extent(1))
      dense.read((sequence * dense.extent(1) + position) * dense.extent(2), out);
    else
      std::ranges::fill(out, 0);
  };
  return formula.add(Tabulated{"dense", fill}, dense.extent(2));
}

template <bool adds>
Formula with_dense(const Case& problem) {
  Formula formula(problem.input("x"));
  const Term x = formula.input(problem.input("x"));
  const Term dense = dense_rows(formula, problem);
  formula.output("y", adds ? x + dense : x * dense, true);
  return formula;
}

Formula to_jagged(const Case& problem) {
  Formula formula(output_shape(problem, "the last of 'offsets'")[0]);
  formula.output("y", dense_rows(formula, problem), true);
  return formula;
}

Formula to_padded(const Case& problem) {
  const Shape shape = output_shape(problem, "the length that it is padded to");
  const auto fill = [&x = problem.input("x"), &offsets = problem.input("offsets"),
                     length = shape[1], padding = problem.param<double>("padding_value")](
                        Index row, std::span<double> out) {
    if (const Index own = offsets.index_at(row / length) + row % length;
        own < offsets.index_at(row / length + 1))
      x.read(own * std::ssize(out), out);
    else
      std::ranges::fill(out, padding);
  };
  Formula formula(shape[0] * shape[1]);
  formula.output("y", formula.add(Tabulated{"x, or the padding", fill}, shape[2]), true);
  return formula;
}

Formula times_squares(const Case& problem) {
  const Tensor& x = problem.input("x");
  const Tensor& lengths = problem.input("lengths");
  const Tensor& dense = problem.input("dense");
  const auto* skipped = problem.optional_param<Index>(first_of_piece);
  const Index first = skipped != nullptr ? *skipped : 0;
  const auto starts = std::make_shared<std::vector<Index>>(1);
  for (Index i = 0; i < lengths.size(); ++i)
    if (starts->emplace_back(starts->back() + lengths.index_at(i) * lengths.index_at(i)) >
            x.size() &&
        skipped == nullptr)
      reject("lengths[{}] is {}, which takes the squares past the {} elements of tensor 'x'", i,
             lengths.index_at(i), x.size());
  if (starts->back() != x.size() && skipped == nullptr)
    reject("tensor 'x' has {} elements, but the squares of tensor 'lengths' come to {}", x.size(),
           starts->back());
  Formula formula(x.size());
  const Term own = formula.looked_up(x, 1, [](Index flat) { return flat; });
  const Term factor = formula.looked_up(
      dense, 1, [starts, first, &lengths, side = dense.extent(0)](Index in_piece) {
        const Index flat = first + in_piece;
        const Index square = std::ranges::upper_bound(*starts, flat) - starts->begin() - 1;
        const Index past = flat - (*starts)[square];
        return past / lengths.index_at(square) * side + past % lengths.index_at(square);
      });
  formula.output("y", own * factor, true);
  return formula;
}

const InputSpec& offsets() {
  static const InputSpec spec = {.name = "offsets",
                                 .axes = "B+1",
                                 .types = types::counts(),
                                 .counts = "T",
                                 .offsets = true,
                                 .divides = true};
  return spec;
}

Operation jagged_operation(std::string_view name, const Signature& signature,
                           Formula (*formula)(const Case&), std::vector<ParamSpec> params = {}) {
  return from_formula({.name = name,
                       .params = std::move(params),
                       .design = design_jagged,
                       .vary = vary_columns,
                       .signature = &signature,
                       .family = "jagged",
                       .quick_limits = "B=..600",
                       .formula = formula});
}

Operation elementwise(std::string_view name, Formula (*formula)(const Case&)) {
  static const Signature signature = {
      .axes = {{"B", listed}, {"T", positional}, {"L", listed}, {"D", independent}},
      .inputs = {{"x", "T D", types::activations()},
                 offsets(),
                 {.name = "dense", .axes = "B L D", .type_of = "x"}},
      .outputs = {{"y", "T D", "x"}}};
  return jagged_operation(name, signature, formula);
}

}  // namespace

Operation jagged_dense_add_operation() { return elementwise("jagged_dense_add", with_dense<true>); }
Operation jagged_dense_mul_operation() {
  return elementwise("jagged_dense_mul", with_dense<false>);
}

Operation dense_to_jagged_operation() {
  static const Signature signature = {
      .axes = {{"B", listed}, {"T", positional}, {"L", listed}, {"D", independent}},
      .inputs = {{"dense", "B L D", types::activations()}, offsets()},
      .outputs = {{"y", "T D", "dense"}}};
  return jagged_operation("dense_to_jagged", signature, to_jagged);
}

Operation jagged_to_padded_dense_operation() {
  static const Signature signature = {
      .axes = {{"B", listed},
               {"T", positional},
               {.name = "L", .role = listed, .set_by = "max_length"},
               {"D", independent}},
      .inputs = {{"x", "T D", types::activations()}, offsets()},
      .outputs = {{"y", "B L D", "x"}}};
  return jagged_operation(
      "jagged_to_padded_dense", signature, to_padded,
      {{"max_length", ParamType::optional_integer, Null{}, {}, {Index{5}, Index{40}}},
       {"padding_value", ParamType::number, 0.0, {}, {-1.5, 0.1}}});
}

Operation jagged_square_mul_operation() {
  // No design chooses T, since no form has that option.
  static const Signature signature = {
      .axes = {{"B", listed}, {.name = "T", .role = sorted, .option = "lengths"}, {"L", listed}},
      .inputs = {{"x", "T", types::activations()},
                 {.name = "lengths",
                  .axes = "B",
                  .types = types::counts(),
                  .counts = "L",
                  .squares = "T"},
                 {.name = "dense", .axes = "L L", .type_of = "x"}},
      .outputs = {{"y", "T", "x"}}};
  Operation operation = jagged_operation("jagged_square_mul", signature, times_squares);
  operation.cutting = [](const Case&) {
    return Cutting{.runs = {1}, .restate = [](const Case&, const Region& region, Case& piece) {
                     piece.params[first_of_piece] = region.first[0];
                   }};
  };
  return operation;
}

}  // namespace lastbit
