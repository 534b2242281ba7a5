#pragma once

#include <functional>
#include <mutex>

#include "conformance/formula/attention_model.hpp"
#include "conformance/operation/allowance.hpp"

// What a contract accepts of rows of attention that see no key, may overflow, or meet a NaN or an
// infinity.

namespace lastbit {

// Sorts out the keys that a row's mask leaves, which come in ascending order.
struct VisibleKeys {
  double safe_limit;
  std::vector<ScoredKey> keys;  // those that can be weighed
  bool poisoned = false;        // a score is NaN or +inf
  bool may_overflow = false;
  bool some_vanish = false;  // a score may overflow downward

  explicit VisibleKeys(const AttentionModel& model) : safe_limit(model.safe_limit()) {}

  void add(Index position, double product, double bias, double magnitude, bool finite_operands,
           bool product_may_overflow);
};

// What one row's operands hold, whether it sees them or not.
struct RowContents {
  Index keys;
  bool finite_query;
  std::span<const Index> non_finite_k;
  std::span<const std::pair<Index, Index>> non_finite_v;  // key and column, as a kernel may see it
  std::function<bool(Index key)> is_stored;
  // Those that anything but their score hides.
  std::function<std::vector<Index>()> masked_keys;
  // With zero for each NaN or infinity.
  std::function<void(Index key, std::span<double>)> read_values;
};

// Sets those rows' rules and alternatives. Threads may work on distinct rows.
class UnusualRows {
 public:
  // All must outlive it. A row of y has `width` columns.
  UnusualRows(const Contract::Attention& conventions, const AttentionModel& model, Index width,
              Allowance& y, Allowance& lse)
      : conventions_(conventions), model_(model), width_(width), y_(y), lse_(lse) {}

  // Sets the row's rules and weighs its keys. It returns nothing if the row needs no bound.
  std::optional<RowErrors> weigh(Index row, const RowContents& contents, VisibleKeys& visible);
  void excuse_row(Index row, Rule how);

 private:
  void fill_empty_row(Index row, const RowContents& contents);
  void allow_mean(Index row, const RowContents& contents);
  void excuse_leaks(Index row, const RowContents& contents, std::span<const ScoredKey> keys);

  const Contract::Attention& conventions_;
  const AttentionModel& model_;
  Index width_;
  Allowance& y_;
  Allowance& lse_;
  std::mutex alternatives_mutex_;
};

}  // namespace lastbit
