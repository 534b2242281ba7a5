#include "conformance/shrink/export.hpp"

#include <fmt/format.h>

#include <numeric>

#include "conformance/io/case_file.hpp"
#include "conformance/io/embedded.hpp"
#include "conformance/io/ownership.hpp"
#include "conformance/judge/explain.hpp"
#include "conformance/judge/judge.hpp"
#include "conformance/model/excess.hpp"
#include "conformance/model/layout.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/trial/trial.hpp"

namespace lastbit {
namespace {

constexpr std::string_view found_by = "), found by lastbit ";

// The element that the exported programs test, and the values that the contract accepts for it.
struct Watch {
  std::string output;
  Index flat = -1;  // -1 if the finding is at no element
  double low = 0;   // both are NaN if only a NaN will do
  double high = 0;
};

// Asks the judge itself, by bisection over the bit patterns in the order of their values. The
// accepted values around the correct one form an interval.
Watch watch_of(const Case& problem, const Truth& truth, const Contract& contract, Tensors outputs,
               const Element& element) {
  const Expectation expectation(problem, truth, contract);
  Tensor& tensor = outputs[element.output];
  const Format& format = tensor.format();
  if (std::isnan(element.expected)) return {element.output, element.flat, NAN, NAN};
  const std::uint64_t sign = std::uint64_t{1} << (format.bits() - 1);
  const auto ordinal = [&](double value) {
    const std::uint64_t bits = format.encode(value);
    return (bits & sign) != 0 ? sign - (bits & ~sign) : sign + bits;
  };
  const auto value_at = [&](std::uint64_t position) {
    tensor.set_bits(element.flat, position < sign ? sign | (sign - position) : position - sign);
    return tensor.at(element.flat);
  };
  const auto wrong_at = [&](std::uint64_t position) {
    value_at(position);
    Index wrong = 0;
    for (const auto& [kind, count] : expectation.judge(outputs).statistics.wrong) wrong += count;
    return wrong;
  };
  const Index elsewhere = wrong_at(ordinal(element.expected));
  const auto edge = [&](double limit) {
    std::uint64_t accepted = ordinal(element.expected);
    std::uint64_t refused = ordinal(limit);
    if (wrong_at(refused) == elsewhere) return limit;
    for (std::uint64_t middle; (middle = std::midpoint(accepted, refused)) != accepted;)
      (wrong_at(middle) == elsewhere ? accepted : refused) = middle;
    return value_at(accepted);
  };
  return {element.output, element.flat, edge(-INFINITY), edge(INFINITY)};
}

// The bound accepts an excess error, so the programs ask for half of it at most.
Watch watch_of_excess(const Element& element) {
  const double room = std::abs(element.got - element.expected) / 2;
  return {element.output, element.flat, element.expected - room, element.expected + room};
}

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

// `earlier` is what an input holds in the call before a second call. It may be null.
std::string c_tensor(const std::string& name, const Tensor& tensor, std::string_view role,
                     Layout layout, const Tensor* earlier) {
  constexpr std::array<std::string_view, 8> float_codes = {
      "FLOAT", "FLOAT", "FLOAT", "BFLOAT", "E4M3", "E5M2", "E4M3FNUZ", "E5M2FNUZ"};
  const DType dtype = tensor.dtype();
  const std::string_view code = is_float(dtype) ? float_codes[static_cast<std::size_t>(dtype)]
                                : dtype == DType::boolean  ? "BOOL"
                                : is_signed_integer(dtype) ? "INT"
                                                           : "UINT";
  const auto list = [](const Shape& values) {
    return fmt::format("{}", fmt::join(values.empty() ? Shape{0} : values, ", "));
  };
  return fmt::format(
      "    {{{}, {}, {{LASTBIT_CODE_{}, {}, 1}}, {}, {{{}}}, {{{}}}, {}, {}, {}}},\n",
      c_string(name), role, code, 8 * size_of(dtype), tensor.rank(), list(tensor.shape()),
      list(strides_for(tensor.shape(), layout)), misalignment_for(layout), c_bits(tensor),
      earlier != nullptr ? c_bits(*earlier) : "NULL");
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
      "static const struct watch watch = {{{}, {}, {}, {}}};\n"
      "static const struct tensor tensors[] = {{\n",
      c_string(problem.op), c_string(result.subject.kernel),
      c_string(name_of(first_format(problem))), problem.second_call, seed,
      result.has(Kind::nondeterministic) ? 16 : 1, c_string(fault_in(result)),
      c_string(watch.output), watch.flat, c_number(watch.low), c_number(watch.high));
  for (const auto& [name, tensor] : problem.inputs)
    text += c_tensor(name, tensor, "INPUT", layout_of(problem, layout, name),
                     earlier.optional_input(name));
  for (const OutputSpec& spec : outputs_of(problem))
    text +=
        c_tensor(spec.name, expected.at(spec.name), spec.optional ? "OPTIONAL_OUTPUT" : "OUTPUT",
                 layout_of(problem, layout, spec.name), nullptr);
  text += "};\nstatic const lastbit_param params[] = {\n";
  for (const auto& [name, value] : problem.params) text += c_param(name, value);
  return text + "    {NULL, NULL, NULL, 0},\n};\n";
}

}  // namespace

void require_room_for_export(const Path& folder) {
  if (opening_of(folder / "README.txt").find(found_by) != std::string::npos) return;
  for (const char* name :
       {"README.txt", "case.safetensors", "earlier.safetensors", "expected.safetensors",
        "contract.toml", "case.h", "lastbit/plugin.h", "repro.c", "repro.py"})
    require_ours(folder / name, [](const Path&) { return false; });
}

void export_case(const Path& folder, const Case& problem, const Result& result,
                 const Contract& contract, std::uint64_t launch_seed) {
  require_room_for_export(folder);
  const Truth truth = truth_of(problem);
  Tensors expected;
  for (const auto& [name, output] : truth) {
    if (!is_float(output.rounded.dtype()) || is_fp8(output.rounded.dtype()))
      reject("--export does not take outputs of the type {}", name_of(output.rounded.dtype()));
    if (!output.undecided.empty())
      throw std::runtime_error(
          "the truth is undecided at the precision limit; nothing is exported");
    expected[name] = output.rounded;
  }
  Watch watch;
  for (const Finding& finding : result.findings)
    if (watch.flat < 0 && finding.element && finding.kind != Kind::nondeterministic &&
        finding.kind != Kind::out_of_bounds)
      watch = finding.kind == Kind::excess_error
                  ? watch_of_excess(*finding.element)
                  : watch_of(problem, truth, contract, expected, *finding.element);

  Names output_names;
  for (const ResultSpec& spec : operation_named(problem.op).signature->outputs)
    output_names.push_back(spec.name);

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
  write_safetensors(folder / "expected.safetensors",
                    {{"outputs", fmt::format("{}", fmt::join(output_names, " "))},
                     {"fault", fault_in(result)},
                     {"watched_output", watch.output},
                     {"watched_index", std::to_string(watch.flat)},
                     {"accepted_low", fmt::format("{}", watch.low)},
                     {"accepted_high", fmt::format("{}", watch.high)}},
                    expected);
  write_text(folder / "contract.toml", contract.source);
  write_text(folder / "case.h", c_case(problem, expected, result, watch, launch_seed));
  write_text(folder / "lastbit/plugin.h", files.at("device/api/lastbit/plugin.h"));
  write_text(folder / "repro.c", files.at("reports/templates/repro.c"));
  write_text(folder / "repro.py", files.at("reports/templates/repro.py"));
}

}  // namespace lastbit
