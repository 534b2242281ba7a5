// The operation whose cases bring their own formula.
#include "conformance/operation/operation.hpp"

#include <fmt/format.h>

#include "conformance/graph/allowances.hpp"
#include "conformance/graph/graph_file.hpp"
#include "conformance/graph/ranks.hpp"
#include "conformance/operation/axes.hpp"
#include "reference/core/error.hpp"
#include "reference/graph/truth.hpp"

namespace lastbit {
namespace {

void check_inputs(const Case& problem) {
  for (const GraphTensor& input : graph_of(problem)->graph().inputs) {
    const Tensor& tensor = problem.input(input.name);
    if (tensor.dtype() != input.type || tensor.shape() != input.shape)
      reject("tensor '{}' is {} {}, but the formula takes {} {}", input.name,
             name_of(tensor.dtype()), to_string(tensor.shape()), name_of(input.type),
             to_string(input.shape));
    if (!is_float(input.type) && size_of(input.type) == 8 &&
        tensor.any([](double value) { return std::abs(value) >= 0x1p53; }))
      reject("tensor '{}' has an integer of 2^53 or more, which is past the limit", input.name);
  }
  bound_axes(problem);
}

std::vector<OutputSpec> outputs(const Case& problem) {
  std::vector<OutputSpec> specs;
  for (const GraphTensor& output : graph_of(problem)->graph().outputs)
    specs.push_back({output.name, output.type, output.shape});
  return specs;
}

Truth truth(const Case& problem) {
  const std::shared_ptr<const StoredGraph> stored = graph_of(problem);
  Truth truths;
  for (TrueTensor& own : truths_of(stored->graph(), named_inputs(problem)))
    truths.emplace(stored->graph().outputs[truths.size()].name, std::move(own));
  return truths;
}

// With no bound, an element whose rounding is in doubt cannot be judged.
std::optional<Truth> truth_under(const Case& problem, const Contract& contract) {
  if (!contract.exact) return std::nullopt;
  Truth truths = truth(problem);
  for (auto& [name, own] : truths) {
    std::ranges::copy(own.unrounded, std::back_inserter(own.undecided));
    std::ranges::sort(own.undecided);
  }
  return truths;
}

void given(const Case& problem, const Contract&, const Tensors& got, Truth&,
           Allowances& allowances) {
  refuse_repeated_ranks(graph_of(problem)->graph(), got, allowances);
}

std::string explain(const Case& problem, std::string_view, Index) {
  std::vector<std::string_view> steps;
  for (const GraphNode& node : graph_of(problem)->graph().nodes)
    if (node.step > Step::copy && node.step != Step::storable &&
        std::ranges::count(steps, name_of(node.step)) == 0)
      steps.push_back(name_of(node.step));
  return steps.empty() ? "" : fmt::format("{:<9}{}\n", "steps", fmt::join(steps, ", "));
}

}  // namespace

const Operation& formula_operation() {
  static const Signature any = {.outputs = {{.name = Graph::first_output}}};
  static const Operation operation = {
      .name = formula_op,
      .params = {{"formula", ParamType::text, std::string()}},
      .outputs = outputs,
      .truth = truth,
      .conventional_truth = truth_under,
      .allow = allowances_of_graph,
      .design = [](Suite&) {},
      .explain = explain,
      .signature = &any,
      .family = formula_op,
      .check_params = check_inputs,
      .given = given,
      .signature_for = [](const Case& problem) -> const Signature& {
        return graph_of(problem)->signature();
      },
      .contracts_tried = {"default", "tf32"},
      .needs_given =
          [](const Case& problem) { return graph_of(problem)->graph().has(Step::top_index); }};
  return operation;
}

}  // namespace lastbit
