#include "conformance/generate/suite.hpp"

#include <fmt/format.h>

#include "conformance/generate/fit.hpp"

#include "conformance/operation/axes.hpp"

namespace lastbit {
namespace {

// Half of the cases stay contiguous. In the others each tensor has its own layout, so that one read
// with another's strides shows. Many kernels need aligned rows, so half of those keep to that.
void lay_out(Case& problem) {
  using enum Layout;
  Random random(0, "layout of " + problem.id);
  if (random.chance(0.5)) return;
  std::vector<Layout> kinds = {contiguous, pitched, interleaved};
  if (random.chance(0.5)) kinds.insert(kinds.end(), {padded, transposed, unaligned});
  problem.layout = mixed;
  // Neighbours in the signature, which kernels confuse, never share one.
  Index turn = random.integer(0, 5);
  const Index step = random.chance(0.5) ? 1 : std::ssize(kinds) - 1;
  const auto assign = [&](std::string_view name) {
    problem.layouts[std::string(name)] = kinds[(turn += step) % kinds.size()];
  };
  const Signature& signature =
      problem.op == formula_op ? signature_of(problem) : *operation_named(problem.op).signature;
  for (const InputSpec& input : signature.inputs)
    if (problem.inputs.contains(input.name)) assign(input.name);
  for (const OutputSpec& output : outputs_of(problem)) assign(output.name);
}

Params with_defaults(const Params& given, const Operation& operation) {
  Params params = checked_params(given, operation.params);
  for (const ParamSpec& spec : operation.params)
    if (!spec.opt_in) params.try_emplace(std::string(spec.name), spec.initial);
  return params;
}

}  // namespace

std::string id_part(std::string_view name, const ParamValue& value) {
  if (const auto* choice = std::get_if<std::string>(&value)) return "-" + *choice;
  std::string part = fmt::format("-{}_", name);
  for (const char letter : to_json(value)) {
    if (letter == '[' || letter == ']' || letter == '+' || letter == '"') continue;
    part += letter == '-' ? 'm' : letter == '.' ? 'p' : letter == ',' ? '_' : letter;
  }
  return part;
}

std::string id_of(const Operation& operation, DType dtype, std::string_view name,
                  const Params& params) {
  std::string id = fmt::format("{}-{}-{}", operation.name, name_of(dtype), name);
  for (const ParamSpec& spec : operation.params)
    if (const auto given = params.find(spec.name);
        given != params.end() && given->second != spec.initial)
      id += id_part(spec.name, given->second);
  return id;
}

Case Recipe::build(std::uint64_t seed) const {
  Random random(traits.fixed ? 0 : seed, id);
  Case problem = {.id = id,
                  .op = op,
                  .params = params,
                  .inputs = make(random),
                  .second_call = traits.second_call};
  complete(problem);
  if (traits.spread)
    problem.layout = Layout::spread;
  else
    lay_out(problem);
  return problem;
}

void Suite::plain(Needs needs, Builder build) {
  for (const ParamSpec& spec : operation_.params) {
    std::vector<ParamValue>& values = needs.options[std::string(spec.name)];
    if (spec.is_enumerated() || values.empty()) values = spec.values();
  }
  plain_ = std::make_shared<Pattern>(Pattern{fmt::format("{}-{}-plain", op(), name_of(dtype_)),
                                             std::move(needs), std::move(build)});
}

void Suite::design(std::string_view name, std::string_view fault) {
  design_ = name;
  fault_ = fault;
}

void Suite::add(std::string_view variant, const Params& params, Needs needs, Builder build,
                Traits traits) {
  Params all = with_defaults(params, operation_);
  for (const ParamSpec& spec : operation_.params)
    if (needs.options.contains(spec.name)) all.emplace(spec.name, spec.initial);
  for (auto& [name, value] : all)
    if (const auto listed = needs.options.find(name); listed != needs.options.end())
      value = listed->second.front();
    else if (!std::ranges::find(operation_.params, name, &ParamSpec::name)->is_enumerated())
      needs.options[name] = {value};
  for (const auto& [name, values] : plain_->needs.options) {
    if (needs.options.contains(name)) continue;
    std::vector<ParamValue>& own = needs.options[name] = values;
    // An optional input that a design does not mention stays out.
    if (std::ranges::count(operation_.optional_inputs, name) > 0) own = {no_input};
    if (all.contains(name)) std::ranges::rotate(own, std::ranges::find(own, all[name]));
  }
  const std::string name = variant.empty() ? design_ : fmt::format("{}_{}", design_, variant);
  const Recipe recipe = {
      .op = std::string(op()),
      .dtype = dtype_,
      .traits = traits,
      .design = design_,
      .fault = fault_,
      .pattern = std::make_shared<Pattern>(Pattern{id_of(operation_, dtype_, name, all),
                                                   std::move(needs), std::move(build), plain_})};
  add(in_form(recipe, Fitter(operation_, *recipe.pattern).wanted()));
}

void Suite::add(std::string_view name, const Params& params, Maker make, Traits traits) {
  const Params all = with_defaults(params, operation_);
  add({id_of(operation_, dtype_, name, all), std::string(op()), dtype_, all, traits,
       std::move(make), std::string(name), std::string(name)});
}

Tensor tabulate(DType dtype, const Shape& shape, const std::function<double(Index)>& value) {
  Tensor tensor(dtype, shape);
  const double max = is_float(dtype) ? format_of(dtype).max : INFINITY;
  for (Index flat = 0; flat < tensor.size(); ++flat) {
    const double drawn = value(flat);
    tensor.set(flat, std::isfinite(drawn) ? std::clamp(drawn, -max, max) : drawn);
  }
  return tensor;
}

}  // namespace lastbit
