// Attention's bound, a block of rows at a time: the scores, their weights, and sums over the
// values.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "conformance/formula/attention_conventions.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/row_block.hpp"
#include "conformance/ops/attention/spread.hpp"
#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/ops/attention/row_biases.hpp"

namespace lastbit {
namespace {

class Bounds {
 public:
  Bounds(const Case& problem, const Truth& truth, const Contract& contract, Allowance& y,
         Allowance& lse)
      : problem_(attention_problem(problem, contract.attention.window_from_end)),
        model_(contract, problem_.q.dtype(), problem_.depth()),
        truth_(truth.at("y")),
        y_(y),
        lse_(lse),
        unusual_(contract.attention, model_, depth_, y, lse) {
    const Index rows = problem_.q.size() / depth_;
    y.bound = zeroed_vector<double>(rows * depth_);
    y.rules.resize(rows * depth_);
    lse.bound.resize(rows);
    lse.rules.resize(rows);
    y.vacuity = Vacuity::tenth_of_rms;
    lse.vacuity = Vacuity::tenth_of_log_size;
    y.tests_bias = problem_.q.format().fraction_bits < model_.compute().fraction_bits;
    y.lean.assign(y.tests_bias ? rows * depth_ : 0, infinity);
    y.unit_length = depth_;
    y.unit_keys.resize(rows);
  }

  void fill() {
    const Index heads = problem_.batches() * problem_.key_heads();
    const Index rows_per_head = std::ssize(lse_.bound) / heads;
    for_each_index(heads, [&](Index index) {
      const KeyHead head(problem_, index, model_);
      const bool may_narrow = head.may_narrow() && head.non_finite_v.empty();
      for_each_block_of<float>(index * rows_per_head, rows_per_head, [&](Index first, Index rows) {
        if (may_narrow && fill_block<float>(head, first, rows)) return;
        for_each_block_of<double>(first, rows, [&](Index own_first, Index own_rows) {
          fill_block<double>(head, own_first, own_rows);
        });
      });
    });
  }

 private:
  // A long head's blocks are large, so they take turns, and threads share the work of each.
  template <class T>
  void for_each_block_of(Index first_row, Index rows,
                         const std::function<void(Index, Index)>& visit) const {
    const Index size = RowBlock<T>::rows_for(problem_);
    for_each_block(rows, is_long_ ? rows : size, [&](Index first, Index end) {
      for (; first < end; first += size) visit(first_row + first, std::min(size, end - first));
    });
  }

  // In float it does nothing, and returns false, unless every row is ordinary.
  template <class T>
  bool fill_block(const KeyHead& head, Index first_row, Index rows) {
    Row q(rows * depth_);
    problem_.q.read(first_row * depth_, q);
    RowBlock<T> block(problem_, head, first_row, rows);
    if (!block.sum_scores(q)) return false;
    std::atomic<bool> ordinary = true;
    for_each_block(rows, is_long_ ? 8 : rows, [&](Index first, Index end) {
      RowBiases<T> biases(problem_, block.keys());
      for (Index i = first; i < end && ordinary; ++i) {
        const DenseRowOf<T> scores = block.row(i, biases.of(first_row + i), scale_);
        if constexpr (std::is_same_v<T, double>)
          weigh_row(head, block, i, first_row + i, scores,
                    std::span(q).subspan(i * depth_, depth_));
        // Operands that fit in float cannot overflow.
        else if (const std::optional<RowErrors> errors = model_.weigh_if_ordinary(scores))
          block.set_weighed(i, *errors, scores.biases);
        else
          ordinary = false;
      }
    });
    return ordinary && bound_rows(head, block, first_row, rows);
  }

  void weigh_row(const KeyHead& head, RowBlock<double>& block, Index i, Index row,
                 const DenseRow& scores, std::span<const double> query) {
    const bool finite_query = all_finite(query);
    const bool finite = finite_query && head.non_finite_k.empty() && head.non_finite_v.empty();
    if (const auto errors = finite ? model_.weigh_if_safe(scores) : std::nullopt)
      block.set_weighed(i, *errors, scores.biases);
    else
      weigh_unusual_row(head, block, i, row, scores, finite_query);
    if (head.k_overflows || any_overflows(query, model_)) unusual_.excuse_row(row, Rule::excused);
  }

