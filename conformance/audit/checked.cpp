#include "conformance/audit/checked.hpp"

#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "conformance/audit/passes.hpp"
#include "conformance/judge/bias.hpp"
#include "conformance/judge/panel.hpp"
#include "conformance/operation/axes.hpp"
#include "conformance/report/columns.hpp"

namespace lastbit {
namespace {

constexpr double flat_tolerance = 1e-2;

// The sum of eight uniform bytes, which reaches 4.9 standard deviations and is the same everywhere.
double nearly_normal(Random& random) {
  const auto bytes = std::bit_cast<std::array<std::uint8_t, 8>>(random.bits());
  const int sum = std::accumulate(bytes.begin(), bytes.end(), 0);
  return (sum - 8 * 127.5 + random.uniform(-0.5, 0.5)) / (256 * std::sqrt(8 / 12.0));
}

// The operands are normal, every scale is 1, and there is no optional input.
Case normal_case(const CheckedSetting& setting, std::uint64_t seed) {
  const std::vector<Recipe> recipes =
      select_recipes({.ops = {setting.op}, .dtypes = {setting.dtype}, .shapes = {setting.shape}});
  const auto ordinary =
      std::ranges::find_if(recipes, [](const Recipe& recipe) { return recipe.traits.ordinary; });
  const Case drawn = recipes.at(ordinary - recipes.begin()).build(seed);
  Case problem = {.id = setting.shape, .op = setting.op};
  Random random(seed, setting.shape);
  for (const std::string_view name : operation_named(setting.op).required_inputs) {
    const Tensor& input = drawn.input(name);
    problem.inputs[std::string(name)] = tabulate(input.dtype(), input.shape(), [&](Index) {
      return input.dtype() == setting.dtype ? nearly_normal(random) : 1;
    });
  }
  complete(problem);
  return problem;
}

Case without_last(Index count, std::string_view axis, Case problem) {
  const BoundAxes bound = bound_axes(problem);
  for (auto& [name, tensor] : problem.inputs) {
    Region region = Region::all_of(tensor.shape());
    for (std::size_t i = 0; i < region.shape.size(); ++i)
      if (bound.tensors.at(name)[i] == bound.find(axis)) region.shape[i] -= count;
    tensor = cut(tensor, region);
  }
  return problem;
}

// `change` takes a row, a column and a function that gives any element of the sound result.
template <class Change>
Tensor spoilt(const Tensor& sound, Change change) {
  const Index width = sound.extent(-1);
  const auto at = [&](Index row, Index column) { return sound.at(row * width + column); };
  return tabulate(sound.dtype(), sound.shape(),
                  [&](Index flat) { return change(flat / width, flat % width, at); });
}

std::vector<std::pair<std::string, Tensors>> results_of(const CheckedSetting& setting,
                                                        const Case& problem,
                                                        const Backend& catalogue,
                                                        const Candidate& kernel) {
  const std::string output = first_output(problem.op);
  const std::unique_ptr<Session> session = catalogue.connect();
  const auto run = [&](const Case& given) {
    Execution execution = Trial(given, {.timeout_seconds = most_kernel_seconds, .repeat = false})
                              .execute(kernel, *session);
    if (execution.status != Status::pass)
      throw std::runtime_error(setting.kernel + " did not run: " + execution.reason);
    return Tensors{{output, execution.outputs.at(output)}};
  };
  const Tensors sound = run(problem);
  std::vector<std::pair<std::string, Tensors>> results = {{"", sound}};
  const auto add = [&](std::string fault, auto change) {
    results.emplace_back(std::move(fault), Tensors{{output, spoilt(sound.at(output), change)}});
  };
  for (const int percent : {1, 3, 10})
    add(fmt::format("{}% too large", percent),
        [=](Index row, Index column, auto at) { return at(row, column) * (1 + percent / 100.0); });
  for (const Index count : setting.dropped)
    results.emplace_back(fmt::format("{} dropped", count),
                         run(without_last(count, setting.axis, problem)));
  add("a 16 by 16 tile zero", [](Index row, Index column, auto at) {
    return row < 16 && column / 16 == 1 ? 0 : at(row, column);
  });
  add("a column zero",
      [](Index row, Index column, auto at) { return column == 5 ? 0 : at(row, column); });
  add("two rows swapped",
      [](Index row, Index column, auto at) { return at(row / 2 == 1 ? row ^ 1 : row, column); });
  return results;
}

std::vector<CheckedResult> check_setting(const CheckedSetting& setting, const Backend& catalogue,
                                         std::uint64_t seed) {
  const Case problem = normal_case(setting, seed);
  const std::vector<Candidate> named = candidates_of(catalogue, {setting.kernel}, std::nullopt);
  const auto offers = [&](const Candidate& one) { return one.offers(setting.op, setting.dtype); };
  const Candidate& kernel = named.at(std::ranges::find_if(named, offers) - named.begin());
  const std::string output = first_output(setting.op);
  const auto spoilt_results = results_of(setting, problem, catalogue, kernel);
  std::vector<Submission> submissions;
  submissions.reserve(spoilt_results.size());
  for (const auto& [fault, outputs] : spoilt_results)
    submissions.push_back({kernel.contract, outputs});
  // These are the steps of `check`, with one truth for all the results.
  Pieces pieces(problem);
  std::vector<Result> judged = judge_all(pieces, submissions);
  const Tensor& truth = pieces.truth().at(output).rounded;
  double widened = flat_tolerance;
  std::vector<CheckedResult> results;
  for (const auto& [fault, outputs] : spoilt_results) {
    const Tensor& y = outputs.at(output);
    Result& result = judged[results.size()];
    decide_bias({&result, 1});
    while (fault.empty() && !within_tolerance({widened, widened}, y, truth) && widened < 1e3)
      widened *= 2;
    const bool rejected = !within_tolerance({flat_tolerance, flat_tolerance}, y, truth);
    const bool told_apart = rejected && widened == flat_tolerance;
    results.push_back({.setting = fmt::format("{} {} {} {}", setting.op, name_of(setting.dtype),
                                              setting.shape, kernel.contract.name),
                       .fault = fault,
                       .result = result,
                       .rejected_flat = rejected,
                       .rejected_widened = !within_tolerance({widened, widened}, y, truth),
                       .may_pass = std::ranges::count(setting.may_pass, fault) > 0 && !told_apart});
  }
  return results;
}

}  // namespace

std::vector<CheckedResult> audit_checks(const Backend& catalogue, const Audit& plan) {
  std::vector<CheckedResult> results;
  for (const CheckedSetting& setting : checked_settings())
    if (passes_filter(plan.selection.ops, setting.op) &&
        passes_filter(plan.selection.dtypes, setting.dtype) &&
        passes_filter(plan.kernels, setting.kernel))
      std::ranges::move(check_setting(setting, catalogue, plan.first_seed),
                        std::back_inserter(results));
  return results;
}

std::string to_text(const std::vector<CheckedResult>& results) {
  std::vector<Cells> rows = {{"normal data and contract", "fault", "verdict", "check finds",
                              "over expected", "1e-2", "widened"}};
  for (const CheckedResult& checked : results) {
    const Result& result = checked.result;
    const char* verdict = checked.fault.empty()      ? (checked.is_caught() ? "REJECTED" : "passed")
                          : checked.is_caught()      ? "caught"
                          : checked.judged_rightly() ? "unseen"
                                                     : "MISSED";
    rows.push_back({checked.setting, checked.fault.empty() ? "none" : checked.fault, verdict,
                    !result.findings.empty() ? std::string(name_of(result.leading_finding().kind))
                                             : result.reason,
                    result.statistics.wrong.empty()
                        ? fmt::format("{:.3g}", result.statistics.over_expected)
                        : "",
                    checked.rejected_flat ? "rejects" : "accepts",
                    checked.rejected_widened ? "rejects" : "accepts"});
  }
  return in_columns(rows);
}

}  // namespace lastbit
