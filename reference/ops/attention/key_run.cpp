#include "reference/ops/attention/key_run.hpp"

#include <cmath>

#include "reference/exact/parallel.hpp"

namespace lastbit {

Index first_key_of(const AttentionProblem& problem, const QueryRow& row) {
  return (row.batch * problem.key_heads() + problem.key_head(row.head)) * problem.keys();
}

KeyRun::KeyRun(const AttentionProblem& problem, const QueryRow& row, Index capacity)
    : problem_(problem),
      first_key_(first_key_of(problem, row)),
      // An odd number of cache lines between rows spreads a column over the cache's sets.
      key_stride_((divide_up(capacity + DecodedHead::padding, 8) | 1) * 8),
      keys_(problem.depth() * key_stride_),
      key_norms_(key_stride_),
      values_(capacity * problem.depth() + DecodedHead::padding) {}

MatrixView<const double> KeyRun::read_keys(KeyRange keys) {
  // Eight keys fill a cache line of each row.
  constexpr Index together = 8;
  static_assert(together <= DecodedHead::padding);
  const Index depth = problem_.depth();
  const Index count = keys.end - keys.first;
  std::vector<double> recent(together * depth);
  for (Index first = 0; first < count; first += together) {
    const Index some = std::min(together, count - first);
    problem_.k.read((first_key_ + keys.first + first) * depth,
                    std::span(recent).first(some * depth));
    for (Index i = 0; i < some; ++i)
      key_norms_[first + i] = norm_bound(std::span(recent).subspan(i * depth, depth));
    for (Index d = 0; d < depth; ++d)
#pragma GCC unroll 8
      for (Index i = 0; i < together; ++i)
        keys_[d * key_stride_ + first + i] = recent[i * depth + d];
  }
  return {keys_.data(), depth, count, key_stride_};
}

MatrixView<const double> KeyRun::read_values(KeyRange keys) {
  const Index depth = problem_.depth();
  const std::span<double> values(values_.data(), (keys.end - keys.first) * depth);
  problem_.v.read((first_key_ + keys.first) * depth, values);
  nonfinite_values_.clear();
  if (std::isinf(norm_bound(values)))
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (std::isfinite(values[i])) continue;
      values[i] = 0;
      nonfinite_values_.push_back({i / depth, i % depth});
    }
  return {values.data(), keys.end - keys.first, depth};
}

}  // namespace lastbit
