#pragma once

#include <functional>

#include "conformance/formula/attention_model.hpp"
#include "conformance/ops/attention/head_sums.hpp"
#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// A NaN is not.
bool all_below(std::span<const double> values, double size);
bool all_finite(std::span<const double> values);
// Whether a finite one may become an infinity as an operand.
bool any_overflows(std::span<const double> operands, const AttentionModel& model);

// The keys and values of one batch and key head. A short head is decoded once. A long one would not
// fit in memory that way, so each use decodes it again, a run of keys at a time.
class KeyHead {
 public:
  enum class Part : std::uint8_t { keys, values };
  // Some keys, and sums in which the first of them has the place `first`.
  struct Run {
    const HeadSums& sums;
    Index first;
    KeyRange keys;
  };
  // The runs are dealt to at most this many shares.
  static constexpr Index most_shares = 8;

  // The problem and the model must outlive it.
  KeyHead(const AttentionProblem& problem, Index index, const AttentionModel& model);

  static bool is_long(const AttentionProblem& problem);
  // Whether sums in float are worth trying.
  bool may_narrow() const { return whole_ ? whole_->is_narrow() : may_narrow_; }

  // Visits runs that make up `keys`, with their share. Shares run side by side, and each visits its
  // runs in order, however many threads there are. The sums serve that part, in T if they can.
  template <class T>
  void for_each_run(KeyRange keys, Part part,
                    const std::function<void(const Run&, Index share)>& visit) const;
  // The values of consecutive keys, with zero for each NaN or infinity, as the sums have them.
  void read_values(Index first_key, std::span<double> out) const;

  std::vector<double> v_least;  // by column
  std::vector<double> v_most;
  bool k_overflows = false;
  std::vector<Index> non_finite_k;
  std::vector<std::pair<Index, Index>> non_finite_v;  // key and column, as the kernel may see it

 private:
  void survey();
  void survey_values(Index key, std::span<const double> row);
  template <class T>
  std::vector<T> decoded(Part part, KeyRange keys) const;
  template <class T>
  HeadSums sums_of(KeyRange for_scores, KeyRange for_values) const;

  const AttentionProblem& problem_;
  const AttentionModel& model_;
  Index first_key_;
  bool may_narrow_;
  std::optional<HeadSums> whole_;
};

}  // namespace lastbit
