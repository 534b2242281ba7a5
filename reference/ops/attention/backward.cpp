// Each element goes to the cheapest step that decides it: matrix products in double,
// double-doubles, and last the definition.
#include "reference/ops/attention/backward.hpp"

#include <numeric>

#include "reference/exact/parallel.hpp"
#include "reference/formula/balls.hpp"
#include "reference/formula/each.hpp"
#include "reference/ops/attention/backward_definition.hpp"

namespace lastbit {
namespace {

constexpr std::array<Gradient, 3> all_three = {of_q, of_k, of_v};

bool is_poisoned(const HeadGradients& gradients, const Tensor* lse) {
  const WholeHead& head = gradients.head;
  if (!head.q.nonfinite.empty() || !gradients.dy.nonfinite.empty()) return true;
  const bool may_meet = !head.k.nonfinite.empty() || !head.v.nonfinite.empty() ||
                        head.problem.bias != nullptr || head.problem.sinks != nullptr;
  SoftmaxRow softmax = head.softmax(false);
  for (Index row = 0; row < head.rows; ++row) {
    if (lse != nullptr && std::isnan(lse->at(head.first_row + row))) return true;
    if (!may_meet) continue;
    head.set_biases(row, head.reach(row), softmax);
    if (head.meets_nonfinite(row, head.reach(row), softmax) ||
        std::ranges::any_of(std::span(softmax.biases).first(softmax.count),
                            [](double bias) { return !(bias < INFINITY); }))
      return true;
  }
  return false;
}

void open_all(HeadGradients& gradients) {
  for (const Gradient which : all_three) {
    std::vector<Index> columns(gradients.width(which));
    std::iota(columns.begin(), columns.end(), 0);
    for (Index line = 0; line < gradients.lines(which); ++line)
      gradients.open.at(which)[line] = columns;
  }
}

// A ball that holds zero decides its element if it is far below the least subnormal.
bool try_set(TruthBuilder& truth, Index flat, Ball ball) {
  ball.known_sign = ball.head < 0 ? -1 : 1;
  return truth.try_set(flat, ball);
}

// Works out one row's p and z from the dot products in them. An empty row has zeros, and one with
// no bound has infinite errors.
void differentiate(const HeadGradients& gradients, Index row, KeyRange keys, SoftmaxRow& softmax,
                   Index roundings) {
  const WholeHead& head = gradients.head;
  head.set_biases(row, keys, softmax);
  if (softmax.weigh(head.k.dot_error(head.q.row(row), softmax.precise), roundings))
    return softmax.differentiate(head.v.dot_error(gradients.dy.row(row), softmax.precise),
                                 roundings);
  for (EnclosedTerms* terms : {&softmax.p, &softmax.z})
    for (Index j = 0; j < softmax.count; ++j) {
      terms->heads[j] = terms->tails[j] = 0;
      terms->errors[j] = softmax.biases[j] == -INFINITY ? 0 : INFINITY;
    }
}

class DoubleStep {
 public:
  explicit DoubleStep(HeadGradients& gradients) : gradients_(gradients) {}

  void solve() {
    for (Index first = 0; first < head_.rows; first += tile_rows_)
      add_tile(first, std::min(head_.rows, first + tile_rows_));
    std::vector<double> line;
    for (const Gradient which : {of_k, of_v}) {
      const ByKey& own = which == of_k ? dk_ : dv_;
      line.resize(gradients_.width(which));
      for (Index key = 0; key < keys_; ++key) {
        for (Index c = 0; c < std::ssize(line); ++c) line[c] = own.sums[c * own.stride + key];
        set_line(which, key, line, which == of_k ? head_.q : gradients_.dy,
                 {own.errors[key] * 1.001, std::sqrt(own.squares[key]) * 1.001 + 0x1p-490});
      }
    }
  }

 private:
  // A gradient with a column for each key, and the sums of its factors' errors and of their
  // squares.
  struct ByKey {
    Index stride;
    std::vector<double> sums;
    std::vector<double> errors;
    std::vector<double> squares;

    ByKey(Index width, Index keys)
        : stride(((keys / 8 + 1) | 1) * 8), sums(width * stride), errors(keys), squares(keys) {}

