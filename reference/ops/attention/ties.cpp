// Split the keys into groups, each of one exact score. For any level L,
//
//   y = L + sum over the groups of weight * X / total,  where X = sum over the group of (v - L).
//
// L is the rounding boundary that the estimate could not rule out, and each X is summed exactly. If
// all are 0, y is L. Otherwise, for L = 0, what cancelled no longer adds to the estimate's error.
// This holds for any such split, so a tie that goes unnoticed only leaves the element open.
#include "reference/ops/attention/ties.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "reference/core/vectorised.hpp"
#include "reference/exact/rational.hpp"
#include "reference/exact/rounding.hpp"
#include "reference/ops/attention/key_run.hpp"

namespace lastbit {
namespace {

// Returns what the rounding took from the sum (Knuth), or a NaN if it overflows.
inline double add_exactly(double& sum, double term) {
  const double before = sum;
  sum += term;
  const double term_part = sum - before;
  return (before - (sum - term_part)) + (term - term_part);
}

// Each sum is exactly heads[i] + tails[i] while lost[i] is 0.
LASTBIT_VECTORISED void add_terms(std::span<const double> terms, double* __restrict heads,
                                  double* __restrict tails, double* __restrict lost) {
  for (std::size_t i = 0; i < terms.size(); ++i)
    lost[i] += std::abs(add_exactly(tails[i], add_exactly(heads[i], terms[i])));
}

// Moves the sums into `to_heads` and `to_tails`, rounded and with what that leaves, and clears
// them. Columns whose `wanted` is 0 give zeros. Returns whether any other does not.
LASTBIT_VECTORISED bool take_sums(std::span<const double> wanted, double* __restrict heads,
                                  double* __restrict tails, double* __restrict to_heads,
                                  double* __restrict to_tails) {
  std::int64_t nonzero = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    double head = heads[i];
    const double tail = add_exactly(head, tails[i]);
    const auto bits = -static_cast<std::uint64_t>(wanted[i] != 0);
    to_heads[i] = std::bit_cast<double>(std::bit_cast<std::uint64_t>(head) & bits);
    to_tails[i] = std::bit_cast<double>(std::bit_cast<std::uint64_t>(tail) & bits);
    nonzero += to_heads[i] != 0 ? 1 : 0;
    heads[i] = tails[i] = 0;
  }
  return nonzero != 0;
}

// Whether q * a equals q * b.
bool have_equal_dots(std::span<const double> q, std::span<const double> a,
                     std::span<const double> b) {
  // The product of two floats is exact in double.
  const auto is_float = [](double x) { return static_cast<float>(x) == x; };
  double head = 0;
  double tail = 0;
  for (std::size_t d = 0; d < q.size(); ++d) {
    if (q[d] == 0 || a[d] == b[d]) continue;
    if (!is_float(q[d]) || !is_float(a[d]) || !is_float(b[d]) ||
        add_exactly(tail, add_exactly(head, q[d] * a[d])) != 0 ||
        add_exactly(tail, add_exactly(head, -q[d] * b[d])) != 0)
      return Rational::dot(q, a) == Rational::dot(q, b);
  }
  return head == -tail;
}

// The visible keys of one row, in an order that brings those of equal score together.
class SortedKeys {
 public:
  SortedKeys(const AttentionProblem& problem, const QueryRow& row, const PreciseSoftmax& softmax)
      : problem_(problem),
        softmax_(softmax),
        first_(first_key_of(problem, row) + problem.reachable_keys(row).first),
        a_(problem.depth()),
        b_(problem.depth()) {
    for (Index key = 0; key < std::ssize(softmax.biases); ++key)
      if (softmax.biases[key] != -INFINITY) entries_.push_back({softmax.heads[key], key});
    std::ranges::sort(entries_, [&](const Entry& a, const Entry& b) {
      if (a.weight != b.weight) return a.weight > b.weight;
      const auto rest = [&](Index key) {
        return std::pair(softmax.tails[key], softmax.biases[key]);
      };
      return rest(a.key) != rest(b.key) ? rest(a.key) > rest(b.key) : compare(a.key, b.key) < 0;
    });
  }

  Index size() const { return std::ssize(entries_); }
  Index key(Index place) const { return entries_[place].key; }
  void read_values(Index place, std::span<double> out) const {
    problem_.v.read((first_ + key(place)) * problem_.depth(), out);
  }

  // Whether that key's score is known to equal the next one's.
  bool ties_with_next(Index place) {
    if (place + 1 == size() || entries_[place].weight != entries_[place + 1].weight) return false;
    const Index a = key(place);
    const Index b = key(place + 1);
    if (softmax_.biases[a] != softmax_.biases[b]) return false;
    if (softmax_.scale.head == 0 || compare(a, b) == 0) return true;
    problem_.k.read((first_ + a) * problem_.depth(), a_);
    problem_.k.read((first_ + b) * problem_.depth(), b_);
    return have_equal_dots(softmax_.query, a_, b_);
  }

