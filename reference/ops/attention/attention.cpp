// Each element goes to the cheapest step that decides it: matrix products in double (for the 16-bit
// formats), double-doubles, exact sums over keys of equal score, and last the definition.
#include "reference/ops/attention/attention.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/ops/attention/definition.hpp"
#include "reference/ops/attention/featured.hpp"
#include "reference/ops/attention/key_run.hpp"
#include "reference/ops/attention/precise.hpp"
#include "reference/ops/attention/ties.hpp"
#include "reference/ops/attention/whole_head.hpp"

namespace lastbit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
// The scores of a tile of rows and a run of keys stay in the cache.
constexpr Index tile_rows = 192;
constexpr Index run_keys = 256;

// The square of a 16-bit value is exact in double.
LASTBIT_VECTORISED void measure_columns(MatrixView<const double> values, double* __restrict largest,
                                        double* __restrict squares) {
  for (Index j = 0; j < values.rows; ++j)
    for (Index i = 0; i < values.columns; ++i) {
      const double size = std::abs(values.row(j)[i]);
      largest[i] = size > largest[i] ? size : largest[i];
      squares[i] += size * size;
    }
}

LASTBIT_VECTORISED void scale_and_add(std::span<double> sums, double factor, const double* terms) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] * factor + terms[i];
}

// Consecutive queries that share one key head. They may belong to several query heads.
struct Queries {
  const AttentionProblem& problem;
  Constant scale;
  AttentionBuilder& truth;
  Index first_row;
  Index rows;
  Index depth = problem.depth();
  std::vector<double> values = std::vector<double>(rows * depth);
  std::vector<KeyRange> keys;  // that each can reach

  void read() {
    problem.q.read(first_row * depth, values);
    for (Index i = 0; i < rows; ++i) keys.push_back(problem.reachable_keys(row(i)));
  }
  QueryRow row(Index i) const { return problem.row_at(first_row + i); }
  std::span<const double> query(Index i) const {
    return std::span(values).subspan(i * depth, depth);
  }
};

// A query whose lse, or some of whose columns, are still to be decided.
struct OpenRow {
  Index i;
  std::vector<bool> columns;
};

class DoubleStep {
 public:
  explicit DoubleStep(const Queries& queries)
      : queries_(queries),
        problem_(queries.problem),
        depth_(queries.depth),
        capacity_(std::min(run_keys, problem_.keys())),
        run_(problem_, queries.row(0), capacity_),
        softmaxes_(queries.rows),
        sums_(queries.rows * depth_),
        largest_values_(depth_),
        value_norms_(depth_),
        biases_(capacity_),
        weights_(std::min(tile_rows, queries.rows) * capacity_),
        terms_(std::min(tile_rows, queries.rows) * depth_) {}

  std::vector<OpenRow> solve() {
    KeyRange reach = {0, 0};
    for (const KeyRange& keys : queries_.keys) reach = reach.joined(keys);
    for_each_run(reach, run_keys, [&](KeyRange run) {
      const MatrixView<const double> keys = run_.read_keys(run);
      const MatrixView<const double> values = run_.read_values(run);
      measure_columns(values, largest_values_.data(), value_norms_.data());
      for (Index first = 0; first < queries_.rows; first += tile_rows)
        add_tile(first, std::min(tile_rows, queries_.rows - first), run, keys, values);
    });
    for (double& norm : value_norms_) norm = std::sqrt(norm);
    std::vector<OpenRow> open;
    for (Index i = 0; i < queries_.rows; ++i) set_row(i, open);
    return open;
  }

 private:
  void add_tile(Index first, Index rows, KeyRange run, MatrixView<const double> keys,
                MatrixView<const double> values) {
    const auto keys_of = [&](Index i) { return queries_.keys[first + i].within(run); };
    for (; rows > 0 && keys_of(0).size() == 0; --rows) ++first;
    if (rows == 0) return;
    KeyRange span = keys_of(0);
    std::array<Index, tile_rows> ends;
    for (Index i = 0; i < rows; ++i) {
      span = span.joined(keys_of(i));
      ends[i] = keys_of(i).end;
    }
    const Reach reach = {ends.data(), span.first};
    const MatrixView<double> weights = {weights_.data(), rows, span.size()};
    multiply({queries_.query(first).data(), rows, depth_},
             keys.block(0, span.first - run.first, depth_, span.size()), weights,
             {.wanted_c = reach});

    std::array<double, tile_rows> factors;
    for (Index i = 0; i < rows; ++i) {
      const KeyRange own = keys_of(i).within(span);
      double* const start = weights.row(i) + (own.first - span.first);
      std::fill(weights.row(i), start, 0);
      std::fill(start + own.size(), weights.row(i) + span.size(), 0);
      factors[i] = own.size() == 0 ? 1 : weigh(first + i, own, run, start);
    }
    multiply({weights.data, rows, span.size()},
             values.block(span.first - run.first, 0, span.size(), depth_),
             {terms_.data(), rows, depth_}, {.nonzero_a = reach});
    for (Index i = 0; i < rows; ++i)
      scale_and_add(sums_of(first + i), factors[i], &terms_[i * depth_]);
  }

