#include "conformance/ops/attention/head_sums.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "conformance/ops/attention/spread.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

template <class To, class From, class Function>
LASTBIT_VECTORISED void map_into(To* to, const From* from, std::size_t count, Function function) {
  for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<To>(function(from[i]));
}

template <class To, class Values, class Function = std::identity>
std::vector<To> mapped(const Values& values, Function function = {}) {
  std::vector<To> result(values.size());
  map_into(result.data(), values.data(), values.size(), function);
  return result;
}

template <class T>
std::vector<T> magnitudes_of(std::span<const T> values, double floor) {
  return mapped<T>(values, [least = static_cast<T>(floor)](T value) {
    return std::max(std::abs(value), value == 0 ? 0 : least);
  });
}

template <class T>
std::vector<T> transposed(const std::vector<T>& values, Index columns, Index stride) {
  constexpr Index together = 64 / sizeof(T);
  const Index rows = std::ssize(values) / columns;
  std::vector<T> result(columns * stride);
  for (Index first = 0; first < rows; first += together)
    for (Index j = 0; j < columns; ++j)
      for (Index i = first; i < std::min(rows, first + together); ++i)
        result[j * stride + i] = values[i * columns + j];
  return result;
}

// Whether each is 0 or of a size in [2^-50, 2^50]. Then products and their sums are normal.
LASTBIT_VECTORISED bool all_fit(std::span<const float> values) {
  int unfit = 0;
  for (const float value : values) {
    const float size = std::abs(value);
    unfit |= static_cast<int>(!(size <= 1 / HeadSums::least_narrow)) |
             (static_cast<int>(size < HeadSums::least_narrow) & static_cast<int>(size != 0));
  }
  return unfit == 0;
}

std::optional<std::vector<float>> narrowed(std::span<const double> values) {
  std::vector<float> result = mapped<float>(values);
  if (!all_fit(result)) return std::nullopt;
  return result;
}

template <class T>
LASTBIT_VECTORISED void add_rows(MatrixView<const T> rows, T* sums) {
  for (Index i = 0; i < rows.rows; ++i)
    for (Index j = 0; j < rows.columns; ++j) sums[j] += rows.row(i)[j];
}

LASTBIT_VECTORISED float sum_of(std::span<const float> values) {
  std::array<float, 16> sums = {};
  std::size_t i = 0;
  for (; i + sums.size() <= values.size(); i += sums.size())
    for (std::size_t j = 0; j < sums.size(); ++j) sums[j] += values[i + j];
  return std::accumulate(values.begin() + i, values.end(), std::reduce(sums.begin(), sums.end()));
}

// n positive floats, of up to three roundings each, add up short by a factor of under this.
template <class T>
double upward(Index terms) {
  return std::is_same_v<T, float> ? 1 + static_cast<double>(terms + 3) * FLT_EPSILON : 1;
}

template <class T>
std::vector<double> raised(std::span<const T> sums, Index terms) {
  return mapped<double>(sums, [factor = upward<T>(terms)](T sum) { return sum * factor; });
}

// An odd number of cache lines between rows spreads a column over the cache's sets.
Index stride_for(Index keys) { return (divide_up(keys, 16) | 1) * 16; }

}  // namespace

HeadSums::HeadSums(std::vector<double> k, std::vector<double> v, Index depth, double floor,
                   bool may_narrow)
    : depth_(depth), k_stride_(stride_for(std::ssize(k) / depth)), floor_(floor) {
  if (may_narrow)
    *this = HeadSums(mapped<float>(k), mapped<float>(v), depth, floor);
  else
    wide_ = arranged(std::move(k), std::move(v));
}

HeadSums::HeadSums(std::vector<float> k, std::vector<float> v, Index depth, double floor)
    : depth_(depth), k_stride_(stride_for(std::ssize(k) / depth)), floor_(floor) {
  const Index keys = std::max(std::ssize(k), std::ssize(v)) / depth;
  if (std::max(keys, depth) <= most_narrow_keys && all_fit(k) && all_fit(v))
    narrow_ = arranged(std::move(k), std::move(v));
  else
    wide_ = arranged(mapped<double>(k), mapped<double>(v));
}

template <class T>
HeadSums::Operands<T> HeadSums::arranged(std::vector<T> k, std::vector<T> v) const {
  Operands<T> all = {.k = transposed(k, depth_, k_stride_), .v = std::move(v)};
  // These two come first, so that no more than four copies of a long head are ever held.
  k = std::vector<T>();
  all.v.reserve(all.v.size() + spread_overhang);
  all.k_magnitudes = magnitudes_of<T>(all.k, floor_);
  all.v_magnitudes = magnitudes_of<T>(all.v, floor_);
  all.v.resize(all.v.size() + spread_overhang);
  return all;
}

const HeadSums::Operands<double>& HeadSums::wide() const {
  if (!narrow_) return wide_;
  std::call_once(*widened_, [&, &floats = *narrow_] {
    wide_ = {mapped<double>(floats.k), mapped<double>(floats.k_magnitudes),
             mapped<double>(floats.v), mapped<double>(floats.v_magnitudes)};
  });
  return wide_;
}

