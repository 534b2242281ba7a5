#include "conformance/shrink/export.hpp"

#include <fmt/format.h>

#include "conformance/io/case_file.hpp"
#include "conformance/io/embedded.hpp"
#include "conformance/io/ownership.hpp"
#include "conformance/judge/explain.hpp"
#include "conformance/model/excess.hpp"
#include "conformance/model/layout.hpp"
#include "conformance/model/numpy_names.hpp"
#include "conformance/model/packing.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/shrink/watch.hpp"
#include "conformance/trial/trial.hpp"

namespace lastbit {
namespace {

constexpr std::string_view found_by = "), found by lastbit ";

// The kind of the leading finding. Empty for a pass.
std::string fault_in(const Result& result) {
  return is_flagged(result) ? std::string(name_of(result.leading_finding().kind)) : "";
}

std::string c_number(double value) {
  if (std::isfinite(value)) return fmt::format("{:a}", value);
  return std::isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY";
}

// Octal escapes keep any name from ending the literal.
std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char letter : text)
    literal += std::isalnum(letter) != 0 || letter == '_' || letter == '-'
                   ? std::string(1, static_cast<char>(letter))
                   : fmt::format("\\{:03o}", letter);
  return literal + '"';
}

std::string c_bits(const Tensor& tensor) {
  std::string bits;
  for (Index flat = 0; flat < tensor.size(); ++flat)
    bits += fmt::format("{}{:#x},", flat % 8 == 0 ? "\n      " : " ", tensor.bits(flat));
  return fmt::format("(const uint64_t[]){{{}}}", bits.empty() ? "0" : bits);
}

// `other` is what an input holds in the call before a second call, or what an output must hold for
// the watched range to apply. It may be null.
std::string c_tensor(const std::string& name, const Tensor& tensor, std::string_view role,
                     Layout layout, const Tensor* other) {
  const DType dtype = tensor.dtype();
  const auto list = [](const Shape& values) {
    return fmt::format("{}", fmt::join(values.empty() ? Shape{0} : values, ", "));
  };
  return fmt::format("    {{{}, {}, {{{}, {}, 1}} /* {} */, {}, {{{}}}, {{{}}}, {}, {}, {}}},\n",
                     c_string(name), role, traits_of(dtype).dlpack_code, traits_of(dtype).bits,
                     name_of(dtype), tensor.rank(), list(tensor.shape()),
                     list(strides_for(dtype, tensor.shape(), layout)),
                     misalignment_for(layout) * size_of(dtype), c_bits(tensor),
                     other != nullptr ? c_bits(*other) : "NULL");
}

// The narrow formats differ too much for one decoder, so repro.c looks their values up.
std::string c_values(const Tensors& expected, const Watch& watch) {
  if (watch.flat < 0 || size_of(expected.at(watch.output).dtype()) > 1) return "NULL";
  const Format& format = expected.at(watch.output).format();
  std::string values;
  for (std::uint64_t bits = 0; bits >> format.bits() == 0; ++bits)
    values += fmt::format("{}{},", bits % 8 == 0 ? "\n    " : " ", c_number(format.decode(bits)));
  return fmt::format("(const double[]){{{}}}", values);
}

int repeats_for(const Result& result) {
  if (result.has(Kind::nondeterministic)) return 16;
  return result.has(Kind::unwritten) ? 2 : 1;
}

std::string c_param(const std::string& name, const ParamValue& value) {
  if (const auto* text = std::get_if<std::string>(&value))
    return fmt::format("    {{{}, {}, NULL, 0}},\n", c_string(name), c_string(*text));
  std::vector<std::string> numbers;
  if (const auto* flag = std::get_if<bool>(&value)) numbers = {*flag ? "1" : "0"};
  if (const auto* integer = std::get_if<Index>(&value)) numbers = {std::to_string(*integer)};
  if (const auto* number = std::get_if<double>(&value)) numbers = {c_number(*number)};
  if (const auto* list = std::get_if<std::vector<Index>>(&value))
    for (const Index item : *list) numbers.push_back(std::to_string(item));
  const std::size_t count = numbers.size();
  if (count == 0) numbers = {"0"};
  return fmt::format("    {{{}, NULL, (const double[]){{{}}}, {}}},\n", c_string(name),
                     fmt::join(numbers, ", "), count);
}