    void add_errors(KeyRange keys, const double* own) {
      each(keys.size(),
           [own, sum = errors.data() + keys.first, square = squares.data() + keys.first](Index j) {
             sum[j] += own[j];
             square[j] += own[j] * own[j];
           });
    }
    void add(KeyRange keys, MatrixView<const double> lines, MatrixView<const double> factors) {
      std::vector<double> transposed(lines.rows * lines.columns);
      for (Index i = 0; i < lines.rows; ++i)
        for (Index c = 0; c < lines.columns; ++c) transposed[c * lines.rows + i] = lines.row(i)[c];
      multiply({transposed.data(), lines.columns, lines.rows}, factors,
               {sums.data() + keys.first, lines.columns, keys.size(), stride},
               {.accumulate = true});
    }
  };

  void add_tile(Index first, Index end) {
    const KeyRange keys = head_.reach(first, end);
    const Index count = keys.size();
    const Index rows = end - first;
    if (count == 0) return;
    const MatrixView<double> p = {room_.data(), rows, count};
    const MatrixView<double> z = {p.row(rows), rows, count};
    const MatrixView<double> dq = {z.row(rows), rows, head_.k.width};
    const MatrixView<const double> k = head_.k.rows(keys.first, keys.end);
    multiply(head_.q.rows(first, end), k, p, {.transpose_b = true});
    multiply(gradients_.dy.rows(first, end), head_.v.rows(keys.first, keys.end), z,
             {.transpose_b = true});
    // A term of dk or dv passes through one tile's sum, and then through one addition for each
    // tile.
    const Index roundings = tile_rows_ + divide_up(head_.rows, tile_rows_) + 4;
    std::vector<std::array<double, 2>> errors(rows);
    for (Index i = 0; i < rows; ++i) {
      std::copy_n(p.row(i), count, softmax_.p.heads.begin());
      std::copy_n(z.row(i), count, softmax_.z.heads.begin());
      differentiate(gradients_, first + i, keys, softmax_, roundings);
      std::copy_n(softmax_.p.heads.begin(), count, p.row(i));
      std::copy_n(softmax_.z.heads.begin(), count, z.row(i));
      dv_.add_errors(keys, softmax_.p.errors.data());
      dk_.add_errors(keys, softmax_.z.errors.data());
      each(count, [own = softmax_.z.errors.data(), terms = z.row(i),
                   of_sum = static_cast<double>(count + 2) * roundoff](Index j) {
        own[j] += of_sum * std::abs(terms[j]);
      });
      errors[i] = sum_and_norm(std::span(softmax_.z.errors).first(count));
    }
    multiply({z.data, rows, count}, k, dq);
    dk_.add(keys, head_.q.rows(first, end), {z.data, rows, count});
    dv_.add(keys, gradients_.dy.rows(first, end), {p.data, rows, count});
    for (Index i = 0; i < rows; ++i)
      set_line(of_q, first + i, {dq.row(i), dq.row(i + 1)}, head_.k, errors[i]);
  }

  // The errors of the factors have room for the scale's two roundings.
  void set_line(Gradient which, Index line, std::span<double> sums, const DecodedRows& terms,
                std::array<double, 2> errors) {
    const double scale = which == of_v ? 1 : softmax_.scale.head;
    radii_.resize(sums.size());
    each(std::ssize(sums), [=, &terms, radii = radii_.data()](Index c) {
      const double moved = terms.moved_by(errors[0], errors[1], c);
      sums[c] *= scale;
      radii[c] = moved == 0 ? 0 : std::abs(scale) * (moved + 0x1p-1000) + 0x1p-1000;
    });
    TruthBuilder& truth = *gradients_.truths.at(which);
    const Index first = gradients_.first_of(which, line);
    std::vector<Index> open;
    truth.set_run(first, sums, radii_, open);
    std::erase_if(open, [&](Index c) {
      return try_set(truth, first + c, {.head = sums[c], .error = radii_[c]});
    });
    if (!open.empty()) gradients_.open.at(which)[line] = std::move(open);
  }

  HeadGradients& gradients_;
  const WholeHead& head_ = gradients_.head;
  Index keys_ = head_.k.count;
  Index tile_rows_ = head_.tile_rows();
  SoftmaxRow softmax_ = head_.softmax(false);
  ByKey dk_{head_.k.width, keys_};
  ByKey dv_{head_.v.width, keys_};
  std::vector<double> room_ =
      std::vector<double>(std::min(tile_rows_, head_.rows) * (2 * keys_ + head_.k.width));
  std::vector<double> radii_;
};

// The sums of the open lines of one gradient.
class OpenSums {
 public:
  OpenSums(HeadGradients& gradients, Gradient which)
      : gradients_(gradients),
        which_(which),
        firsts_(gradients.lines(which), -1),
        sums_(std::ssize(gradients.open.at(which)) * gradients.width(which)) {
    Index place = 0;
    for (const auto& [line, columns] : gradients.open.at(which))
      firsts_[line] = place++ * gradients.width(which);
  }

