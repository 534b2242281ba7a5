#include "reference/ops/attention/whole_head.hpp"

#include <cmath>
#include <functional>

#include "reference/exact/interval.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/lanes.hpp"
#include "reference/ops/attention/estimate.hpp"

namespace lastbit {

Constant precise_scale(const AttentionProblem& problem) {
  if (problem.scale) return {*problem.scale, 0};
  return constant_from(sqrt(BigInterval(Rational(1) / static_cast<double>(problem.depth()), 128)));
}

DecodedRows::DecodedRows(const Tensor& tensor, Index first, Index rows, double scale)
    : count(rows),
      width(tensor.extent(-1)),
      values_(count * width),
      largest_(width),
      norms_(width) {
  tensor.read(first * width, values_);
  for (Index i = 0; i < count; ++i) {
    const std::span line(&values_[i * width], width);
    if (scale != 1) each(width, [=](Index c) { line[c] *= scale; });
    double norm = norm_bound(line);
    if (std::isinf(norm) && !std::ranges::all_of(line, is_finite)) {
      nonfinite.push_back(i);
      std::ranges::replace_if(line, std::not_fn(is_finite), 0);
      norm = norm_bound(line);
    }
    longest_ = std::max(longest_, norm);
    each(width, [line, largest = largest_.data(), squares = norms_.data()](Index c) {
      largest[c] = std::max(largest[c], std::abs(line[c]));
      squares[c] += line[c] * line[c];
    });
  }
  for (double& norm : norms_) norm = std::sqrt(norm) * 1.001 + 0x1p-490;
  finest_ = tensor.dtype() == DType::f64 ? 0 : profile_of(values_).finest;
}

MatrixView<const double> DecodedRows::columns(Index first, Index end) {
  const Index stride = ((count + EnclosedTerms::padding) / 8 | 1) * 8;
  if (transposed_.empty()) {
    transposed_.resize(width * stride);
    for (Index i = 0; i < count; ++i)
      for (Index c = 0; c < width; ++c) transposed_[c * stride + i] = values_[i * width + c];
  }
  return {transposed_.data() + first, width, end - first, stride};
}

// Every product and partial sum is a multiple of the product of the two finest bits. A sum that has
// room for all of those is exact, as that of 16-bit values nearly always is.
double DecodedRows::dot_error(std::span<const double> line, bool precise) const {
  const double size = norm_bound(line) * longest_;
  const auto terms = static_cast<double>(width + 2);
  const double room = precise ? 0x1p103 / terms : 0x1p52;
  if (finest_ > 0 && size < profile_of(line).finest * finest_ * room) return 0;
  return size * (precise ? precise_dot_error(width) : terms * roundoff) + 0x1p-1000;
}

WholeHead::WholeHead(const AttentionProblem& own, Index index)
    : problem(own),
      stored(own.stored_keys(index / own.key_heads())),
      rows(own.query_heads() / own.key_heads() * own.queries()),
      first_row(index * rows),
      first_key(index * own.keys() + stored.first),
      q(own.q, first_row, rows),
      k(own.k, first_key, stored.size(), own.scale_at(own.k_scale, index)),
      v(own.v, first_key, stored.size(), own.scale_at(own.v_scale, index)) {}

KeyRange WholeHead::reach(Index row) const {
  const KeyRange keys = problem.reachable_keys(problem.row_at(first_row + row));
  return {keys.first - stored.first, keys.end - stored.first};
}

KeyRange WholeHead::reach(Index first, Index end) const {
  KeyRange keys = {0, 0};
  for (Index row = first; row < end; ++row) keys = keys.joined(reach(row));
  return keys;
}

void WholeHead::set_biases(Index row, KeyRange keys, SoftmaxRow& softmax) const {
  const QueryRow place = problem.row_at(first_row + row);
  const Index count = keys.size();
  problem.key_biases_from(place, stored.first + keys.first, std::span(softmax.biases).first(count));
  if (problem.alibi_slopes != nullptr)
    problem.alibi_from(place, stored.first + keys.first, std::span(softmax.shifts).first(count));
  softmax.count = count + 1;
  softmax.biases[count] = problem.sinks != nullptr ? problem.sinks->at(place.head) : -INFINITY;
  softmax.shifts[count] = 0;
  for (EnclosedTerms* terms : {&softmax.p, &softmax.z})
    terms->heads[count] = terms->tails[count] = 0;
}

bool WholeHead::meets_nonfinite(Index row, KeyRange keys, const SoftmaxRow& softmax) const {
  const auto is_seen = [&](Index key) {
    return key >= keys.first && key < keys.end && softmax.biases[key - keys.first] != -INFINITY;
  };
  return std::ranges::binary_search(q.nonfinite, row) ||
         std::ranges::any_of(k.nonfinite, is_seen) || std::ranges::any_of(v.nonfinite, is_seen);
}

std::array<double, 2> sum_and_norm(std::span<const double> errors) {
  return {rounded_sum_of(errors) * 1.001, norm_bound(errors)};
}

}  // namespace lastbit
