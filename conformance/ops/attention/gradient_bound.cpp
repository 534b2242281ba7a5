// The bounds and the expected errors of attention's gradients: sums of their terms' errors.
#include <numeric>

#include "conformance/operation/running_sums.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/gradient_errors.hpp"
#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

using Tile = GradientErrors::Tile;

MatrixView<const double> to_read(MatrixView<double> view) {
  return {view.data, view.rows, view.columns};
}

// Sums over a head's rows for each of its keys, as columns.
class KeySums {
 public:
  KeySums(const Row& sizes, Index width, Index keys)
      : sizes_(sizes), width_(width), keys_(keys), sums_(width * keys) {}

  void add(const Tile& tile, MatrixView<double> errors) {
    transposed_.resize(width_ * tile.rows);
    for (Index i = 0; i < tile.rows; ++i)
      for (Index column = 0; column < width_; ++column)
        transposed_[column * tile.rows + i] = sizes_[(tile.first + i) * width_ + column];
    multiply({transposed_.data(), width_, tile.rows}, to_read(errors),
             MatrixView<double>{sums_.data(), width_, keys_}.block(0, tile.keys.first, width_,
                                                                   tile.keys.size()),
             {.accumulate = true});
  }

  // A key that no row sees gets exactly zero.
  void store(double factor, double least, double* bound) const {
    for (Index key = 0; key < keys_; ++key)
      for (Index column = 0; column < width_; ++column)
        if (const double sum = factor * sums_[column * keys_ + key]; sum != 0)
          bound[key * width_ + column] = sum + least;
  }

 private:
  const Row& sizes_;
  Index width_;
  Index keys_;
  Row sums_;
  Row transposed_;
};

void bound_dq(const GradientErrors& errors, Tile& tile, double scale, double* bound) {
  const Index depth = errors.head.q.width;
  Row shared(tile.rows * depth);
  multiply(to_read(tile.view(tile.slopes)), errors.head.k.rows(tile.keys.first, tile.keys.end),
           {shared.data(), tile.rows, depth});
  multiply(to_read(tile.view(tile.of_dq)),
           {&errors.k_sizes[tile.keys.first * depth], tile.keys.size(), depth},
           {bound, tile.rows, depth});
  const double least = errors.least_error(tile.keys.size(), 1);
  for (Index i = 0; i < tile.rows * depth; ++i) {
    const double sum = scale * (bound[i] + tile.of_d[i / depth] * std::abs(shared[i]));
    bound[i] = sum != 0 ? sum + least : 0;
  }
}

// Whether a NaN or an infinity that no row sees may spoil the head's gradients.
bool may_leak(const GradientErrors& errors, Index index, MaskedNan masked_nan) {
  const WholeHead& head = errors.head;
  if (masked_nan != MaskedNan::none)
    return masked_nan == MaskedNan::range &&
           !(head.k.nonfinite.empty() && head.v.nonfinite.empty());
  const Index keys = head.problem.keys();
  return !DecodedRows(head.problem.k, index * keys, keys).nonfinite.empty() ||
         !DecodedRows(head.problem.v, index * keys, keys).nonfinite.empty();
}

// Returns its doubt, if it has one.
std::string bound_head(const BackwardProblem& problem, const Truth& truth, const Contract& contract,
                       Index index, Allowances& allowances) {
  GradientErrors errors(problem, contract, index);
  const WholeHead& head = errors.head;
  const double scale = std::abs(scale_of(problem.forward));
  const Index depth = head.q.width;
  if (std::isnan(truth.at("dq").rounded.at(head.first_row * depth))) errors.rule = Rule::excused;
  KeySums dk(errors.q_sizes, depth, head.k.count);
  KeySums dv(errors.dy_sizes, errors.dy.width, head.k.count);
  for (Index first = 0; first < head.rows && errors.rule != Rule::excused;
       first += head.tile_rows()) {
    Tile& tile = errors.weigh(first, std::min(first + head.tile_rows(), head.rows));
    const Index keys = tile.keys.size();
    if (keys == 0) continue;
    bound_dq(errors, tile, scale, &allowances.at("dq").bound[(head.first_row + first) * depth]);
    for (Index i = 0; i < tile.rows; ++i)
      for (Index j = i * keys; j < (i + 1) * keys; ++j)
        tile.of_dk[j] += tile.slopes[j] * tile.of_d[i];
    dk.add(tile, tile.view(tile.of_dk));
    dv.add(tile, tile.view(tile.of_dv));
  }
  const double least = errors.least_error(head.rows, errors.group());
  dk.store(scale, least, allowances.at("dk").bound.data() + head.first_key * depth);
  dv.store(1, least, allowances.at("dv").bound.data() + head.first_key * errors.dy.width);

  const Rule rule = std::max(errors.rule, may_leak(errors, index, contract.attention.masked_nan)
                                              ? Rule::nan_excused
                                              : Rule::bounded);
  const Index heads = problem.forward.batches() * problem.forward.key_heads();
  // A bound is at least u_a of its terms' sizes, so below this their sum cannot overflow.
  const double most = errors.model.safe_limit() * errors.model.leaning_value_error(0).per_mass;
  for (auto& [name, own] : allowances)
    for (Index size = std::ssize(own.rules) / heads, flat = index * size; flat < (index + 1) * size;
         ++flat) {
      own.rules[flat] = own.bound[flat] < most ? rule : Rule::excused;
      if (own.rules[flat] == Rule::excused) own.bound[flat] = 0;
    }
  return errors.doubt;
}

// The terms of one element, each with its greatest error.
class Terms {
 public:
  // An error may go with the sign of z, and equal values of z round alike.
  void add(double z, double error, double shared, double operand) {
    own_.push_back((z < 0 ? -error : error) * operand);
    by_value_.emplace_back(z, own_.back());
    shared_.push_back(shared * operand);
    signed_.push_back((z < 0 ? -shared : shared) * operand);
  }

