#include "conformance/operation/limits.hpp"

#include <fmt/format.h>

#include <bit>
#include <boost/algorithm/string.hpp>
#include <charconv>
#include <numeric>

#include "conformance/io/files.hpp"
#include "conformance/operation/axes.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

std::vector<std::string> split(std::string_view text, const char* separators) {
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of(separators));
  for (std::string& part : parts) boost::trim(part);
  return parts;
}

Index length_from(const std::string& text) {
  const std::string digits = boost::trim_copy(text);
  Index length = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, length);
  if (error != std::errc() || stop != end || length < 0 || length > unbounded)
    reject(
        "'{:.40}' is no length; write a list (64,128), a multiple (16n), powers of two (2^n) or a "
        "range (1..8192)",
        digits);
  return length;
}

// Calls `add` with each operation that has the name, and its own spelling of it. Letter case counts
// only where it tells two names apart, as with a GEMM's N and a slice's n.
void for_each_owner(const std::vector<const Operation*>& operations, std::string_view what,
                    const std::string& name,
                    const std::function<std::vector<std::string>(const Operation&)>& names_of,
                    const std::function<void(const Operation&, const std::string&)>& add) {
  std::vector<std::string> known;
  for (const Operation* operation : operations)
    for (const std::string& own : names_of(*operation))
      if (std::ranges::count(known, own) == 0) known.push_back(own);
  auto found = std::ranges::find(known, name);
  if (found == known.end()) found = std::ranges::find(known, lower_case(name), lower_case);
  // Most axes have names of one or two letters, so the nearest one is no help.
  if (found == known.end())
    reject("unknown {} '{:.40}'; {} {}", what, name,
           operations.size() == 1 ? fmt::format("{} has", operations[0]->name)
                                  : "the chosen operations have",
           known.empty() ? "none" : fmt::format("{}", fmt::join(known, ", ")));
  for (const Operation* operation : operations)
    if (std::ranges::count(names_of(*operation), *found) > 0) add(*operation, *found);
}

std::vector<std::string> strings_of(const Names& names) { return {names.begin(), names.end()}; }

// Only a short list of lengths can contradict the others without that being plain to see.
void check_ratio(const Limits& limits, const AxisSpec& axis) {
  constexpr Index longest = 4096;
  const AxisLimit products = limits.of(axis.name);
  if (axis.multiple_of.empty() || products.at_or_above(longest + 1)) return;
  const AxisLimit divisors = limits.of(axis.multiple_of);
  const AxisLimit ratios = limits.of(ratio_name(axis));
  for (Index divisor = 1; divisor <= longest; ++divisor)
    for (Index ratio = 1; divisors.allows(divisor) && ratio * divisor <= longest; ++ratio)
      if (ratios.allows(ratio) && products.allows(ratio * divisor)) return;
  reject("{0} is a multiple of {1}, and no lengths meet the sizes of {0}, {1} and {2} together",
         axis.name, axis.multiple_of, ratio_name(axis));
}

}  // namespace

AxisLimit AxisLimit::parse(std::string_view text) {
  AxisLimit limit;
  int ranges = 0;
  int multiples = 0;
  for (const std::string& part : split(lower_case(text), ",")) {
    if (part == "2^n") {
      limit.powers_of_two = true;
    } else if (const std::size_t dots = part.find(".."); dots != std::string::npos) {
      ++ranges;
      if (dots > 0) limit.least = length_from(part.substr(0, dots));
      if (dots + 2 < part.size()) limit.most = length_from(part.substr(dots + 2));
    } else if (part.size() > 1 && part.ends_with('n')) {
      ++multiples;
      limit.multiple = length_from(part.substr(0, part.size() - 1));
    } else {
      (limit.values ? *limit.values : limit.values.emplace()).insert(length_from(part));
    }
  }
  if (ranges > 1 || multiples > 1 ||
      (limit.values && (ranges + multiples > 0 || limit.powers_of_two)))
    reject(
        "'{:.40}' could mean any or all of its parts; give a list of lengths, or at most one "
        "multiple and one range",
        text);
  if (limit.multiple == 0 || !limit.at_or_above(1)) reject("'{:.40}' allows no length", text);
  return limit;
}

