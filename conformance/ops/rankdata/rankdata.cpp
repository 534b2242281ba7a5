#include "conformance/ops/rankdata/rankdata.hpp"

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

RankdataProblem problem_of(const Case& problem) {
  return {problem.input("x"),
          enum_named<RankMethod>("method", problem.param<std::string>("method"), rank_method_names),
          enum_named<NanPolicy>("nan_policy", problem.param<std::string>("nan_policy"),
                                nan_policy_names),
          problem.param<Index>("axis")};
}

Slices slices_of(const Case& problem) {
  return {problem.input("x").shape(), problem.param<Index>("axis")};
}

// Ranks are counts, so no error is allowed.
Allowances allow(const Case&, const Truth&, const Contract& contract) {
  return {{"y", {.rounds_to_result_type = contract.rankdata.rounded && !contract.exact}}};
}

Variation vary(const Case& problem) {
  return {with_other_slices(problem), [slices = slices_of(problem)](std::string_view, Index flat) {
            return slices.slice_of(flat) % 2 == 0;
          }};
}

std::string explain(const Case& problem, std::string_view, Index flat) {
  const Tensor& x = problem.input("x");
  const Slices slices = slices_of(problem);
  const Index slice = slices.slice_of(flat);
  Index smaller = 0;
  Index equal = 0;
  Index earlier = 0;
  for (Index i = 0; i < slices.length; ++i) {
    const Index other = slices.flat(slice, i);
    smaller += x.at(other) < x.at(flat) ? 1 : 0;
    equal += x.at(other) == x.at(flat) ? 1 : 0;
    earlier += x.at(other) == x.at(flat) && other < flat ? 1 : 0;
  }
  return describe_slice(problem, slice) +
         fmt::format("x{} = {}; {} values are smaller, and {} are equal, {} of them earlier\n",
                     to_string(unravel(flat, x.shape())), x.at(flat), smaller, equal, earlier);
}

}  // namespace

Operation rankdata_operation() {
  return derive({.name = "rankdata",
                 .formats = wide_formats,
                 .params = {ParamSpec::choice("method", rank_method_names),
                            ParamSpec::choice("nan_policy", nan_policy_names),
                            {"axis", ParamType::integer, Index{-1}}},
                 .truth = [](const Case& problem) { return only_y(rankdata(problem_of(problem))); },
                 .allow = allow,
                 .design = design_rankdata,
                 .vary = vary,
                 .explain = explain,
                 .signature = &rankdata_signature(),
                 .timed_formats = {DType::f32},
                 .timed_shapes = {"4194304", "4096x1024"},
                 .quick_limits = "n=..70000"});
}

}  // namespace lastbit
