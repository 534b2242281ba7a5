#include <cmath>
#include <set>

#include "reference/ops/rankdata/rankdata.hpp"

namespace lastbit {
namespace {

double rank_of(const std::vector<double>& slice, Index position, const RankdataProblem& problem) {
  const double value = slice[position];
  double smaller = 0;
  double equal = 0;
  double equal_before = 0;
  std::set<double> distinct_smaller;
  for (Index i = 0; i < std::ssize(slice); ++i) {
    if (std::isnan(slice[i]) && (i == position || problem.nan_policy == NanPolicy::propagate))
      return std::numeric_limits<double>::quiet_NaN();
    if (slice[i] < value) ++smaller;
    if (slice[i] < value && problem.method == RankMethod::dense) distinct_smaller.insert(slice[i]);
    if (slice[i] == value) ++equal;
    if (slice[i] == value && i < position) ++equal_before;
  }
  switch (problem.method) {
    case RankMethod::min:
      return smaller + 1;
    case RankMethod::max:
      return smaller + equal;
    case RankMethod::dense:
      return static_cast<double>(distinct_smaller.size()) + 1;
    case RankMethod::ordinal:
      return smaller + 1 + equal_before;
    case RankMethod::average:
      break;
  }
  return smaller + (equal + 1) / 2;
}

}  // namespace

const Signature& rankdata_signature() {
  static const Signature signature = {
      .axes = {{"slices", AxisRole::independent}, {"n", AxisRole::sorted}},
      .inputs = {{"x", "*slices n", types::floats()}},
      .outputs = {{.name = "y", .axes = "*slices n", .type = "f64", .by_value = true}},
      .placed_by = "axis"};
  return signature;
}

Shape validate(const RankdataProblem& problem) {
  return rankdata_signature().bind({{"x", &problem.x}}, problem.axis).shape_of("y");
}

TrueTensor rankdata_by_definition(const RankdataProblem& problem) {
  Tensor ranks(DType::f64, validate(problem));
  const Slices slices(problem.x.shape(), problem.axis);
  for (Index slice = 0; slice < slices.count() && slices.length > 0; ++slice) {
    std::vector<double> values(slices.length);
    for (Index i = 0; i < slices.length; ++i) values[i] = problem.x.at(slices.flat(slice, i));
    for (Index i = 0; i < slices.length; ++i)
      ranks.set(slices.flat(slice, i), rank_of(values, i, problem));
  }
  return {std::move(ranks)};
}

}  // namespace lastbit
