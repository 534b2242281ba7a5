#pragma once

#include <algorithm>
#include <limits>

#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// AttentionProblem::key_biases for one row after another, rounded to T. Without a mask or a bias it
// rewrites only the keys in which two rows differ.
template <class T>
class RowBiases {
 public:
  explicit RowBiases(const AttentionProblem& problem) : RowBiases(problem, {0, problem.keys()}) {}
  // For those keys alone.
  RowBiases(const AttentionProblem& problem, KeyRange keys)
      : problem_(problem), keys_(keys), biases_(keys.size(), hidden) {}

  // The result lasts until the next call.
  std::span<const T> of(Index flat_row) {
    const QueryRow row = problem_.row_at(flat_row);
    if (problem_.mask == nullptr && problem_.bias == nullptr) {
      const KeyRange next = problem_.reachable_keys(row).within(keys_);
      fill_difference(visible_, next, hidden);
      fill_difference(next, visible_, 0);
      visible_ = next;
    } else if constexpr (std::is_same_v<T, double>) {
      problem_.key_biases_from(row, keys_.first, biases_);
    } else {
      wide_.resize(biases_.size());
      problem_.key_biases_from(row, keys_.first, wide_);
      std::ranges::copy(wide_, biases_.begin());
    }
    return biases_;
  }

 private:
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

  void fill_difference(KeyRange keys, KeyRange except, T value) {
    const auto at = [&](Index key) {
      return biases_.begin() + (std::clamp(key, keys.first, keys.end) - keys_.first);
    };
    std::fill(at(keys.first), at(except.first), value);
    std::fill(at(except.end), at(keys.end), value);
  }

  const AttentionProblem& problem_;
  KeyRange keys_;
  std::vector<T> biases_;
  std::vector<double> wide_;
  KeyRange visible_ = {keys_.first, keys_.first};
};

}  // namespace lastbit
