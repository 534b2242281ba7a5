#pragma once

#include <mutex>

#include "conformance/operation/allowance.hpp"
#include "conformance/ops/attention/key_head.hpp"

namespace lastbit {

// The rules for rows that see no key, may overflow, or meet a NaN or an infinity. Threads may work
// on distinct rows.
class UnusualRows {
 public:
  // All must outlive it.
  UnusualRows(const AttentionProblem& problem, const Contract::Attention& conventions,
              const AttentionModel& model, Allowance& y, Allowance& lse)
      : problem_(problem), conventions_(conventions), model_(model), y_(y), lse_(lse) {}

  struct Weighed {
    RowErrors errors;
    std::vector<double> biases;  // -inf for each key that has no part in the bound
  };
  // Sets the row's rules and weighs `scores`, which start at `first_key`. If the row needs no
  // bound, it clears them and returns nothing.
  std::optional<Weighed> weigh(const KeyHead& head, Index row, bool finite_query, Index first_key,
                               const DenseRow& scores);
  void excuse_row(Index row, Rule how);

 private:
  void fill_empty_row(const KeyHead& head, Index row);
  void allow_mean(const KeyHead& head, Index row);
  void excuse_leaks(const KeyHead& head, Index row, std::span<const ScoredKey> keys);

  const AttentionProblem& problem_;
  const Index depth_ = problem_.depth();
  const Contract::Attention& conventions_;
  const AttentionModel& model_;
  Allowance& y_;
  Allowance& lse_;
  std::mutex alternatives_mutex_;
};

}  // namespace lastbit