  void add(Index line, const EnclosedTerms& factors, Index i, std::span<const double> values) {
    if (firsts_[line] >= 0) add_precisely(factors, i, values, sums_, firsts_[line]);
  }

  // The product with the scale errs by under 2^-100, for which the factors' errors have room.
  void settle(Constant scale) {
    int power = 0;
    const double fraction = std::frexp(scale.head, &power);
    const double rest = std::ldexp(scale.tail, -power);
    gradients_.settle(which_, [&](Index line, Index column) {
      const Index at = firsts_[line] + column;
      const double head = sums_.heads[at] * fraction;
      const double tail = std::fma(sums_.heads[at], fraction, -head) +
                          (sums_.heads[at] * rest + sums_.tails[at] * fraction);
      return try_set(*gradients_.truths.at(which_), gradients_.first_of(which_, line) + column,
                     {head + tail, error_of_sum(head, tail), sums_.errors[at] * std::abs(fraction),
                      power - SoftmaxRow::precise_exponent});
    });
  }

 private:
  HeadGradients& gradients_;
  Gradient which_;
  std::vector<Index> firsts_;
  EnclosedTerms sums_;
};

void solve_precisely(HeadGradients& gradients) {
  WholeHead& head = gradients.head;
  SoftmaxRow softmax = head.softmax(true);
  OpenSums dq(gradients, of_q);
  OpenSums dk(gradients, of_k);
  OpenSums dv(gradients, of_v);
  for (Index row = 0; row < head.rows; ++row) {
    if (!gradients.needs(row)) continue;
    const KeyRange keys = head.reach(row);
    precise_dots(head.q.row(row), head.k.columns(keys.first, keys.end), softmax.p);
    precise_dots(gradients.dy.row(row), head.v.columns(keys.first, keys.end), softmax.z);
    differentiate(gradients, row, keys, softmax, std::max(head.rows, keys.size()) + 8);
    for (Index j = 0; j < keys.size(); ++j) {
      dq.add(row, softmax.z, j, head.k.row(keys.first + j));
      dk.add(keys.first + j, softmax.z, j, head.q.row(row));
      dv.add(keys.first + j, softmax.p, j, gradients.dy.row(row));
    }
  }
  dq.settle(softmax.scale);
  dk.settle(softmax.scale);
  dv.settle({1, 0});
}

void poison(HeadGradients& gradients) {
  const WholeHead& head = gradients.head;
  for (const Gradient which : all_three) {
    const Index first = gradients.first_of(which, which == of_q ? 0 : -head.stored.first);
    const Index lines = which == of_q ? head.rows : head.problem.keys();
    for (Index i = 0; i < lines * gradients.width(which); ++i)
      gradients.truths.at(which)->set(first + i, TrueValue{NAN});
  }
}

Gradients solve(const BackwardProblem& problem, bool estimates) {
  const AttentionProblem& forward = problem.forward;
  const DType type = forward.q.dtype();
  TruthBuilder dq(type, forward.q.shape());
  TruthBuilder dk(type, forward.k.shape());
  TruthBuilder dv(type, forward.v.shape());
  for_each_index(dq.size() == 0 ? 0 : forward.batches() * forward.key_heads(), [&](Index index) {
    WholeHead head(forward, index);
    DecodedRows dy(problem.dy, head.first_row, head.rows);
    HeadGradients gradients = {std::move(head), std::move(dy), {&dq, &dk, &dv}};
    if (is_poisoned(gradients, problem.lse)) return poison(gradients);
    if (estimates && type != DType::f64)
      DoubleStep(gradients).solve();
    else
      open_all(gradients);
    if (estimates && !std::ranges::all_of(gradients.open, &HeadGradients::Open::empty))
      solve_precisely(gradients);
    settle_by_definition(gradients);
  });
  return {std::move(dq).finish(), std::move(dk).finish(), std::move(dv).finish()};
}

}  // namespace

Gradients attention_backward(const BackwardProblem& problem) { return solve(problem, true); }

Gradients attention_backward_by_definition(const BackwardProblem& problem) {
  return solve(problem, false);
}

}  // namespace lastbit