template <class T>
const HeadSums::Operands<T>& HeadSums::operands() const {
  if constexpr (std::is_same_v<T, double>) {
    return wide();
  } else {
    if (!narrow_) throw std::logic_error("the head is not narrow");
    return *narrow_;
  }
}

template <class T>
void HeadSums::multiply_keys(std::span<const T> q, Index first_key, MatrixView<T> dots,
                             MatrixView<T> magnitudes, Reach wanted) const {
  const auto keys = [&](const std::vector<T>& all) {
    return MatrixView<const T>{all.data() + first_key, depth_, dots.columns, k_stride_};
  };
  multiply({q.data(), dots.rows, depth_}, keys(operands<T>().k), dots, {.wanted_c = wanted});
  multiply({magnitudes_of(q, std::max(floor_, query_floor_)).data(), dots.rows, depth_},
           keys(operands<T>().k_magnitudes), magnitudes, {.wanted_c = wanted});
}

void HeadSums::sum_scores(std::span<const double> q, Index first_key, MatrixView<double> dots,
                          MatrixView<double> magnitudes, Reach wanted) const {
  multiply_keys(q, first_key, dots, magnitudes, wanted);
}

bool HeadSums::sum_scores(std::span<const double> q, Index first_key, MatrixView<float> dots,
                          MatrixView<float> magnitudes, Reach wanted) const {
  const std::optional<std::vector<float>> narrow_q =
      narrow_ && query_floor_ <= 1 / least_narrow ? narrowed(q) : std::nullopt;
  if (narrow_q) multiply_keys<float>(*narrow_q, first_key, dots, magnitudes, wanted);
  return narrow_q.has_value();
}

HeadSums::Values HeadSums::sum_values(MatrixView<const double> influences,
                                      MatrixView<const double> weights, Index first_key,
                                      std::span<const double> y, Reach nonzero) const {
  const Index rows = weights.rows;
  const Index keys = weights.columns;
  std::vector<double> spread(rows * depth_);
  sum_spreads(influences, {wide().v.data() + first_key * depth_, keys, depth_}, y.data(),
              spread.data(), nonzero);
  return {std::move(spread), sum_magnitudes(weights, first_key, nonzero)};
}

HeadSums::Values HeadSums::sum_values(MatrixView<const float> influences,
                                      MatrixView<const float> weights, Index first_key,
                                      std::span<const double> y, Reach nonzero) const {
  const Index rows = weights.rows;
  const Index keys = weights.columns;
  const std::vector<float> narrow_y = mapped<float>(y, [](double value) {
    const auto narrow = static_cast<float>(value);
    return std::abs(narrow) < least_narrow ? 0 : narrow;
  });
  std::vector<float> spread(rows * depth_);
  sum_spreads(influences, {operands<float>().v.data() + first_key * depth_, keys, depth_},
              narrow_y.data(), spread.data(), nonzero);
  Values sums = {raised<float>(spread, keys), sum_magnitudes(weights, first_key, nonzero)};
  for (Index i = 0; i < rows; ++i) {
    // Each |v - y| may also be short by as much as y moved when it was rounded.
    const double influence = sum_of(std::span(influences.row(i), keys)) * upward<float>(keys);
    for (Index flat = i * depth_; flat < (i + 1) * depth_; ++flat)
      sums.spread[flat] += influence * std::abs(y[flat] - narrow_y[flat]);
  }
  return sums;
}

template <class T>
std::vector<double> HeadSums::sum_magnitudes(MatrixView<const T> weights, Index first_key,
                                             Reach nonzero) const {
  std::vector<T> sums(weights.rows * depth_);
  multiply(weights,
           {operands<T>().v_magnitudes.data() + first_key * depth_, weights.columns, depth_},
           {sums.data(), weights.rows, depth_}, {.nonzero_a = nonzero});
  return raised<T>(sums, weights.columns);
}

// Each row's totals go on from those of the one before.
template <class T>
std::vector<double> HeadSums::sum_leading(std::span<const Index> counts, Index first_key) const {
  std::vector<T> totals(counts.size() * depth_);
  std::vector<T> sums(depth_);
  const T* const magnitudes = operands<T>().v_magnitudes.data() + first_key * depth_;
  Index key = 0;
  for (std::size_t row = 0; row < counts.size(); ++row) {
    if (counts[row] == 0) continue;
    add_rows<T>({magnitudes + key * depth_, counts[row] - key, depth_}, sums.data());
    key = counts[row];
    std::ranges::copy(sums, &totals[row * depth_]);
  }
  return raised<T>(totals, key);
}

template std::vector<double> HeadSums::sum_magnitudes(MatrixView<const float>, Index, Reach) const;
template std::vector<double> HeadSums::sum_magnitudes(MatrixView<const double>, Index, Reach) const;
template std::vector<double> HeadSums::sum_leading<float>(std::span<const Index>, Index) const;
template std::vector<double> HeadSums::sum_leading<double>(std::span<const Index>, Index) const;

}  // namespace lastbit