  double weigh(Index i, KeyRange own, KeyRange run, double* dots) {
    if (problem_.mask != nullptr || problem_.bias != nullptr)
      problem_.key_biases_from(queries_.row(i), own.first, std::span(biases_).first(own.size()));
    // A visible value that is not finite sends the row to the next step.
    for (const auto& [key, column] : run_.nonfinite_values())
      if (const Index j = run.first + key - own.first;
          j >= 0 && j < own.size() && biases_[j] != -infinity)
        softmaxes_[i].key_norm = infinity;
    return softmaxes_[i].weigh({dots, dots + own.size()}, biases_.data(),
                               &run_.key_norms()[own.first - run.first], queries_.scale.head);
  }

  void set_row(Index i, std::vector<OpenRow>& open_rows) {
    const Index row = queries_.first_row + i;
    const Softmax softmax = softmaxes_[i].finish(queries_.query(i), queries_.scale.head);
    if (!std::isfinite(softmax.relative_error))
      return open_rows.push_back({i, std::vector<bool>(depth_, true)});
    const std::span<double> errors(terms_.data(), depth_);
    const double reciprocal = 1 / softmax.total;
    for (double& sum : sums_of(i)) sum *= reciprocal;
    std::ranges::transform(
        largest_values_, value_norms_, errors.begin(), [softmax](double largest, double norm) {
          return softmax.relative_error * std::min(largest, softmax.weight_norm * norm);
        });
    std::vector<Index> open;
    queries_.truth.y.set_run(row * depth_, sums_of(i), errors, open);
    if (open.empty() && queries_.truth.lse.try_set(row, softmax.lse)) return;
    open_rows.push_back({i, std::vector<bool>(depth_)});
    for (const Index column : open) open_rows.back().columns[column] = true;
  }

  std::span<double> sums_of(Index i) { return std::span(sums_).subspan(i * depth_, depth_); }

  const Queries& queries_;
  const AttentionProblem& problem_;
  Index depth_;
  Index capacity_;
  KeyRun run_;
  std::vector<RunningSoftmax> softmaxes_;
  std::vector<double> sums_;
  std::vector<double> largest_values_;  // by column
  std::vector<double> value_norms_;     // squared, until all runs are in
  std::vector<double> biases_;
  std::vector<double> weights_;
  std::vector<double> terms_;
};

// The other steps, for a few rows at a time, which share the cost of decoding.
class PreciseSteps {
 public:
  explicit PreciseSteps(const Queries& queries)
      : queries_(queries),
        problem_(queries.problem),
        run_(problem_, queries.row(0), std::min(PreciseSums::run, problem_.keys())) {}

  void solve(std::span<const OpenRow> open) {
    std::vector<Row> rows;
    rows.reserve(open.size());
    for (const auto& [i, columns] : open) {
      const KeyRange keys = queries_.keys[i];
      std::vector<double> biases(keys.size());
      problem_.key_biases_from(queries_.row(i), keys.first, biases);
      rows.push_back({i, keys, softmax_of(i, std::move(biases)), PreciseSums(columns),
                      std::vector<bool>(queries_.depth)});
    }
    weigh(rows);
    for (Row& row : rows) hide_infinite_keys(row);
    for_each_part(rows, &KeyRun::read_values,
                  [&](Row& row, auto values, Index first, KeyRange own) {
                    if (row.is_weighed()) add_values(row, values, first, own);
                  });
    for (Row& row : rows) set(row);
  }

 private:
  struct Row {
    Index i;
    KeyRange keys;
    PreciseSoftmax softmax;
    PreciseSums sums;
    std::vector<bool> nonfinite;  // whether each column has a visible v that is not finite
    Ball lse;
    std::unique_ptr<ExactRow> definition;

    bool is_weighed() const { return std::isfinite(lse.error); }
  };

  PreciseSoftmax softmax_of(Index i, std::vector<double> biases) const {
    return {queries_.query(i), queries_.scale, std::move(biases)};
  }

  ExactRow& exact(Row& row) const {
    if (!row.definition) row.definition = std::make_unique<ExactRow>(problem_, queries_.row(row.i));
    return *row.definition;
  }

