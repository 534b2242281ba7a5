// Each query goes to the cheapest step that decides it: matrix products in double (for the 16-bit
// formats), double-doubles, and last the definition, for the elements that are left.
#include "reference/ops/attention/attention.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

#include "reference/core/memory.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/ops/attention/definition.hpp"
#include "reference/ops/attention/estimate.hpp"
#include "reference/ops/attention/row_biases.hpp"

namespace lastbit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Constant scale_of(const AttentionProblem& problem) {
  if (problem.scale) return {*problem.scale, 0};
  return constant_from(sqrt(BigInterval(Rational(1) / static_cast<double>(problem.depth()), 128)));
}

LASTBIT_VECTORISED void raise_to_magnitudes(std::span<double> largest, const double* values) {
  for (std::size_t i = 0; i < largest.size(); ++i)
    largest[i] = std::max(largest[i], std::abs(values[i]));
}

// Owns what a DecodedHead refers to. Keys count from the batch's first stored one.
class HeadStorage {
 public:
  HeadStorage(const AttentionProblem& problem, Index batch, Index key_head)
      : stored(problem.stored_keys(batch)), largest_values(problem.depth()) {
    constexpr Index padding = DecodedHead::padding;
    const Index count = stored.end - stored.first;
    const Index depth = problem.depth();
    // An odd number of cache lines between rows spreads a column over the cache's sets.
    const Index key_stride = (divide_up(count + padding, 8) | 1) * 8;
    keys_ = uninitialised_array<double>(depth * key_stride);
    for (Index d = 0; d < depth; ++d)
      std::fill_n(&keys_[d * key_stride + count], key_stride - count, 0);
    values_ = uninitialised_array<double>(count * depth + padding);
    std::fill_n(&values_[count * depth], padding, 0);
    key_norms_.resize(count + padding);
    decoded = {{keys_.get(), depth, count, key_stride}, {values_.get(), count, depth}, key_norms_};

    constexpr Index together = 8;
    static_assert(together <= padding);
    std::vector<double> recent(together * depth);
    const Index first_key =
        (batch * problem.key_heads() + key_head) * problem.keys() + stored.first;
    for (Index j = 0; j < count; ++j) {
      const std::span<double> key(&recent[j % together * depth], depth);
      const std::span<double> value(&values_[j * depth], depth);
      problem.k.read((first_key + j) * depth, key);
      problem.v.read((first_key + j) * depth, value);
      key_norms_[j] = norm_bound(key);
      if (std::isinf(key_norms_[j]) || std::isinf(norm_bound(value))) set_aside(j, key, value);
      raise_to_magnitudes(largest_values, value.data());
      // Eight keys fill a cache line of each row.
      if (j % together != together - 1 && j != count - 1) continue;
      for (Index d = 0, first = j - j % together; d < depth; ++d)
#pragma GCC unroll 8
        for (Index i = 0; i < together; ++i)
          keys_[d * key_stride + first + i] = recent[i * depth + d];
    }
  }
  HeadStorage(const HeadStorage&) = delete;
  HeadStorage& operator=(const HeadStorage&) = delete;

  struct Place {
    Index key;
    Index column;
  };

  KeyRange stored;
  DecodedHead decoded{};
  std::vector<double> largest_values;  // by column
  std::vector<Index> nonfinite_keys;
  std::vector<Place> nonfinite_values;

 private:
  void set_aside(Index j, std::span<const double> key, std::span<double> value) {
    if (!std::ranges::all_of(key, [](double x) { return std::isfinite(x); }))
      nonfinite_keys.push_back(j);
    for (Index d = 0; d < std::ssize(value); ++d) {
      if (std::isfinite(value[d])) continue;
      value[d] = 0;
      nonfinite_values.push_back({j, d});
    }
  }

  std::unique_ptr<double[]> keys_;
  std::unique_ptr<double[]> values_;
  std::vector<double> key_norms_;
};

// Solves a run of the queries that share one key head. They may belong to several query heads.
class TileSolver {
 public:
  TileSolver(const AttentionProblem& problem, const HeadStorage& head, Constant scale,
             AttentionBuilder& truth, Index first_row, Index rows)
      : problem_(problem),
        head_(head),
        scale_(scale),
        truth_(truth),
        first_row_(first_row),
        rows_(rows),
        depth_(problem.depth()),
        queries_(rows * depth_),
        biases_(problem) {
    problem.q.read(first_row * depth_, queries_);
  }

  void solve() {
    if (size_of(problem_.q.dtype()) == 2) return solve_in_doubles();
    for (Index i = 0; i < rows_; ++i) solve_precisely(i);
  }

 private:
  KeyRange keys_of(Index i) const {
    const KeyRange keys = problem_.reachable_keys(problem_.row_at(first_row_ + i));
    return {keys.first - head_.stored.first, keys.end - head_.stored.first};
  }

  // The result refers to biases_.
  QueryInput load_query(Index i) {
    const KeyRange keys = keys_of(i);
    return {std::span(queries_).subspan(i * depth_, depth_), scale_,
            biases_.of(first_row_ + i).data() + head_.stored.first, keys.first, keys.end};
  }

