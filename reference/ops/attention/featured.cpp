// Each row goes to the cheapest step that decides it: matrix products in double, double-doubles,
// and last the formula.
#include "reference/ops/attention/featured.hpp"

#include <mutex>
#include <numeric>

#include "reference/exact/parallel.hpp"
#include "reference/formula/truth.hpp"
#include "reference/ops/attention/definition.hpp"
#include "reference/ops/attention/formula.hpp"
#include "reference/ops/attention/whole_head.hpp"

namespace lastbit {
namespace {

// A head with more elements would take too much memory in doubles, so the formula takes all of it.
constexpr Index most_decoded = Index{1} << 23;

class FeaturedHead {
 public:
  FeaturedHead(const AttentionProblem& problem, Index index, AttentionBuilder& truth)
      : head_(problem, index), truth_(truth) {}

  // Returns the rows that are left open.
  std::vector<Index> solve() {
    std::vector<Index> open(truth_.y.format().dtype == DType::f64 ? head_.rows : 0);
    std::iota(open.begin(), open.end(), 0);
    if (open.empty()) {
      SoftmaxRow softmax = head_.softmax(false);
      for (Index first = 0; first < head_.rows; first += head_.tile_rows())
        add_tile(first, std::min(head_.rows, first + head_.tile_rows()), softmax, open);
    }
    if (open.empty()) return open;
    SoftmaxRow softmax = head_.softmax(true);
    std::erase_if(open, [&](Index row) { return solve_precisely(row, softmax); });
    for (Index& row : open) row += head_.first_row;
    return open;
  }

 private:
  bool weigh(Index row, KeyRange keys, SoftmaxRow& softmax) const {
    head_.set_biases(row, keys, softmax);
    return !head_.meets_nonfinite(row, keys, softmax) &&
           softmax.weigh(head_.k.dot_error(head_.q.row(row), softmax.precise), keys.size() + 2);
  }

  void add_tile(Index first, Index end, SoftmaxRow& softmax, std::vector<Index>& open) {
    const KeyRange keys = head_.reach(first, end);
    const Index count = keys.size();
    std::vector<double> room((end - first) * (count + width_));
    const MatrixView<double> weights = {room.data(), end - first, count};
    const MatrixView<double> y = {weights.row(weights.rows), weights.rows, width_};
    if (count > 0)
      multiply(head_.q.rows(first, end), head_.k.rows(keys.first, keys.end), weights,
               {.transpose_b = true});
    std::vector<std::optional<std::array<double, 2>>> errors(weights.rows);
    for (Index i = 0; i < weights.rows; ++i) {
      std::copy_n(weights.row(i), count, softmax.p.heads.begin());
      if (!weigh(first + i, keys, softmax) ||
          !truth_.lse.try_set(head_.first_row + first + i, softmax.lse))
        continue;
      std::copy_n(softmax.p.heads.begin(), count, weights.row(i));
      errors[i] = sum_and_norm(std::span(softmax.p.errors).first(count));
    }
    if (count > 0)
      multiply({weights.data, weights.rows, count}, head_.v.rows(keys.first, keys.end), y);
    std::vector<double> radii(width_);
    for (Index i = 0; i < weights.rows; ++i) {
      std::vector<Index> columns;
      if (const auto& own = errors[i]) {
        for (Index c = 0; c < width_; ++c) radii[c] = head_.v.moved_by((*own)[0], (*own)[1], c);
        const Index flat = (head_.first_row + first + i) * width_;
        truth_.y.set_run(flat, {y.row(i), y.row(i + 1)}, radii, columns);
        std::erase_if(columns, [&](Index c) {
          return truth_.y.try_set(flat + c, {.head = y.row(i)[c], .error = radii[c]});
        });
      }
      if (!errors[i] || !columns.empty()) open.push_back(first + i);
    }
  }

  bool solve_precisely(Index row, SoftmaxRow& softmax) {
    const KeyRange keys = head_.reach(row);
    precise_dots(head_.q.row(row), head_.k.columns(keys.first, keys.end), softmax.p);
    if (!weigh(row, keys, softmax) || !truth_.lse.try_set(head_.first_row + row, softmax.lse))
      return false;
    EnclosedTerms y(width_);
    for (Index j = 0; j < keys.size(); ++j)
      add_precisely(softmax.p, j, head_.v.row(keys.first + j), y, 0);
    for (Index c = 0; c < width_; ++c)
      if (!truth_.y.try_set((head_.first_row + row) * width_ + c,
                            {y.heads[c], y.tails[c], y.errors[c], -SoftmaxRow::precise_exponent}))
        return false;
    return true;
  }

  WholeHead head_;
  Index width_ = head_.v.width;
  AttentionBuilder& truth_;
};

}  // namespace

AttentionTruth featured_attention(const AttentionProblem& problem) {
  AttentionBuilder truth(problem);
  const bool fits = problem.keys() * (problem.depth() + problem.value_depth()) <= most_decoded;
  std::vector<Index> open(fits ? 0 : truth.lse.size());
  std::iota(open.begin(), open.end(), 0);
  std::mutex mutex;
  for_each_index(fits && truth.lse.size() > 0 ? problem.batches() * problem.key_heads() : 0,
                 [&](Index index) {
                   const std::vector<Index> own = FeaturedHead(problem, index, truth).solve();
                   const std::scoped_lock lock(mutex);
                   open.insert(open.end(), own.begin(), own.end());
                 });
  round_rows(attention_formula(problem), open, std::array{&truth.y, &truth.lse});
  return std::move(truth).finish();
}

}  // namespace lastbit
