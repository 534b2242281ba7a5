// Names that lastbit does not know. Near misses are refused, since the user believes that they
// count.
#include "conformance/trial/strangers.hpp"

#include "conformance/io/case_file.hpp"
#include "conformance/model/spelling.hpp"
#include "conformance/operation/axes.hpp"

namespace lastbit {

std::vector<std::string> vet_metadata(const Metadata& metadata, std::string_view op) {
  const Names known = {"op", "params", "layout", "layouts", "second_call", "lastbit_format"};
  std::vector<std::string> notes;
  for (const auto& [key, value] : metadata) {
    if (passes_filter(known, key)) continue;
    const std::string lower = lower_case(key);
    if (lower.starts_with("param") || nearly_spells(key, "params"))
      reject("its metadata has the key '{:.80}'; did you mean 'params'?", key);
    for (const ParamSpec& spec : operation_named(op).params)
      if (lower == spec.name)
        reject(
            "its metadata has the key '{}', which is a parameter of {}; put it in 'params', as "
            "JSON, or remove it and give --param",
            key, op);
    notes.push_back(fmt::format("the metadata key '{:.80}' is unknown, and is ignored", key));
  }
  return notes;
}

std::vector<std::string> vet_outputs(const Case& problem, const Tensors& outputs) {
  const auto& specs =
      (problem.op == formula_op ? signature_of(problem) : *operation_named(problem.op).signature)
          .outputs;
  std::vector<std::string> notes;
  for (const auto& [name, tensor] : outputs) {
    if (problem.inputs.contains(name) || std::ranges::count(specs, name, &ResultSpec::name) > 0)
      continue;
    for (const ResultSpec& spec : specs)
      if (!outputs.contains(spec.name) && nearly_spells(name, spec.name))
        reject("tensor '{}' is no output of {}; did you mean '{}'?", name, problem.op, spec.name);
    notes.push_back(
        fmt::format("tensor '{}' is no output of {}, and is not judged", name, problem.op));
  }
  return notes;
}

}  // namespace lastbit
