#pragma once

#include "reference/ops/attention/attention.hpp"
#include "reference/ops/attention/estimate.hpp"

namespace lastbit {

// Where the keys and values of that row's head begin, counted in keys.
Index first_key_of(const AttentionProblem& problem, const QueryRow& row);

// A head is decoded a run of keys at a time, so that its length costs no memory and its sums have
// few terms each. Within a run, keys count from its first.
class KeyRun {
 public:
  struct Place {
    Index key;
    Index column;
  };

  // For the head of that row, and runs of up to `capacity` keys.
  KeyRun(const AttentionProblem& problem, const QueryRow& row, Index capacity);

  // The results last until the next call of the same function.
  MatrixView<const double> read_keys(KeyRange keys);
  MatrixView<const double> read_values(KeyRange keys);

  std::span<const double> key_norms() const { return key_norms_; }
  // Each of these reads as 0.
  const std::vector<Place>& nonfinite_values() const { return nonfinite_values_; }

 private:
  const AttentionProblem& problem_;
  Index first_key_;
  Index key_stride_;
  std::vector<double> keys_;  // transposed
  std::vector<double> key_norms_;
  std::vector<double> values_;
  std::vector<Place> nonfinite_values_;
};

// Calls `visit` with each part of `keys` that lies between two multiples of `length`.
template <class Visit>
void for_each_run(KeyRange keys, Index length, Visit visit) {
  for (Index first = keys.first; first < keys.end;) {
    const Index end = std::min(keys.end, (first / length + 1) * length);
    visit(KeyRange{first, end});
    first = end;
  }
}

}  // namespace lastbit