  // Reads each run once. `visit` gets each row that reaches it, what was read, the first key in
  // common as the row counts, and all those keys as the run counts.
  template <class Visit>
  void for_each_part(std::span<Row> rows, MatrixView<const double> (KeyRun::*read)(KeyRange),
                     Visit visit) {
    KeyRange reach = {0, 0};
    for (const Row& row : rows) reach = reach.joined(row.keys);
    for_each_run(reach, PreciseSums::run, [&](KeyRange run) {
      const MatrixView<const double> decoded = (run_.*read)(run);
      for (Row& row : rows)
        if (const KeyRange own = row.keys.within(run); own.size() > 0)
          visit(row, decoded, own.first - row.keys.first,
                KeyRange{own.first - run.first, own.end - run.first});
    });
  }

  void weigh(std::span<Row> rows) {
    for_each_part(rows, &KeyRun::read_keys, [](Row& row, auto keys, Index first, KeyRange own) {
      row.softmax.score(first, keys.block(0, own.first, keys.rows, own.size()));
    });
    for (Row& row : rows) row.lse = row.softmax.weigh();
  }

  // An infinite key may have a score of -inf, and so be hidden after all.
  void hide_infinite_keys(Row& row) {
    if (!std::isnan(row.softmax.magnitude) || exact(row).is_poisoned()) return;
    const auto biases = std::span(exact(row).biases()).subspan(row.keys.first, row.keys.size());
    if (std::ranges::equal(biases, row.softmax.biases)) return;
    row.softmax = softmax_of(row.i, {biases.begin(), biases.end()});
    row.definition.reset();
    weigh({&row, 1});
  }

  void add_values(Row& row, MatrixView<const double> values, Index first, KeyRange own) const {
    const PreciseSoftmax& softmax = row.softmax;
    for (const auto& [key, column] : run_.nonfinite_values())
      if (key >= own.first && key < own.end && softmax.biases[first + key - own.first] != -infinity)
        row.nonfinite[column] = true;
    row.sums.add({values.block(own.first, 0, own.size(), values.columns), &softmax.biases[first],
                  &softmax.heads[first], &softmax.tails[first]});
  }

  void set(Row& row) const {
    auto& [y, lse] = queries_.truth;
    const Index flat = queries_.first_row + row.i;
    const Index depth = queries_.depth;
    if (!lse.try_set(flat, row.lse)) lse.set(flat, exact(row).lse(lse.format()));
    std::vector<bool> open = row.sums.wanted;
    if (row.is_weighed()) {
      std::vector<Ball> estimates(depth);
      row.sums.divide(row.softmax, estimates);
      for (Index d = 0; d < depth; ++d)
        open[d] = open[d] && !row.nonfinite[d] && !y.try_set(flat * depth + d, estimates[d]);
      if (std::ranges::any_of(open, std::identity()))
        settle_ties(problem_, flat, row.softmax, estimates, open, y);
    }
    for (Index d = 0; d < depth; ++d)
      if (open[d] || row.nonfinite[d]) y.set(flat * depth + d, exact(row).y(d, y.format()));
    row.definition.reset();
  }

  const Queries& queries_;
  const AttentionProblem& problem_;
  KeyRun run_;
};

void solve(Queries queries) {
  queries.read();
  const AttentionProblem& problem = queries.problem;
  const int size = size_of(problem.q.dtype());
  std::vector<OpenRow> open;
  if (size == 2) open = DoubleStep(queries).solve();
  for (Index i = 0; size > 2 && i < queries.rows; ++i)
    open.push_back({i, std::vector<bool>(queries.depth, true)});
  if (open.empty()) return;

  // A row holds three doubles for each key. Together they get an eighth of the bytes of the head's
  // keys and values, or 8 MiB.
  const Index keys = std::max<Index>(problem.keys(), 1);
  const Index bytes = std::max(keys * queries.depth * size / 4, Index{8} << 20);
  const Index together = std::clamp<Index>(bytes / (24 * keys), 1, 32);
  PreciseSteps steps(queries);
  for (Index first = 0; first < std::ssize(open); first += together)
    steps.solve(std::span(open).subspan(first, std::min(together, std::ssize(open) - first)));
}

}  // namespace

AttentionTruth attention(const AttentionProblem& problem) {
  validate(problem);
  if (!problem.is_plain()) return featured_attention(problem);
  AttentionBuilder truth(problem);
  if (truth.lse.size() == 0) return std::move(truth).finish();
  const Constant scale = precise_scale(problem);
  const Index heads = problem.batches() * problem.key_heads();
  const Index rows_per_head = truth.lse.size() / heads;
  // Each task decodes its head anew, so it takes many rows, if that leaves work for other threads.
  const Index tiles = std::clamp<Index>(truth.lse.size() / tile_rows / 4, 1, 6);
  const Index tasks = divide_up(rows_per_head, tiles * tile_rows);
  const Index task_rows = divide_up(rows_per_head, tasks);
  for_each_index(heads, [&](Index head) {
    for_each_block(rows_per_head, task_rows, [&](Index first, Index end) {
      solve({problem, scale, truth, head * rows_per_head + first, end - first});
    });
  });
  return std::move(truth).finish();
}

}  // namespace lastbit
