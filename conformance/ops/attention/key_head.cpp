#include "conformance/ops/attention/key_head.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/spread.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// A head with this many scores is worth sums in float.
constexpr Index least_narrow_scores = Index{1} << 18;
constexpr Index most_whole_elements = Index{1} << 20;
constexpr Index run_keys = 512;
// So many elements are decoded at once, and stay in the first cache.
constexpr Index elements_together = 2048;

LASTBIT_VECTORISED void widen_ranges(MatrixView<const double> values, double* __restrict least,
                                     double* __restrict most) {
  for (Index j = 0; j < values.rows; ++j)
    for (Index i = 0; i < values.columns; ++i) {
      const double value = values.row(j)[i];
      least[i] = value < least[i] ? value : least[i];
      most[i] = value > most[i] ? value : most[i];
    }
}

template <class T>
LASTBIT_VECTORISED void convert(std::span<const double> from, T* to) {
  for (std::size_t i = 0; i < from.size(); ++i) to[i] = static_cast<T>(from[i]);
}

// Calls `visit` with the first of a few keys, and room for their elements.
template <class Visit>
void for_each_few(KeyRange keys, Index depth, Visit visit) {
  const Index few = std::min(keys.size(), divide_up(elements_together, depth));
  std::vector<double> room(few * depth);
  for (Index key = keys.first; key < keys.end; key += few)
    visit(key, std::span(room).first(std::min(few, keys.end - key) * depth));
}

LASTBIT_VECTORISED Index count_below(std::span<const double> values, double size) {
  Index below = 0;
  for (const double value : values) below += std::abs(value) < size ? 1 : 0;
  return below;
}

}  // namespace

bool all_below(std::span<const double> values, double size) {
  return count_below(values, size) == std::ssize(values);
}

bool all_finite(std::span<const double> values) { return all_below(values, INFINITY); }

bool any_overflows(std::span<const double> operands, const AttentionModel& model) {
  const double limit = model.operand_overflow();
  return std::isfinite(limit) && count_below(operands, limit) < count_below(operands, INFINITY);
}

KeyHead::KeyHead(const AttentionProblem& problem, Index index, const AttentionModel& model)
    : v_least(problem.depth(), INFINITY),
      v_most(problem.depth(), -INFINITY),
      problem_(problem),
      model_(model),
      first_key_(index * problem.keys()),
      may_narrow_(problem.queries() * problem.keys() >= least_narrow_scores &&
                  problem.q.dtype() != DType::f64 && model.compute().dtype != DType::f64 &&
                  (problem.bias == nullptr || problem.bias->dtype() != DType::f64)) {
  survey();
  if (is_long(problem)) return;
  const KeyRange all = {0, problem.keys()};
  whole_ = may_narrow_ ? sums_of<float>(all, all) : sums_of<double>(all, all);
}

bool KeyHead::is_long(const AttentionProblem& problem) {
  return problem.keys() > HeadSums::most_narrow_keys ||
         problem.keys() * problem.depth() > most_whole_elements;
}

void KeyHead::survey() {
  const Index depth = problem_.depth();
  for_each_few({0, problem_.keys()}, depth, [&](Index first, std::span<double> rows) {
    const Index count = std::ssize(rows) / depth;
    problem_.k.read((first_key_ + first) * depth, rows);
    k_overflows = k_overflows || any_overflows(rows, model_);
    if (!all_finite(rows))
      for (Index j = 0; j < count; ++j)
        if (!all_finite(rows.subspan(j * depth, depth))) non_finite_k.push_back(first + j);
    problem_.v.read((first_key_ + first) * depth, rows);
    if (all_below(rows, model_.operand_overflow()))
      return widen_ranges({rows.data(), count, depth}, v_least.data(), v_most.data());
    for (Index j = 0; j < count; ++j) survey_values(first + j, rows.subspan(j * depth, depth));
  });
}

void KeyHead::survey_values(Index key, std::span<const double> row) {
  for (Index column = 0; column < std::ssize(row); ++column) {
    const double value = row[column];
    if (!(std::abs(value) < model_.operand_overflow())) non_finite_v.emplace_back(key, column);
    if (!std::isfinite(value)) continue;
    v_least[column] = std::min(v_least[column], value);
    v_most[column] = std::max(v_most[column], value);
  }
}

void KeyHead::read_values(Index first_key, std::span<double> out) const {
  problem_.v.read((first_key_ + first_key) * problem_.depth(), out);
  if (!non_finite_v.empty())
    std::ranges::replace_if(out, [](double value) { return !std::isfinite(value); }, 0);
}

template <class T>
std::vector<T> KeyHead::decoded(Part part, KeyRange keys) const {
  const Index depth = problem_.depth();
  std::vector<T> all;
  all.reserve(keys.size() * depth + spread_overhang);
  all.resize(keys.size() * depth);
  for_each_few(keys, depth, [&](Index first, std::span<double> rows) {
    if (part == Part::keys)
      problem_.k.read((first_key_ + first) * depth, rows);
    else
      read_values(first, rows);
    convert<T>(rows, &all[(first - keys.first) * depth]);
  });
  return all;
}

template <class T>
HeadSums KeyHead::sums_of(KeyRange for_scores, KeyRange for_values) const {
  std::vector<T> k = decoded<T>(Part::keys, for_scores);
  std::vector<T> v = decoded<T>(Part::values, for_values);
  HeadSums sums = [&]() -> HeadSums {
    if constexpr (std::is_same_v<T, float>)
      return {std::move(k), std::move(v), problem_.depth(), model_.operand_floor()};
    else
      return {std::move(k), std::move(v), problem_.depth(), model_.operand_floor(), false};
  }();
  sums.raise_query_floor(model_.query_floor(scale_of(problem_)));
  return sums;
}

template <class T>
void KeyHead::for_each_run(KeyRange keys, Part part,
                           const std::function<void(const Run&, Index)>& visit) const {
  if (whole_) return visit({*whole_, keys.first, keys}, 0);
  const Index runs = divide_up(keys.size(), run_keys);
  const Index shares = std::min(runs, most_shares);
  for_each_index(shares, [&](Index share) {
    for (Index run = share; run < runs; run += shares) {
      const Index first = keys.first + run * run_keys;
      const KeyRange own = {first, std::min(keys.end, first + run_keys)};
      visit({part == Part::keys ? sums_of<T>(own, {}) : sums_of<T>({}, own), 0, own}, share);
    }
  });
}

template void KeyHead::for_each_run<float>(KeyRange, Part,
                                           const std::function<void(const Run&, Index)>&) const;
template void KeyHead::for_each_run<double>(KeyRange, Part,
                                            const std::function<void(const Run&, Index)>&) const;

}  // namespace lastbit