std::string AxisLimit::text() const {
  std::vector<std::string> parts;
  if (values) {
    for (const Index value : *values)
      if (allows(value)) parts.push_back(std::to_string(value));
    return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ","));
  }
  if (multiple > 1) parts.push_back(fmt::format("{}n", multiple));
  if (powers_of_two) parts.emplace_back("2^n");
  if (least > 0 || most < unbounded)
    parts.push_back((least > 0 ? std::to_string(least) : "") + ".." +
                    (most < unbounded ? std::to_string(most) : ""));
  return fmt::format("{}", fmt::join(parts, ","));
}

std::optional<Index> AxisLimit::at_or_above(Index length) const {
  for (length = std::max(length, least); length <= most;) {
    Index next = divide_up(length, multiple) * multiple;
    if (powers_of_two) next = static_cast<Index>(std::bit_ceil<std::uint64_t>(next));
    if (values && values->lower_bound(next) == values->end()) break;
    if (values) next = *values->lower_bound(next);
    if (next == length) return length;
    length = next;
  }
  return std::nullopt;
}

std::optional<Index> AxisLimit::at_or_below(Index length) const {
  for (length = std::min(length, most); length >= std::max<Index>(least, powers_of_two ? 1 : 0);) {
    Index next = length / multiple * multiple;
    if (powers_of_two) next = static_cast<Index>(std::bit_floor<std::uint64_t>(next));
    if (values && values->upper_bound(next) == values->begin()) break;
    if (values) next = *std::prev(values->upper_bound(next));
    if (next == length) return length;
    length = next;
  }
  return std::nullopt;
}

void AxisLimit::narrow(const AxisLimit& other) {
  if (!values) values = other.values;
  if (other.values)
    std::erase_if(*values, [&](Index value) { return !other.values->contains(value); });
  const Index factor = other.multiple / std::gcd(multiple, other.multiple);
  multiple = factor > unbounded / multiple ? unbounded : multiple * factor;
  powers_of_two = powers_of_two || other.powers_of_two;
  least = std::max(least, other.least);
  most = std::min(most, other.most);
}

Limits Limits::parse(std::string_view text, const Operation& operation) {
  // A space after a comma, or round an equals sign, does not start a new word.
  std::vector<std::string> words;
  for (const std::string& word : split(text, " \t\r\n;")) {
    if (word.empty()) continue;
    if (words.empty() || (word.find('=') != std::string::npos && word[0] != '=') ||
        !(words.back().ends_with(',') || words.back().ends_with('=') || word[0] == ',' ||
          word[0] == '='))
      words.emplace_back();
    words.back() += word;
  }
  std::vector<std::string> sizes;
  std::map<std::string, std::vector<std::string>> lists = {{"without", {}}, {"with", {}}};
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    const auto list = lists.find(lower_case(word.substr(0, equals)));
    if (list != lists.end() && equals != std::string::npos)
      list->second.push_back(word.substr(equals + 1));
    else
      sizes.push_back(word);
  }
  return limits_of({&operation}, sizes, lists["without"], lists["with"])[operation.name];
}

std::string Limits::text() const {
  std::vector<std::string> words;
  for (const auto& [axis, limit] : sizes)
    if (!limit.text().empty()) words.push_back(axis + "=" + limit.text());
  if (!without.empty()) words.push_back(fmt::format("without={}", fmt::join(without, ",")));
  return fmt::format("{}", fmt::join(words, " "));
}

AxisLimit Limits::of(std::string_view axis) const {
  const auto found = sizes.find(axis);
  return found == sizes.end() ? AxisLimit() : found->second;
}

void Limits::narrow(const Limits& other) {
  for (const auto& [axis, limit] : other.sizes) sizes[axis].narrow(limit);
  without.insert(other.without.begin(), other.without.end());
  features.insert(other.features.begin(), other.features.end());
}

bool Limits::forbids(const Operation& operation, std::string_view option,
                     const ParamValue& value) const {
  if (std::ranges::count(operation.features, option) == 0 || features.contains(option))
    return false;
  const auto param = std::ranges::find(operation.params, option, &ParamSpec::name);
  return value != (param != operation.params.end() ? param->initial : no_input);
}

