#include "conformance/judge/excess.hpp"

#include <fmt/core.h>

#include <cfloat>
#include <cmath>

#include "conformance/judge/suspects.hpp"

namespace lastbit {
namespace {

// What the rounding of the output leaves unexplained. A kernel that flushes may flush only some of
// its operands, so anything between the two truths is right.
double error_at(const OutputJudge& output, Index flat) {
  const TrueTensor& truth = output.reading.truth;
  const double y = output.got.at(flat);
  const Wide t = truth.value(flat);
  const Wide other = output.flushed ? output.flushed->truth.value(flat) : t;
  const Wide distance = std::abs(y - std::clamp<Wide>(y, std::min(t, other), std::max(t, other)));
  return static_cast<double>(distance - Wide{output.format.ulp(y)} / (output.truncates ? 1 : 2) -
                             truth.uncertainty(flat) - output.flush_limit);
}

// Whether no element can be in excess, which spares a pass over the output.
bool is_clear(const OutputJudge& output, double bound_used, const ExpectedError& expected) {
  for (Index row = 0; row * row_length(output.got) < output.got.size(); ++row)
    if (bound_used > most_over_expected * expected.guess(row).least) return false;
  return true;
}

}  // namespace

void ExcessTest::add(const OutputJudge& output, const OutputJudge::Nearest& nearest,
                     const ExpectedError& expected, const ExpectedError* flushed) {
  if (nearest.flat < 0) return;
  const Index width = row_length(output.got);
  const auto least_at = [&](Index flat) {
    return expected.guess(flat / width).least * output.reading.allowance.bound_at(flat);
  };
  // The leaders are always walked, so that a report shows how far a passing kernel is from the
  // limit.
  std::vector<Index> flats;
  for (const auto& [flat, leads] : is_clear(output, nearest.bound_used, expected)
                                       ? std::vector<Suspect>{{nearest.flat, true}}
                                       : suspects_of(output, expected))
    if (error_at(output, flat) > (leads ? 0 : most_over_expected * least_at(flat)))
      flats.push_back(flat);
  if (flats.empty()) return;

  std::vector<double> needed;
  for (const Index flat : flats) {
    const double share = error_at(output, flat) / most_over_expected;
    needed.push_back(share > least_at(flat) ? share : 0);
  }
  const auto estimate = [&](const ExpectedError& own) {
    return own.until ? own.until(flats, needed) : own.of(flats);
  };
  const std::vector<double> errors = estimate(expected);
  const std::vector<double> others = flushed != nullptr ? estimate(*flushed) : errors;
  for (std::size_t i = 0; i < flats.size(); ++i) {
    // An estimate that left double's range says nothing.
    if (std::isnan(errors[i] + others[i])) continue;
    const double allowed = std::max({errors[i], others[i], least_at(flats[i])});
    const double ratio = std::min(error_at(output, flats[i]) / allowed, DBL_MAX);
    worst_ = std::max(worst_, ratio);
    if (ratio <= most_over_expected) continue;
    excesses_.insert(
        std::ranges::upper_bound(excesses_, ratio, std::greater(), &Excess::over_expected),
        {ratio, output.element(flats[i])});
    if (excesses_.size() > findings_per_kind) excesses_.pop_back();
  }
}

void ExcessTest::report(Result& result) const {
  result.statistics.over_expected = std::max(result.statistics.over_expected, worst_);
  for (const auto& [ratio, element] : excesses_)
    result.add({.kind = Kind::excess_error,
                .message = fmt::format(
                    "{}; that is {:.3g} times the error that the contract's arithmetic gives on "
                    "these inputs, and the limit is {}",
                    describe(element), ratio, most_over_expected),
                .element = element,
                .fails = false});
}

}  // namespace lastbit
