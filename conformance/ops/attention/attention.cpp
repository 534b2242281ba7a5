#include "conformance/ops/attention/attention.hpp"

#include <fmt/core.h>

#include "conformance/formula/bound.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/ops/attention/cutting.hpp"
#include "conformance/ops/formulas.hpp"
#include "reference/formula/truth.hpp"
#include "reference/ops/attention/formula.hpp"

namespace lastbit {
namespace {

Truth truth_from(const AttentionProblem& problem) {
  AttentionTruth both = attention(problem);
  Truth truth = only_y(std::move(both.y));
  truth["lse"] = std::move(both.lse);
  return truth;
}

Truth truth_from_formula(const AttentionProblem& problem) {
  const Shape rows = {problem.batches(), problem.query_heads(), problem.queries()};
  const DType type = problem.q.dtype();
  const std::array<OutputType, 2> types = {
      {{type, problem.q.shape()}, {type == DType::f64 ? type : DType::f32, rows}}};
  std::vector<TrueTensor> both = truths_of(attention_formula(problem), types);
  Truth truth = only_y(std::move(both[0]));
  truth["lse"] = std::move(both[1]);
  return truth;
}

template <Truth (*from)(const AttentionProblem&)>
std::optional<Truth> conventional_truth(const Case& problem, const Contract& contract) {
  const AttentionProblem anchored = attention_problem(problem, contract.attention.window_from_end);
  if (!anchored.window_from_end || anchored.causal != Causal::none ||
      problem.optional_param<Null>("window") != nullptr)
    return std::nullopt;
  return from(anchored);
}

Formula formula_under(const Case& problem, const Contract& contract) {
  return attention_formula(attention_problem(problem, contract.attention.window_from_end));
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

// A mask takes the place of causality and the window.
bool keep_position(const Case& whole, const Region& region, Case& part) {
  const QueryRow row = {region.first[0], region.first[1], region.first[2]};
  const KeyRange keys = attention_problem(whole).reachable_keys(row);
  const KeyRange anchored = attention_problem(whole, true).reachable_keys(row);
  if (keys.first != anchored.first || keys.end != anchored.end) return false;
  const Tensor* given = part.optional_input("mask");
  Tensor mask(DType::boolean, {1, 1, 1, part.input("k").extent(2)});
  for (Index key = keys.first; key < keys.end; ++key)
    mask.set(key, given == nullptr ? 1 : given->at(given->size() == 1 ? 0 : key));
  part.inputs["mask"] = std::move(mask);
  part.params["causal"] = std::string(causal_names[0]);
  part.params["window"] = Null{};
  return true;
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

// A model fixes the widths, and leaves the lengths to the workload.
std::vector<Layer> layers(const ModelWidths& model) {
  const auto sizes = [&](Index queries, Index keys) {
    return Shape{
        1, model.num_attention_heads, model.num_key_value_heads, queries, keys, model.head_dim};
  };
  Params causal = {{"causal", "bottom_right"}};
  std::vector<Layer> all = {{"prefill", sizes(64, 2048), causal},
                            {"decode", sizes(1, 4096), causal}};
  causal["window"] = std::vector<Index>{model.sliding_window - 1, 0};
  if (model.sliding_window > 0) all.push_back({"sliding", sizes(64, 2048), causal});
  return all;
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
  Operation operation = derive(
      {.name = "attention",
       .formats = wide_formats,
       .params = {{"scale", ParamType::optional_number, Null{}},
                  ParamSpec::choice("causal", causal_names),
                  {"window", ParamType::optional_pair, Null{}}},
       .truth = [](const Case& problem) { return truth_from(attention_problem(problem)); },
       .conventional_truth = conventional_truth<truth_from>,
       .allow = allow_attention,
       .design = design_attention,
       .vary = vary,
       .explain = explain,
       .signature = &attention_signature(),
       .check_params = [](const Case& problem) { validate(attention_problem(problem)); },
       .layers = layers,
       .timed_formats = {DType::bf16},
       .timed_shapes = {"1x16x4x1024x1024x128", "4x32x8x1x2048x128"},
       .quick_limits = "B=..10 Hq=..32 Sq=..132 Sk=..600",
       .expect = expect_attention,
       .keep_position = keep_position,
       .formula =
           [](const Case& problem) { return attention_formula(attention_problem(problem)); }});
  operation.cutting = [](const Case& problem) {
    return cut_attention(problem, Cutting().most_elements);
  };
  return operation;
}

void anchor_windows_by_formula(Operation& attention) {
  attention.conventional_truth = conventional_truth<truth_from_formula>;
  attention.allow = [](const Case& problem, const Truth&, const Contract& contract) {
    const DType type = first_format(problem);
    return allowances_of(formula_under(problem, contract), contract, type, type);
  };
  attention.expect = [](const Case& problem, const Contract& contract) {
    const DType type = first_format(problem);
    return expected_errors_of(formula_under(problem, contract), contract, type, type);
  };
}

}  // namespace lastbit