  double of_own() {
    std::ranges::stable_sort(by_value_, {}, &std::pair<double, double>::first);
    Row sorted;
    sorted.reserve(by_value_.size());
    for (const auto& [z, error] : by_value_) sorted.push_back(error);
    return std::max(reach_of(own_), span_of(sorted));
  }
  // One error of d meets all keys of a row, and each row of a key has its own.
  double of_one_d() const { return std::abs(std::reduce(shared_.begin(), shared_.end())); }
  double of_each_d() const { return std::max(reach_of(shared_), reach_of(signed_)); }

 private:
  Row own_;
  Row shared_;
  Row signed_;
  std::vector<std::pair<double, double>> by_value_;
};

struct Walk {
  BackwardProblem problem;
  const Contract& contract;
  std::string output;

  Index width() const {
    return (output == "dv" ? problem.forward.v : problem.forward.k).extent(-1);
  }

  double of_dq(GradientErrors& errors, Index flat) const {
    const Index row = flat / width() - errors.head.first_row;
    const Tile& tile = errors.weigh(row, row + 1);
    Terms terms;
    for (Index j = 0; j < tile.keys.size(); ++j)
      terms.add(tile.z[j], tile.of_dq[j], tile.slopes[j] * tile.expected_of_d[0],
                errors.head.k.row(tile.keys.first + j)[flat % width()]);
    return std::abs(scale_of(problem.forward)) * (terms.of_own() + terms.of_one_d()) +
           errors.least_error(tile.keys.size(), 1);
  }

  Row of_keys(GradientErrors& errors, std::span<const Index> flats) const {
    const WholeHead& head = errors.head;
    const auto key_of = [&](Index flat) { return flat / width() - head.first_key; };
    std::vector<Terms> terms(flats.size());
    for (Index first = 0; first < head.rows; first += head.tile_rows()) {
      const Index end = std::min(first + head.tile_rows(), head.rows);
      const KeyRange reached = head.reach(first, end);
      if (key_of(flats.back()) < reached.first || key_of(flats.front()) >= reached.end) continue;
      const Tile& tile = errors.weigh(first, end);
      for (std::size_t n = 0; n < flats.size(); ++n)
        for (Index key = key_of(flats[n]), i = 0;
             key >= reached.first && key < reached.end && i < tile.rows; ++i)
          if (const Index at = i * reached.size() + key - reached.first; output == "dv")
            terms[n].add(tile.slopes[at], tile.of_dv[at], 0,
                         errors.dy.row(first + i)[flats[n] % width()]);
          else
            terms[n].add(tile.z[at], tile.of_dk[at], tile.slopes[at] * tile.expected_of_d[i],
                         head.q.row(first + i)[flats[n] % width()]);
    }
    Row found;
    for (Terms& own : terms)
      found.push_back((output == "dv" ? 1 : std::abs(scale_of(problem.forward))) *
                          (own.of_own() + own.of_each_d()) +
                      errors.least_error(head.rows, errors.group()));
    return found;
  }

  Row operator()(std::span<const Index> flats) const {
    const AttentionProblem& forward = problem.forward;
    const Index per_head =
        width() * (output == "dq" ? forward.query_heads() / forward.key_heads() * forward.queries()
                                  : forward.keys());
    Row found;
    while (!flats.empty()) {
      const Index index = flats[0] / per_head;
      const auto own =
          flats.first(std::ranges::lower_bound(flats, (index + 1) * per_head) - flats.begin());
      GradientErrors errors(problem, contract, index);
      if (output == "dq")
        for (const Index flat : own) found.push_back(of_dq(errors, flat));
      else
        std::ranges::copy(of_keys(errors, own), std::back_inserter(found));
      flats = flats.subspan(own.size());
    }
    return found;
  }
};

}  // namespace

Allowances allow_gradients(const Case& problem, const Truth& truth, const Contract& contract) {
  const BackwardProblem inputs = backward_problem(problem, contract.attention.window_from_end);
  Allowances allowances;
  for (const auto& [name, own] : truth)
    allowances[name] = {.bound = zeroed_vector<double>(own.rounded.size()),
                        .rules = std::vector<Rule>(own.rounded.size()),
                        .vacuity = Vacuity::tenth_of_rms};
  if (contract.exact || inputs.dy.size() == 0) return allowances;
  std::vector<std::string> doubts(inputs.forward.batches() * inputs.forward.key_heads());
  for_each_index(std::ssize(doubts), [&](Index index) {
    doubts[index] = bound_head(inputs, truth, contract, index, allowances);
  });
  allowances.at("dq").doubt = std::ranges::max(doubts);
  return allowances;
}

// The norm of n terms is at least their sum of magnitudes over sqrt(n).
RowGuess guess_for_gradient(DType dtype, Index terms) {
  const double share = 1 / std::sqrt(static_cast<double>(std::max<Index>(terms, 1)));
  return {share / (4 * format_of(dtype).unit_roundoff()), share / 2};
}

ExpectedErrors expect_gradients(const Case& problem, const Contract& contract) {
  const BackwardProblem inputs = backward_problem(problem, contract.attention.window_from_end);
  const AttentionProblem& forward = inputs.forward;
  const Index rows =
      forward.query_heads() / std::max<Index>(forward.key_heads(), 1) * forward.queries();
  ExpectedErrors errors;
  for (const std::string name : {"dq", "dk", "dv"})
    errors[name] = {
        [guess = guess_for_gradient(forward.q.dtype(), name == "dq" ? forward.keys() : rows)](
            Index) { return guess; },
        Walk{inputs, contract, name}};
  return errors;
}

}  // namespace lastbit
