#include "conformance/model/result.hpp"

#include <algorithm>

namespace lastbit {

void Statistics::add(const Statistics& other) {
  elements += other.elements;
  excused += other.excused;
  undecided += other.undecided;
  uninformative += other.uninformative;
  by_index += other.by_index;
  for (const auto& [kind, count] : other.wrong) wrong[kind] += count;
  max_ulp = std::max(max_ulp, other.max_ulp);
  bound_used = std::max(bound_used, other.bound_used);
  over_expected = std::max(over_expected, other.over_expected);
  for (std::size_t bin = 0; bin < histogram.size(); ++bin) histogram[bin] += other.histogram[bin];
}

const Finding& Result::leading_finding() const {
  // Later kinds explain earlier ones: a stray write or an unwritten element brings wrong values.
  return *std::ranges::max_element(
      findings, {}, [](const Finding& finding) { return std::pair(finding.fails, finding.kind); });
}

bool Result::has(Kind kind) const {
  return std::ranges::find(findings, kind, &Finding::kind) != findings.end();
}

void Result::add(Finding finding) {
  if (finding.fails) {
    status = Status::fail;
    reason.clear();
  }
  findings.push_back(std::move(finding));
}

}  // namespace lastbit
