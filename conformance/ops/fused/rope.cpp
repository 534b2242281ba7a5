#include "conformance/formula/operation.hpp"
#include "conformance/generate/suite.hpp"

namespace lastbit {
namespace {

Index rotated_in(const ParamValue& rotary_dim, Index head_dim) {
  const auto* given = std::get_if<Index>(&rotary_dim);
  return given != nullptr ? *given : head_dim;
}

void check_tables(const Case& problem, Index pairs) {
  const Tensor& positions = problem.input("positions");
  const Shape shape = {problem.input("cos").extent(0), pairs};
  for (const char* name : {"cos", "sin"})
    if (problem.input(name).shape() != shape)
      reject("tensor '{}' must have shape {}, with a column for each rotated pair, not {}", name,
             to_string(shape), to_string(problem.input(name).shape()));
  for (Index i = 0; i < positions.size(); ++i)
    if (positions.index_at(i) >= shape[0])
      reject("positions[{}] is {}, but the tables have only {} rows", i, positions.index_at(i),
             shape[0]);
}

Formula rope(const Case& problem) {
  const Tensor& x = problem.input("x");
  const Tensor& positions = problem.input("positions");
  const Index rotated = rotated_in(problem.params.at("rotary_dim"), x.extent(2));
  if (rotated % 2 != 0 || rotated < 0 || rotated > x.extent(2))
    reject("tensor 'x' has shape {}, and rotary_dim must be even and from 0 to D, not {}",
           to_string(x.shape()), rotated);
  const Index pairs = rotated / 2;
  const double theta = number_from(problem, "theta", 1);
  if (problem.inputs.contains("cos")) check_tables(problem, pairs);

  Formula formula(x);
  const auto token_of = [heads = x.extent(1)](Index row) { return row / heads; };
  const Term position = formula.looked_up(positions, 1, token_of);
  const auto wave = [&](const char* name, bool cosine) {
    const Tensor* table = problem.optional_input(name);
    if (table == nullptr)
      return storable(formula.add(primitive::Wave{theta, cosine}, pairs, {position}));
    return storable(finite(formula.looked_up(
        *table, pairs, [=, &positions](Index row) { return positions.index_at(token_of(row)); })));
  };
  const Term cos = wave("cos", true);
  const Term sin = wave("sin", false);
  const bool neox = problem.param<std::string>("style") == "neox";
  const Index second = neox ? pairs : 1;
  const Index step = neox ? 1 : 2;
  const Term all = formula.input(x);
  const Term a = finite(columns(all, 0, pairs, step));
  const Term b = finite(columns(all, second, pairs, step));
  const primitive::Arrange together = {
      {{.argument = 0, .count = pairs, .to_step = step},
       {.argument = 1, .count = pairs, .to = second, .to_step = step},
       {.argument = 2, .count = all.width() - rotated, .from = rotated, .to = rotated}}};
  formula.output("y", formula.add(together, all.width(),
                                  {storable(a * cos) - storable(b * sin),
                                   storable(b * cos) + storable(a * sin), all}));
  return formula;
}

void legalise(DType, Form& form) {
  Index& head_dim = form.sizes["D"];
  head_dim = std::max(head_dim, rotated_in(form.option("rotary_dim"), head_dim + head_dim % 2));
}

// Positions in no order, some past what each 16-bit type holds.
void finish_inputs(Random& random, const Form& form, Tensors& inputs) {
  const Index rows = form.size("T") % 4 == 1 && form.size("D") <= 32 ? 66000 : 2100;
  const std::vector<Index> limits = {4, 300, 4200, 40, 2100, 70000, 140000};
  Tensor& positions = inputs["positions"];
  for (Index i = 0; i < positions.size(); ++i) {
    const Index limit =
        std::min(limits[(i + 2) % limits.size()], form.has("cos") ? rows : unbounded);
    positions.set(i, static_cast<double>(i % 9 == 8 ? limit - 1 : random.integer(0, limit - 1)));
  }
  if (!form.has("cos")) return;
  const Shape shape = {rows, rotated_in(form.option("rotary_dim"), form.size("D")) / 2};
  for (const char* name : {"cos", "sin"})
    inputs[name] =
        recycled(random, inputs[name].dtype(), shape, [&] { return random.uniform(-1, 1); });
}

std::vector<Layer> layers(const ModelWidths& model) {
  return {{"q", {layer_tokens, model.num_attention_heads, model.head_dim}},
          {"k", {layer_tokens, model.num_key_value_heads, model.head_dim}}};
}

}  // namespace

Operation rope_operation() {
  using enum AxisRole;
  static const Signature signature = {.axes = {{"T", batch}, {"H", independent}, {"D", sorted}},
                                      .inputs = {{"x", "T H D", types::activations()},
                                                 {.name = "positions",
                                                  .axes = "T",
                                                  .types = types::counts(),
                                                  .range = {{0, 0x1p40}}},
                                                 {.name = "cos",
                                                  .axes = "P R",
                                                  .types = types::floats(),
                                                  .optional = true,
                                                  .needs = "sin"},
                                                 {.name = "sin",
                                                  .axes = "P R",
                                                  .types = types::floats(),
                                                  .optional = true,
                                                  .needs = "cos"}},
                                      .outputs = {{"y", "T H D", "x"}}};
  return from_formula(
      {.name = "rope",
       .params = {{"style", ParamType::choice, "neox", {"neox", "interleaved"}},
                  {"rotary_dim", ParamType::optional_integer, Null{}, {}, {Index{32}, Index{6}}},
                  {"theta", ParamType::number, 10000.0, {}, {500000.0}}},
       .signature = &signature,
       .layers = layers,
       .formula = rope,
       .legalise = legalise,
       .finish_inputs = finish_inputs});
}

}  // namespace lastbit