 private:
  struct Entry {
    double weight;
    Index key;
  };

  int compare(Index a, Index b) const {
    const Index size = problem_.depth() * size_of(problem_.k.dtype());
    const std::byte* const keys = problem_.k.bytes().data() + first_ * size;
    return std::memcmp(keys + a * size, keys + b * size, size);
  }

  const AttentionProblem& problem_;
  const PreciseSoftmax& softmax_;
  Index first_;
  std::vector<Entry> entries_;
  std::vector<double> a_;
  std::vector<double> b_;
};

// The midpoint that a narrow ball lies across, as a value of the format and half a step. Otherwise
// 0, which is as sound a level.
Constant level_near(const Ball& ball, const Format& format) {
  const double centre = std::ldexp(ball.head, ball.exponent);
  if (!(std::abs(centre) < format.max) ||
      !(std::ldexp(ball.error, ball.exponent) < format.ulp(centre) * TrueTensor::max_radius / 2))
    return {0, 0};
  const double rounded = format.round(centre);
  const double excess = (centre - rounded) + std::ldexp(ball.tail, ball.exponent);
  const double half_step = (format.step(rounded, excess < 0 ? -1 : 1) - rounded) / 2;
  return std::abs(excess) > std::abs(half_step) / 2 ? Constant{rounded, half_step} : Constant{0, 0};
}

}  // namespace

void settle_ties(const AttentionProblem& problem, Index row, const PreciseSoftmax& softmax,
                 std::span<const Ball> y, std::vector<bool>& open, TruthBuilder& truth) {
  const Index depth = problem.depth();
  const std::vector<double> wanted(open.begin(), open.end());
  // The two parts of each -L.
  std::vector<double> less_heads(depth);
  std::vector<double> less_tails(depth);
  bool any_level = false;
  for (Index d = 0; d < depth; ++d) {
    const Constant level = open[d] ? level_near(y[d], truth.format()) : Constant{0, 0};
    less_heads[d] = -level.head;
    less_tails[d] = -level.tail;
    any_level = any_level || level.tail != 0;
  }

  // Sums start from a term of 0, so that they are called constant only if every X is 0.
  PreciseSums rest(open);
  std::ranges::fill(rest.least, 0);
  std::ranges::fill(rest.greatest, 0);
  // Each X that is not 0 waits here as two terms.
  constexpr Index most_terms = 16;
  std::vector<double> terms(most_terms * depth + DecodedHead::padding);
  std::array<double, most_terms> biases = {};
  std::array<double, most_terms> weight_heads = {};
  std::array<double, most_terms> weight_tails = {};
  Index waiting = 0;
  const auto add_waiting = [&] {
    rest.add({{terms.data(), std::exchange(waiting, 0), depth},
              biases.data(),
              weight_heads.data(),
              weight_tails.data()});
  };

  SortedKeys keys(problem, problem.row_at(row), softmax);
  std::vector<double> values(depth);
  std::vector<double> heads(depth);
  std::vector<double> tails(depth);
  std::vector<double> lost(depth);
  for (Index place = 0; place < keys.size(); ++place) {
    keys.read_values(place, values);
    add_terms(values, heads.data(), tails.data(), lost.data());
    if (any_level) {
      add_terms(less_heads, heads.data(), tails.data(), lost.data());
      add_terms(less_tails, heads.data(), tails.data(), lost.data());
    }
    if (keys.ties_with_next(place)) continue;
    double* const x = &terms[waiting * depth];
    if (!take_sums(wanted, heads.data(), tails.data(), x, x + depth)) continue;
    std::fill_n(&weight_heads[waiting], 2, softmax.heads[keys.key(place)]);
    std::fill_n(&weight_tails[waiting], 2, softmax.tails[keys.key(place)]);
    waiting += 2;
    if (waiting == most_terms) add_waiting();
  }
  add_waiting();

  std::vector<Ball> excess(depth);
  rest.divide(softmax, excess);
  for (Index d = 0; d < depth; ++d) {
    if (!open[d] || lost[d] != 0) continue;
    if (less_heads[d] == 0 && less_tails[d] == 0) {
      open[d] = !truth.try_set(row * depth + d, excess[d]);
    } else if (excess[d].head == 0 && excess[d].error == 0) {
      truth.set(row * depth + d,
                round_exact(Rational(-less_heads[d]) - less_tails[d], truth.format()));
      open[d] = false;
    }
  }
}

}  // namespace lastbit
