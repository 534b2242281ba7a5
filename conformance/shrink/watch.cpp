#include "conformance/shrink/watch.hpp"

#include <cmath>

#include "conformance/judge/judge.hpp"
#include "conformance/operation/operation.hpp"

namespace lastbit {
namespace {

bool is_judged_given_others(const Case& problem, const std::string& output) {
  return operation_named(problem.op).given != nullptr && output == first_output(problem.op);
}

// Null if no finding is about one element's value.
const Finding* finding_to_watch(const Case& problem, const Result& result) {
  const Finding* dependent = nullptr;
  for (const Finding& finding : result.findings) {
    if (!finding.element || finding.kind == Kind::nondeterministic ||
        finding.kind == Kind::out_of_bounds)
      continue;
    // A wrong scale says more than the codes beside it.
    if (!is_judged_given_others(problem, finding.element->output)) return &finding;
    if (dependent == nullptr) dependent = &finding;
  }
  return dependent;
}

// The last value on the way from `accepted` to `limit` that passes. Those form an interval.
double edge_of(const Format& format, double accepted, double limit,
               const std::function<bool(double)>& passes) {
  if (passes(limit)) return limit;
  const std::int64_t direction = limit > accepted ? 1 : -1;
  for (double refused = limit; format.ulp_distance(accepted, refused) > 1;) {
    const auto half = static_cast<std::int64_t>(format.ulp_distance(accepted, refused) / 2);
    const double middle = format.step(accepted, direction * half);
    (passes(middle) ? accepted : refused) = middle;
  }
  return accepted;
}

// Asks the judge itself, with the watched element changed and the others as they should be.
void find_range(const Case& problem, const Truth& truth, const Contract& contract, Watch& watch) {
  const Expectation expectation(problem, truth, contract);
  const std::string first = first_output(problem.op);
  Tensors outputs = watch.given;
  for (const auto& [name, output] : truth) outputs.try_emplace(name, output.rounded);
  const auto wrong_at = [&](double value) {
    outputs[watch.output].set(watch.flat, value);
    if (watch.output != first && is_judged_given_others(problem, first))
      outputs[first] = expectation.given(outputs).reading().truth->at(first).rounded;
    Index wrong = 0;
    for (const auto& [kind, count] : expectation.judge(outputs).statistics.wrong) wrong += count;
    return wrong;
  };
  const auto passes = [&, elsewhere = wrong_at(watch.expected)](double value) {
    return wrong_at(value) == elsewhere;
  };
  const Format& format = outputs[watch.output].format();
  const double most = format.has_infinity() ? INFINITY : format.max;
  const double least = format.specials == Specials::exponent_only ? format.min_normal() : -most;
  watch.low = edge_of(format, watch.expected, least, passes);
  watch.high = edge_of(format, watch.expected, most, passes);
}

}  // namespace

Watch watch_of(const Case& problem, const Truth& truth, const Contract& contract,
               const Result& result, const Tensors& got) {
  const Finding* finding = finding_to_watch(problem, result);
  if (finding == nullptr || !finding->element) return {};
  const Element& element = *finding->element;
  Watch watch = {element.output, element.flat, element.expected, NAN, NAN};
  if (is_judged_given_others(problem, watch.output))
    for (const auto& [name, output] : truth)
      if (name != watch.output)
        watch.given[name] = got.contains(name) ? got.at(name) : output.rounded;
  if (finding->kind == Kind::excess_error) {
    // The bound accepts an excess error, so the programs ask for half of it at most.
    const double room = std::abs(element.got - element.expected) / 2;
    watch.low = element.expected - room;
    watch.high = element.expected + room;
  } else if (!std::isnan(element.expected)) {
    find_range(problem, truth, contract, watch);
  }
  return watch;
}

}  // namespace lastbit
