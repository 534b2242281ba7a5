#include "conformance/ops/quantile/order_statistics.hpp"

#include <algorithm>
#include <cmath>

namespace lastbit {
namespace {

constexpr Index short_slice = 1024;

template <class T>
std::vector<T> numbers_of(const QuantileProblem& problem, const Slices& slices, Index slice) {
  std::vector<T> values;
  values.reserve(slices.length);
  for (Index i = 0, flat = slices.flat(slice, 0); i < slices.length; ++i, flat += slices.inner) {
    const double value = problem.x.at(flat);
    if (!std::isnan(value))
      values.push_back(static_cast<T>(value));
    else if (problem.nan_policy == NanPolicy::propagate)
      return {};
  }
  if (std::ssize(values) <= short_slice) std::ranges::sort(values);
  return values;
}

}  // namespace

OrderStatistics::OrderStatistics(const QuantileProblem& problem, const Slices& slices,
                                 Index slice) {
  if (problem.x.dtype() == DType::f64)
    values_ = numbers_of<double>(problem, slices, slice);
  else
    values_ = numbers_of<float>(problem, slices, slice);
  size_ = std::visit([](const auto& values) { return std::ssize(values); }, values_);
  if (size_ > short_slice) placed_ = {-1, size_};
}

double OrderStatistics::operator[](Index position) {
  position = std::clamp<Index>(position, 0, size_ - 1);
  return std::visit(
      [&](auto& values) -> double {
        while (size_ > short_slice && !placed_.contains(position)) {
          const auto above = placed_.upper_bound(position);
          const Index first = *std::prev(above) + 1;
          // Halving, rather than selecting `position` itself, makes its neighbours cheap too.
          const Index middle = (first + *above) / 2;
          std::nth_element(values.begin() + first, values.begin() + middle,
                           values.begin() + *above);
          placed_.insert(middle);
        }
        return values[position];
      },
      values_);
}

}  // namespace lastbit