std::string c_case(const Case& problem, const Tensors& expected, const Result& result,
                   const Watch& watch, std::uint64_t seed) {
  if (problem.layout == Layout::spread)
    reject("a case at large offsets cannot be exported; replay it with lastbit's own reproducer");
  const Layout layout = result.layout.empty()
                            ? problem.layout
                            : enum_named<Layout>("layout", result.layout, layout_names);
  const Case earlier = problem.second_call ? with_other_data(problem) : Case();
  std::string text = fmt::format(
      "/* The case that repro.c runs. An output holds its correctly rounded bits. */\n"
      "static const char op[] = {};\nstatic const char kernel_name[] = {};\n"
      "static const char format[] = {};\nstatic const int second_call = {:d};\n"
      "static const uint64_t seed = {}u;\nstatic const int repeats = {};\n"
      "static const char fault[] = {};\n"
      "static const struct watch watch = {{{}, {}, {}, {}, {}, {}}};\n"
      "static const struct tensor tensors[] = {{\n",
      c_string(problem.op), c_string(result.subject.kernel),
      c_string(name_of(first_format(problem))), problem.second_call, seed, repeats_for(result),
      c_string(fault_in(result)), c_string(watch.output), watch.flat, c_number(watch.expected),
      c_number(watch.low), c_number(watch.high), c_values(expected, watch));
  for (const auto& [name, tensor] : problem.inputs)
    text += c_tensor(name, tensor, "INPUT", layout_of(problem, layout, name),
                     earlier.optional_input(name));
  for (const OutputSpec& spec : outputs_of(problem))
    text +=
        c_tensor(spec.name, expected.at(spec.name), spec.optional ? "OPTIONAL_OUTPUT" : "OUTPUT",
                 layout_of(problem, layout, spec.name),
                 watch.given.contains(spec.name) ? &watch.given.at(spec.name) : nullptr);
  text += "};\nstatic const lastbit_param params[] = {\n";
  for (const auto& [name, value] : problem.params) text += c_param(name, value);
  return text + "    {NULL, NULL, NULL, 0},\n};\n";
}

// What repro.py needs besides the tensors. Lists have spaces between their items.
Metadata python_metadata(const Case& problem, const Result& result, const Watch& watch) {
  Names outputs;
  for (const ResultSpec& spec : operation_named(problem.op).signature->outputs)
    outputs.push_back(spec.name);
  std::vector<std::string> required;
  for (const OutputSpec& spec : outputs_of(problem))
    if (!spec.optional) required.push_back(spec.name);
  Metadata metadata = {{"outputs", fmt::format("{}", fmt::join(outputs, " "))},
                       {"required_outputs", fmt::format("{}", fmt::join(required, " "))},
                       {"fault", fault_in(result)},
                       {"watched_output", watch.output},
                       {"watched_index", std::to_string(watch.flat)},
                       {"watched_value", fmt::format("{}", watch.expected)},
                       {"accepted_low", fmt::format("{}", watch.low)},
                       {"accepted_high", fmt::format("{}", watch.high)}};
  for (const DTypeTraits& type : dtype_traits)
    metadata["numpy_types"] +=
        fmt::format("{}={} ", type.safetensors, numpy_name(dtype_named(type.name).value()));
  return metadata;
}

}  // namespace

void require_room_for_export(const Path& folder) {
  if (opening_of(folder / "README.txt").find(found_by) != std::string::npos) return;
  for (const char* name :
       {"README.txt", "case.safetensors", "earlier.safetensors", "expected.safetensors",
        "given.safetensors", "contract.toml", "case.h", "lastbit/plugin.h", "repro.c", "repro.py"})
    require_ours(folder / name, [](const Path&) { return false; });
}

void export_case(const Path& folder, const Case& problem, const Result& result,
                 const Contract& contract, std::uint64_t launch_seed) {
  export_case(folder, problem, result, contract, launch_seed, {});
}

void export_case(const Path& folder, const Case& problem, const Result& result,
                 const Contract& contract, std::uint64_t launch_seed, const Tensors& got) {
  require_room_for_export(folder);
  const Truth truth = truth_of(problem);
  Tensors expected;
  for (const auto& [name, output] : truth) {
    if (!is_float(output.rounded.dtype()))
      reject("--export does not take outputs of the type {}", name_of(output.rounded.dtype()));
    if (!output.undecided.empty())
      throw std::runtime_error(
          "the truth is undecided at the precision limit; nothing is exported");
    expected[name] = output.rounded;
  }
  const Watch watch = watch_of(problem, truth, contract, result, got);

  make_folder(folder / "lastbit");
  const auto& files = embedded_files();
  // This comes first, since it shows that the others are ours.
  write_text(
      folder / "README.txt",
      printable(fmt::format("{:.200}: {} ({}, contract {:.100}{}{}\n\n{}\n{}",
                            label_of(result.subject), name_of(result.status),
                            result.subject.execution, contract.name, found_by, harness_name(),
                            explain(problem, result), files.at("reports/templates/repro.txt"))));
  write_case(folder / "case.safetensors", problem);
  if (problem.second_call) write_case(folder / "earlier.safetensors", with_other_data(problem));
  Metadata metadata = python_metadata(problem, result, watch);
  if (!watch.given.empty()) {
    metadata["given"] = "true";
    write_safetensors(folder / "given.safetensors", {}, watch.given);
  }
  write_safetensors(folder / "expected.safetensors", metadata, expected);
  write_text(folder / "contract.toml", contract.source);
  write_text(folder / "case.h", c_case(problem, expected, result, watch, launch_seed));
  write_text(folder / "lastbit/plugin.h", files.at("device/api/lastbit/plugin.h"));
  write_text(folder / "repro.c", files.at("reports/templates/repro.c"));
  write_text(folder / "repro.py", files.at("reports/templates/repro.py"));
}

}  // namespace lastbit
