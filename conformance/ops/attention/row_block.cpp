#include "conformance/ops/attention/row_block.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

constexpr Index scores_in_cache = Index{1} << 18;
constexpr Index least_rows = 48;
constexpr Index most_rows = 192;

void add_to(std::vector<double>& sums, std::vector<double> terms) {
  if (sums.empty())
    sums = std::move(terms);
  else if (!terms.empty())
    std::ranges::transform(sums, terms, sums.begin(), std::plus());
}

void add_to(ValueSums& sums, ValueSums terms) {
  for (const auto part : {&ValueSums::spread, &ValueSums::mass, &ValueSums::total})
    add_to(sums.*part, std::move(terms.*part));
}

}  // namespace

template <class T>
Index RowBlock<T>::rows_for(const AttentionProblem& problem) {
  const Index keys = std::max<Index>(problem.keys(), 1);
  if (!KeyHead::is_long(problem)) return std::clamp(scores_in_cache / keys, least_rows, most_rows);
  // The rows share the cost of decoding a long head. They get half the bytes of its keys and
  // values, or 16 MiB.
  const Index bytes = std::max(keys * problem.depth() * size_of(problem.k.dtype()), Index{1} << 24);
  return std::clamp<Index>(bytes / (2 * keys * Index{sizeof(T)}), 1, most_rows);
}

template <class T>
RowBlock<T>::RowBlock(const AttentionProblem& problem, const KeyHead& head, Index first_row,
                      Index rows)
    : head_(head), ends_(rows), weighed_(rows) {
  for (Index i = 0; i < rows; ++i) {
    const KeyRange own = problem.reachable_keys(problem.row_at(first_row + i));
    keys_ = keys_.joined(own);
    ends_[i] = own.end;
  }
  // An odd number of cache lines between rows spreads a column over the cache's sets.
  const Index stride = (divide_up(keys_.size(), 16) | 1) * 16;
  storage_ = uninitialised_array<T>(2 * rows * stride);
  dots_ = {storage_.get(), rows, keys_.size(), stride};
  magnitudes_ = {storage_.get() + rows * stride, rows, keys_.size(), stride};
}

template <class T>
bool RowBlock<T>::sum_scores(std::span<const double> q) {
  std::atomic<bool> fits = true;
  head_.for_each_run<T>(keys_, KeyHead::Part::keys, [&](const KeyHead::Run& run, Index) {
    const auto part = [&](MatrixView<T> all) {
      return all.block(0, run.keys.first - keys_.first, all.rows, run.keys.size());
    };
    const Reach reach = reach_from(run.keys.first);
    if constexpr (std::is_same_v<T, double>)
      run.sums.sum_scores(q, run.first, part(dots_), part(magnitudes_), reach);
    else if (!run.sums.sum_scores(q, run.first, part(dots_), part(magnitudes_), reach))
      fits = false;
  });
  return fits;
}

template <class T>
DenseRowOf<T> RowBlock<T>::row(Index i, std::span<const T> biases, double scale) {
  const Index end = reach_from(keys_.first).from(i, 0).of(1, keys_.size());
  for (const MatrixView<T>& matrix : {dots_, magnitudes_})
    std::fill(matrix.row(i) + end, matrix.row(i) + matrix.columns, 0);
  return {biases.first(end), dots_.row(i), magnitudes_.row(i), scale};
}

template <class T>
void RowBlock<T>::set_weighed(Index i, const RowErrors& errors, std::span<const T> biases) {
  const auto is_seen = [](T bias) { return bias != -INFINITY; };
  weighed_[i].errors = errors;
  if (std::ranges::none_of(biases.subspan(errors.keys), is_seen)) return;
  weighed_[i].seen.resize(keys_.size());
  std::ranges::transform(biases, weighed_[i].seen.begin(), is_seen);
}

template <class T>
std::vector<double> RowBlock<T>::sum_visible(const KeyHead::Run& run) const {
  const Index first = run.keys.first - keys_.first;
  const Index width = run.keys.size();
  const Index rows = dots_.rows;
  std::vector<Index> counts(rows);
  // Whether each row sees just the first few keys, and no fewer than the one before.
  bool nested = true;
  for (Index i = 0, most = 0; i < rows; ++i) {
    const auto& [errors, seen] = weighed_[i];
    if (!errors) continue;
    counts[i] = std::clamp<Index>(errors->keys - first, 0, width);
    nested = nested && seen.empty() && counts[i] >= most;
    most = counts[i];
  }
  if (nested) return run.sums.sum_leading<T>(counts, run.first);
  std::vector<T> visible(rows * width);
  for (Index i = 0; i < rows; ++i)
    if (const std::vector<std::uint8_t>& seen = weighed_[i].seen; seen.empty())
      std::fill_n(&visible[i * width], counts[i], 1);
    else
      std::copy_n(&seen[first], width, &visible[i * width]);
  return run.sums.sum_magnitudes<T>({visible.data(), rows, width}, run.first,
                                    reach_from(run.keys.first));
}

template <class T>
std::optional<ValueSums> RowBlock<T>::sum_values(std::span<const double> y) const {
  std::array<ValueSums, KeyHead::most_shares> shares;
  std::atomic<bool> fits = true;
  head_.for_each_run<T>(keys_, KeyHead::Part::values, [&](const KeyHead::Run& run, Index share) {
    if (std::is_same_v<T, float> && !run.sums.is_narrow()) {
      fits = false;
      return;
    }
    const auto part = [&](MatrixView<T> all) {
      return MatrixView<const T>{all.data + (run.keys.first - keys_.first), all.rows,
                                 run.keys.size(), all.stride};
    };
    auto [spread, mass] = run.sums.sum_values(part(dots_), part(magnitudes_), run.first, y,
                                              reach_from(run.keys.first));
    add_to(shares[share], {std::move(spread), std::move(mass), sum_visible(run)});
  });
  if (!fits) return std::nullopt;
  ValueSums sums;
  for (ValueSums& share : shares) add_to(sums, std::move(share));
  return sums;
}

template class RowBlock<float>;
template class RowBlock<double>;

}  // namespace lastbit
