#include "conformance/ops/attention/attention.hpp"

#include <fmt/core.h>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

std::vector<OutputSpec> outputs(const Case& problem) {
  const Shape shape = validate(attention_problem(problem));
  const DType dtype = problem.input("q").dtype();
  return {{"y", dtype, shape},
          {.name = "lse",
           .dtype = dtype == DType::f64 ? dtype : DType::f32,
           .shape = Shape(shape.begin(), shape.end() - 1),
           .optional = true,
           .narrowest = DType::f32}};
}

Truth truth_from(const AttentionProblem& problem) {
  AttentionTruth both = attention(problem);
  Truth truth = only_y(std::move(both.y));
  truth["lse"] = std::move(both.lse);
  return truth;
}

std::optional<Truth> conventional_truth(const Case& problem, const Contract& contract) {
  const AttentionProblem anchored = attention_problem(problem, contract.attention.window_from_end);
  if (!anchored.window_from_end || anchored.causal != Causal::none ||
      problem.optional_param<Null>("window") != nullptr)
    return std::nullopt;
  return truth_from(anchored);
}

// Changes the odd queries, and in the odd batches the values and the end of the keys too.
Variation vary(const Case& problem) {
  const AttentionProblem original = attention_problem(problem);
  const Index depth = original.depth();
  const Index rows_per_batch = original.query_heads() * original.queries();
  Case changed = problem;
  Random random(0, "other queries");
  Tensor& q = changed.inputs["q"];
  for (Index flat = 0; flat < q.size(); ++flat)
    if (flat / depth % 2 == 1) q.set(flat, 12 * random.bell());
  Tensor& v = changed.inputs["v"];
  for (Index flat = 0; flat < v.size(); ++flat)
    if (flat / (v.size() / original.batches()) % 2 == 1) v.set(flat, 50 * random.bell());
  for (Index batch = 1; original.kv_end != nullptr && batch < original.batches(); batch += 2)
    changed.inputs["kv_end"].set(batch, std::floor(original.kv_end->at(batch) * 0.7));
  return {changed, [=](std::string_view output, Index flat) {
            const Index row = output == "y" ? flat / depth : flat;
            return row % 2 == 0 && row / rows_per_batch % 2 == 0;
          }};
}

Case first_alone(const Case& problem) {
  Case alone = problem;
  for (auto& [name, tensor] : alone.inputs)
    if (tensor.rank() == 4 || name.starts_with("kv_")) tensor = leading_part(tensor, 1);
  return alone;
}

std::string explain(const Case& problem, std::string_view output, Index flat) {
  constexpr std::size_t shown = 5;
  const AttentionProblem inputs = attention_problem(problem);
  const Index depth = inputs.depth();
  const Index query = output == "y" ? flat / depth : flat;
  const QueryRow row = inputs.row_at(query);
  const Index first_key =
      (row.batch * inputs.key_heads() + inputs.key_head(row.head)) * inputs.keys();
  Row biases(inputs.keys());
  inputs.key_biases(row, biases);
  std::vector<std::pair<double, Index>> scores;
  for (Index key = 0; key < inputs.keys(); ++key) {
    if (biases[key] == -infinity) continue;
    double dot = 0;
    for (Index d = 0; d < depth; ++d)
      dot += inputs.q.at(query * depth + d) * inputs.k.at((first_key + key) * depth + d);
    scores.emplace_back(scale_of(inputs) * dot + biases[key], key);
  }
  std::string text =
      fmt::format("batch {}, head {} (key head {}), query {} sees {} of {} keys", row.batch,
                  row.head, inputs.key_head(row.head), row.query, scores.size(), inputs.keys());
  text += scores.empty() ? "\n"
                         : fmt::format(", from {} to {}; the highest scores:\n",
                                       scores.front().second, scores.back().second);
  std::ranges::stable_sort(scores, std::greater(), [](const auto& entry) {
    return std::isnan(entry.first) ? infinity : entry.first;
  });
  for (const auto& [score, key] : std::span(scores).first(std::min(shown, scores.size()))) {
    text += fmt::format("  key {}: score {:.9g}", key, score);
    text += output == "y"
                ? fmt::format(", v = {}\n", inputs.v.at((first_key + key) * depth + flat % depth))
                : "\n";
  }
  return text;
}

// A query's position decides what it sees, so a head stays whole.
Cutting cutting(const Case& problem) {
  const AttentionProblem inputs = attention_problem(problem);
  return {{1, inputs.query_heads() / std::max<Index>(inputs.key_heads(), 1), 0, 0}};
}

Tensors inputs_for(const Case& problem, const Region& region) {
  const AttentionProblem whole = attention_problem(problem);
  Region of_keys = region;
  of_keys.first[1] = whole.key_head(region.first[1]);
  of_keys.shape[1] = whole.key_head(region.first[1] + region.shape[1] - 1) - of_keys.first[1] + 1;
  Tensors inputs;
  for (const auto& [name, tensor] : problem.inputs) {
    // A mask or a bias may lack leading axes.
    const int missing = name.starts_with("kv_") ? 0 : 4 - tensor.rank();
    std::vector<SharedAxis> axes;
    for (int axis = missing; axis < std::min(2, tensor.rank() + missing); ++axis)
      axes.push_back({axis - missing, axis});
    inputs[name] = cut_along(tensor, name == "k" || name == "v" ? of_keys : region, axes);
  }
  return inputs;
}

}  // namespace

AttentionProblem attention_problem(const Case& problem, bool window_from_end) {
  const auto* scale = problem.optional_param<double>("scale");
  const auto* window = problem.optional_param<std::vector<Index>>("window");
  return {problem.input("q"),
          problem.input("k"),
          problem.input("v"),
          problem.optional_input("mask"),
          problem.optional_input("bias"),
          problem.optional_input("kv_start"),
          problem.optional_input("kv_end"),
          scale != nullptr ? std::optional(*scale) : std::nullopt,
          enum_named<Causal>("causal", problem.param<std::string>("causal"), causal_names),
          window != nullptr ? Window{(*window)[0], (*window)[1]} : Window{},
          window_from_end};
}

double scale_of(const AttentionProblem& problem) {
  return problem.scale.value_or(1 / std::sqrt(static_cast<double>(problem.depth())));
}

Operation attention_operation() {
  return {.name = "attention",
          .formats = wide_formats,
          .required_inputs = {"q", "k", "v"},
          .optional_inputs = {"mask", "bias", "kv_start", "kv_end"},
          .params = {{"scale", ParamType::optional_number, Null{}},
                     ParamSpec::choice("causal", causal_names),
                     {"window", ParamType::optional_pair, Null{}}},
          .outputs = outputs,
          .truth = [](const Case& problem) { return truth_from(attention_problem(problem)); },
          .conventional_truth = conventional_truth,
          .allow = allow_attention,
          .design = design_attention,
          .vary = vary,
          .first_alone = first_alone,
          .explain = explain,
          .cutting = cutting,
          .inputs_for = inputs_for};
}

}  // namespace lastbit
