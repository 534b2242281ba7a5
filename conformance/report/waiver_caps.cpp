#include "conformance/report/waiver_caps.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "conformance/model/excess.hpp"
#include "conformance/model/json.hpp"

namespace lastbit {
namespace {

// Another order of summation moves an error about this much.
constexpr double headroom = 1.25;

bool has_a_size(Kind kind) {
  return kind == Kind::accuracy || kind == Kind::bias || kind == Kind::excess_error;
}

// The statistics leave out elements that must be exact, and any error is past all of such a bound.
double bound_used_by(const Result& result) {
  const bool should_be_exact = std::ranges::any_of(result.findings, [](const Finding& finding) {
    return finding.kind == Kind::accuracy && finding.element && finding.element->bound_ulp == 0.0;
  });
  return should_be_exact ? INFINITY : result.statistics.bound_used;
}

// Infinity is no cap.
std::optional<double> cap_above(double seen) {
  if (!std::isfinite(headroom * seen)) return std::nullopt;
  return std::stod(fmt::format("{:.3g}", std::max(headroom * seen, 0.01)));
}

std::vector<std::string> cap_lines(const Waiver& waiver) {
  std::vector<std::string> lines;
  if (waiver.max_bound_used)
    lines.push_back(fmt::format("max_bound_used = {:g}", *waiver.max_bound_used));
  if (waiver.max_ulp) lines.push_back(fmt::format("max_ulp = {:g}", *waiver.max_ulp));
  return lines;
}

// A pattern that matches just this name. JSON's strings are TOML's too.
std::string literal(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return dump(pattern);
}

}  // namespace

bool is_within_caps(const Waiver& waiver, const Result& result, const Finding& finding) {
  if (!waiver.max_bound_used && !waiver.max_ulp) return true;
  return (has_a_size(finding.kind) || !waiver.kinds.empty()) &&
         bound_used_by(result) <= waiver.max_bound_used.value_or(INFINITY) &&
         result.statistics.max_ulp <= waiver.max_ulp.value_or(INFINITY);
}

std::string describe_caps(const Waiver& waiver) {
  return fmt::format("{}", fmt::join(cap_lines(waiver), ", "));
}

std::string suggested_waiver(const Report& report, const Cause& cause) {
  if (report.parts.empty() || !is_open(*cause.example)) return "";
  std::set<std::string> dtypes;
  std::set<std::string_view> kinds;
  double bound_used = 0;
  double ulp = 0;
  for (const Result* result : cause.results) {
    if (!result->subject.dtype.empty()) dtypes.insert(result->subject.dtype);
    for (const Finding& finding : result->findings)
      if (bars_a_pass(finding)) kinds.insert(name_of(finding.kind));
    bound_used = std::max(bound_used, bound_used_by(*result));
    ulp = std::max(ulp, result->statistics.max_ulp);
  }
  const Subject& subject = cause.example->subject;
  std::string text = "[[waiver]]\n";
  for (const auto& [key, name] : {std::pair("backend", subject.backend),
                                  {"architecture", subject.architecture},
                                  {"op", subject.op},
                                  {"kernel", subject.kernel}})
    if (!name.empty()) text += fmt::format("{} = {}\n", key, literal(name));
  if (!dtypes.empty()) text += fmt::format("dtype = {}\n", dump(dtypes));
  text += fmt::format("kind = {}\n", dump(kinds));
  if (report.run.tier != "smoke" && report.run.tier != "mixed")
    text += fmt::format("tier = {}\n", dump(report.run.tier));
  // Beside a NaN, the other elements must stay inside their bounds.
  const Waiver caps = {
      .max_bound_used = cap_above(std::max(bound_used, has_a_size(cause.kind) ? 0 : 1 / headroom)),
      .max_ulp =
          has_a_size(cause.kind) || !std::isfinite(bound_used) ? cap_above(ulp) : std::nullopt};
  for (const std::string& line : cap_lines(caps)) text += line + "\n";
  return text + "reason = \"\"\nexpires = \"YYYY-MM-DD\"\n";
}

}  // namespace lastbit