  // It clears each key that has no part in the bound.
  void weigh_unusual_row(const KeyHead& head, RowBlock<double>& block, Index i, Index row,
                         const DenseRow& scores, bool finite_query) {
    const Index first = block.keys().first;
    const Index size = std::ssize(scores.biases);
    VisibleKeys visible(model_);
    for (Index j = 0; j < size; ++j)
      visible.add(first + j, scale_ * scores.dots[j], scores.biases[j],
                  std::abs(scale_) * scores.magnitudes[j],
                  finite_query && !std::ranges::binary_search(head.non_finite_k, first + j),
                  model_.product_may_overflow(scores.magnitudes[j], scale_));
    std::fill_n(scores.dots, size, 0);
    std::fill_n(scores.magnitudes, size, 0);
    const auto errors = unusual_.weigh(row, contents_of(head, row, finite_query), visible);
    if (!errors) return;
    Row biases(size, -infinity);
    for (const ScoredKey& key : visible.keys) {
      scores.dots[key.position - first] = key.influence;
      scores.magnitudes[key.position - first] = key.weight;
      biases[key.position - first] = key.bias;
    }
    block.set_weighed(i, *errors, biases);
  }

  RowContents contents_of(const KeyHead& head, Index row, bool finite_query) const {
    const QueryRow place = problem_.row_at(row);
    const KeyRange stored = problem_.stored_keys(place.batch);
    const auto masked_keys = [this, place] {
      AttentionProblem unbiased = problem_;
      unbiased.bias = nullptr;
      Row masks(problem_.keys());
      unbiased.key_biases(place, masks);
      std::vector<Index> keys;
      for (Index key = 0; key < problem_.keys(); ++key)
        if (masks[key] != 0) keys.push_back(key);
      return keys;
    };
    return {problem_.keys(),
            finite_query,
            head.non_finite_k,
            head.non_finite_v,
            [=](Index key) { return key >= stored.first && key < stored.end; },
            masked_keys,
            std::bind_front(&KeyHead::read_values, &head)};
  }

  template <class T>
  bool bound_rows(const KeyHead& head, const RowBlock<T>& block, Index first_row, Index rows) {
    Row y(rows * depth_ + spread_overhang);
    truth_.read(first_row * depth_, std::span(y).first(rows * depth_));
    const std::optional<ValueSums> sums = block.sum_values(y);
    for (Index i = 0, first = 0; sums && i < rows; ++i, first += depth_)
      if (block.errors(i))
        bound_row(first_row + i, *block.errors(i),
                  {&y[first], &sums->spread[first], &sums->mass[first], &sums->total[first],
                   head.v_least.data(), head.v_most.data()});
    return sums.has_value();
  }

  void bound_row(Index row, const RowErrors& errors, const ColumnSums& sums) {
    const Index first = row * depth_;
    const std::span<double> bounds(&y_.bound[first], depth_);
    lse_.bound[row] = errors.lse_bound;
    model_.bound_columns(errors, sums, bounds);
    y_.unit_keys[row] = errors.bias_key();
    if (y_.tests_bias && errors.shows_bias())
      model_.lean_columns(errors, sums, {&y_.lean[first], bounds.size()});
    if (all_finite({sums.y, bounds.size()}) &&
        all_below({sums.total, bounds.size()}, model_.safe_limit()))
      return;
    for (Index column = 0; column < depth_; ++column)
      if (!std::isfinite(sums.y[column])) {
        bounds[column] = 0;
        if (y_.tests_bias) y_.lean[first + column] = infinity;
      } else if (sums.total[column] > model_.safe_limit()) {
        y_.rules[first + column] = Rule::excused;
      }
  }

  const AttentionProblem problem_;
  const Index depth_ = problem_.depth();
  const double scale_ = scale_of(problem_);
  const bool is_long_ = KeyHead::is_long(problem_);
  const AttentionModel model_;
  const TrueTensor& truth_;
  Allowance& y_;
  Allowance& lse_;
  UnusualRows unusual_;
};

}  // namespace

Allowances allow_attention(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances = {{"y", {}}, {"lse", {}}};
  if (!contract.exact && problem.input("q").size() > 0)
    Bounds(problem, truth, contract, allowances["y"], allowances["lse"]).fill();
  return allowances;
}

}  // namespace lastbit