  // Whether each column has a visible v that is not finite. Empty if none has.
  std::vector<bool> nonfinite_columns(const QueryInput& input) const {
    std::vector<bool> columns;
    for (const auto& [key, column] : head_.nonfinite_values) {
      if (input.biases[key] == -infinity) continue;
      columns.resize(depth_);
      columns[column] = true;
    }
    return columns;
  }

  void solve_in_doubles() {
    KeyRange span = keys_of(0);
    for (Index i = 1; i < rows_; ++i)
      span = {std::min(span.first, keys_of(i).first), std::max(span.end, keys_of(i).end)};
    const Index width = span.end - span.first;
    std::vector<Index> ends(rows_);
    for (Index i = 0; i < rows_; ++i) ends[i] = keys_of(i).end;
    const Reach reach = {ends.data(), span.first};
    const auto storage = std::make_unique_for_overwrite<double[]>(rows_ * width);
    const MatrixView<double> weights{storage.get(), rows_, width};
    multiply({queries_.data(), rows_, depth_},
             head_.decoded.keys.block(0, span.first, depth_, width), weights, {.wanted_c = reach});

    std::vector<Softmax> softmaxes(rows_);
    for (Index i = 0; i < rows_; ++i) {
      const QueryInput input = load_query(i);
      double* first = weights.row(i) + (input.first - span.first);
      std::fill(weights.row(i), first, 0);
      std::fill(first + (input.end - input.first), weights.row(i) + width, 0);
      softmaxes[i] = weigh_in_doubles(input, head_.decoded, first);
      if (!nonfinite_columns(input).empty()) softmaxes[i].relative_error = infinity;
    }

    std::vector<double> sums(rows_ * depth_);
    multiply({weights.data, rows_, width}, head_.decoded.values.block(span.first, 0, width, depth_),
             {sums.data(), rows_, depth_}, {.nonzero_a = reach});
    for (Index i = 0; i < rows_; ++i)
      if (!try_set(first_row_ + i, softmaxes[i], std::span(sums).subspan(i * depth_, depth_)))
        solve_precisely(i);
  }

  bool try_set(Index row, const Softmax& softmax, std::span<double> sums) {
    if (!std::isfinite(softmax.relative_error)) return false;
    errors_.resize(depth_);
    const double reciprocal = 1 / softmax.total;
    for (double& sum : sums) sum *= reciprocal;
    std::ranges::transform(head_.largest_values, errors_.begin(),
                           [share = softmax.relative_error](double most) { return share * most; });
    std::vector<Index> open;
    truth_.y.set_run(row * depth_, sums, errors_, open);
    return open.empty() && truth_.lse.try_set(row, softmax.lse);
  }

  void solve_precisely(Index i) {
    const Index row = first_row_ + i;
    QueryInput input = load_query(i);
    std::optional<ExactRow> definition;
    const auto exact = [&]() -> ExactRow& {
      if (!definition) definition.emplace(problem_, problem_.row_at(row));
      return *definition;
    };
    const auto is_visible = [&](Index key) { return input.biases[key] != -infinity; };
    // An infinite key may have a score of -inf, and so be hidden after all.
    if (std::ranges::any_of(head_.nonfinite_keys, is_visible))
      input.biases = exact().biases().data() + head_.stored.first;

    std::vector<Ball> y(depth_, Ball{.error = infinity});
    Ball lse{.error = infinity};
    if (std::any_of(input.biases + input.first, input.biases + input.end,
                    [](double bias) { return bias != -infinity; }))
      lse = estimate_in_double_doubles(input, head_.decoded, y);

    if (!truth_.lse.try_set(row, lse)) truth_.lse.set(row, exact().lse(truth_.lse.format()));
    const std::vector<bool> nonfinite = nonfinite_columns(input);
    for (Index d = 0; d < depth_; ++d)
      if ((!nonfinite.empty() && nonfinite[d]) || !truth_.y.try_set(row * depth_ + d, y[d]))
        truth_.y.set(row * depth_ + d, exact().y(d, truth_.y.format()));
  }

  const AttentionProblem& problem_;
  const HeadStorage& head_;
  Constant scale_;
  AttentionBuilder& truth_;
  Index first_row_;
  Index rows_;
  Index depth_;
  std::vector<double> queries_;
  RowBiases<double> biases_;
  std::vector<double> errors_;
};

}  // namespace

AttentionTruth attention(const AttentionProblem& problem) {
  AttentionBuilder truth(problem);
  if (truth.lse.size() == 0) return std::move(truth).finish();
  const Constant scale = scale_of(problem);
  const Index heads = problem.batches() * problem.key_heads();
  const Index rows_per_head = truth.lse.size() / heads;
  // A tile's scores take at most 16 MiB, unless a single row is larger.
  const Index tile_rows = std::clamp<Index>((Index{1} << 21) / (problem.keys() + 1), 1, 96);
  for_each_index(heads, [&](Index index) {
    const HeadStorage head(problem, index / problem.key_heads(), index % problem.key_heads());
    for_each_block(rows_per_head, tile_rows, [&](Index first, Index end) {
      TileSolver(problem, head, scale, truth, index * rows_per_head + first, end - first).solve();
    });
  });
  return std::move(truth).finish();
}

}  // namespace lastbit
