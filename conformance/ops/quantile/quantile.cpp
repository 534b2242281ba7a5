#include "conformance/ops/quantile/quantile.hpp"

#include <fmt/format.h>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

Slices slices_of(const Case& problem) {
  return {problem.input("x").shape(), problem.param<Index>("axis")};
}

Variation vary(const Case& problem) {
  return {with_other_slices(problem),
          [count = slices_of(problem).count()](std::string_view, Index flat) {
            return flat % count % 2 == 0;
          }};
}

std::string explain(const Case& problem, std::string_view, Index flat) {
  const QuantileProblem quantile = quantile_problem(problem);
  const Slices slices = slices_of(problem);
  const Index slice = flat % slices.count();
  const double q = quantile.q.at(flat / slices.count());
  Row sorted;
  for (Index i = 0; i < slices.length; ++i)
    if (const double value = quantile.x.at(slices.flat(slice, i)); !std::isnan(value))
      sorted.push_back(value);
  std::ranges::sort(sorted);
  std::string text = describe_slice(problem, slice) + fmt::format("q = {}\n", q);
  if (sorted.empty()) return text;

  const Index n = std::ssize(sorted);
  const IndexLine line = index_line(quantile.method, n);
  const auto position = static_cast<double>(q * line.slope + line.intercept);
  const Index first = std::clamp<Index>(static_cast<Index>(position) - 1, 0, n - 1);
  const Index end = std::min(first + 4, n);
  return text + fmt::format("the index is {}; sorted values {} to {} are {}\n", position, first,
                            end - 1, fmt::join(sorted.begin() + first, sorted.begin() + end, ", "));
}

}  // namespace

QuantileProblem quantile_problem(const Case& problem) {
  return {problem.input("x"), problem.input("q"),
          enum_named<QuantileMethod>("method", problem.param<std::string>("method"),
                                     quantile_method_names),
          enum_named<NanPolicy>("nan_policy", problem.param<std::string>("nan_policy"),
                                nan_policy_names),
          problem.param<Index>("axis")};
}

IndexLine index_line(QuantileMethod method, Index n) {
  const auto count = static_cast<Wide>(n);
  switch (method) {
    case QuantileMethod::hazen:
      return {count, -0.5L};
    case QuantileMethod::weibull:
      return {count + 1, -1};
    case QuantileMethod::median_unbiased:
      return {count + 1.0L / 3, -2.0L / 3};
    case QuantileMethod::normal_unbiased:
      return {count + 0.25L, -0.625L};
    case QuantileMethod::interpolated_inverted_cdf:
    case QuantileMethod::inverted_cdf:
    case QuantileMethod::averaged_inverted_cdf:
    case QuantileMethod::closest_observation:
      return {count, -1};
    default:
      return {count - 1, 0};
  }
}

Operation quantile_operation() {
  return derive(
      {.name = "quantile",
       .formats = wide_formats,
       .params = {ParamSpec::choice("method", quantile_method_names),
                  ParamSpec::choice("nan_policy", nan_policy_names),
                  {"axis", ParamType::integer, Index{-1}}},
       .truth = [](const Case& problem) { return only_y(quantile(quantile_problem(problem))); },
       .allow = allow_quantile,
       .design = design_quantile,
       .vary = vary,
       .explain = explain,
       .signature = &quantile_signature(),
       // An element's list of other accepted values makes it several times the usual size.
       .most_piece_elements = Index{1} << 19,
       .timed_formats = {DType::f32},
       .timed_shapes = {"4194304", "4096x1024"},
       .quick_limits = "n=..70000"});
}

}  // namespace lastbit