Params Limits::defaults_for(const Operation& operation) const {
  Params defaults;
  for (const ParamSpec& spec : operation.params)
    if (spec.opt_in && features.contains(spec.name)) defaults.emplace(spec.name, spec.initial);
  return defaults;
}

std::string Limits::broken_by(const Case& problem) const {
  for (const std::string& input : without)
    if (problem.inputs.contains(input)) return "without=" + input;
  if (sizes.empty()) return "";
  for (const auto& [axis, length] : sizes_of(problem))
    if (!of(axis).allows(length)) return axis + "=" + of(axis).text();
  return "";
}

std::map<std::string_view, Limits> limits_of(const std::vector<const Operation*>& operations,
                                             const std::vector<std::string>& sizes,
                                             const std::vector<std::string>& without,
                                             const std::vector<std::string>& features) {
  std::map<std::string_view, Limits> limits;
  for (const Operation* operation : operations) limits[operation->name] = {};
  for (const std::string& size : sizes) {
    const std::size_t equals = size.find('=');
    if (equals == std::string::npos)
      reject("a size is AXIS=LENGTHS, as in D=64,128 or K=16n, not '{:.40}'", size);
    for_each_owner(
        operations, "axis", boost::trim_copy(size.substr(0, equals)),
        [](const Operation& operation) { return size_names(*operation.signature); },
        [&](const Operation& operation, const std::string& axis) {
          AxisLimit& limit = limits[operation.name].sizes[axis];
          limit.narrow(naming("the size of " + axis,
                              [&] { return AxisLimit::parse(size.substr(equals + 1)); }));
          if (!limit.at_or_above(1))
            reject(
                "no length of {0} meets all of its sizes; to allow several, list them in one, as "
                "in {0}=64,128",
                axis);
        });
  }
  for (const Operation* operation : operations)
    for (const AxisSpec& axis : operation->signature->axes)
      check_ratio(limits[operation->name], axis);
  for (const std::string& list : without)
    for (const std::string& name : split(list, ","))
      for_each_owner(
          operations, "optional input", name,
          [](const Operation& operation) { return strings_of(operation.optional_inputs); },
          [&](const Operation& operation, const std::string& input) {
            limits[operation.name].without.insert(input);
          });
  for (const std::string& list : features)
    for (const std::string& name : split(list, ",")) {
      if (lower_case(name) != "all")
        for_each_owner(
            operations, "feature", name,
            [](const Operation& operation) { return strings_of(operation.features); },
            [&](const Operation& operation, const std::string& feature) {
              limits[operation.name].features.insert(feature);
            });
      else
        for (const Operation* operation : operations)
          for (const std::string_view feature : operation->features)
            limits[operation->name].features.emplace(feature);
    }
  return limits;
}

std::string ratio_name(const AxisSpec& axis) {
  return axis.multiple_of.empty() ? "" : fmt::format("{}/{}", axis.name, axis.multiple_of);
}

std::vector<std::string> size_names(const Signature& signature) {
  std::vector<std::string> names;
  names.reserve(signature.axes.size());
  for (const AxisSpec& axis : signature.axes) names.emplace_back(axis.name);
  for (const AxisSpec& axis : signature.axes)
    if (!axis.multiple_of.empty()) names.push_back(ratio_name(axis));
  return names;
}

void add_ratios(const Signature& signature, Sizes& sizes) {
  for (const AxisSpec& axis : signature.axes)
    if (!axis.multiple_of.empty())
      sizes[ratio_name(axis)] =
          sizes[std::string(axis.name)] / std::max<Index>(sizes[std::string(axis.multiple_of)], 1);
}

Sizes sizes_of(const Case& problem) {
  const Operation& operation = operation_named(problem.op);
  const Signature& signature = *operation.signature;
  Sizes sizes;
  for (const AxisSpec& axis : signature.axes) sizes[std::string(axis.name)] = 1;
  for (const BoundAxes::Axis& axis : bound_axes(problem).axes)
    if (sizes.contains(axis.spec->name)) sizes[std::string(axis.spec->name)] *= axis.extent;
  if (operation.more_sizes != nullptr) operation.more_sizes(problem, sizes);
  add_ratios(signature, sizes);
  return sizes;
}

}  // namespace lastbit
