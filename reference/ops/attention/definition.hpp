#pragma once

#include <map>

#include "reference/exact/interval.hpp"
#include "reference/exact/truth_builder.hpp"
#include "reference/ops/attention/attention.hpp"

namespace lastbit {

// Both outputs, while they are being filled.
struct AttentionBuilder {
  TruthBuilder y;
  TruthBuilder lse;

  // Throws InputError if the problem is not valid.
  explicit AttentionBuilder(const AttentionProblem& problem);
  AttentionTruth finish() && { return {std::move(y).finish(), std::move(lse).finish()}; }
};

// The definition, for one query. Its functions give nothing where the rounding is undecided.
//
// Keys of exactly equal score form a group. By the Lindemann-Weierstrass theorem the exponentials
// of the groups' scores are linearly independent over the algebraic numbers. So y is a fraction
// only if every group has the same mean of v, and lse only if there is a single key. Those cases
// are settled exactly, and no other can be a tie or zero.
class ExactRow {
 public:
  ExactRow(const AttentionProblem& problem, const QueryRow& row);

  // Whether a visible score is NaN or +inf.
  bool is_poisoned() const { return poisoned_; }
  // As key_biases gives them, but -inf too where the score is.
  const std::vector<double>& biases() const { return biases_; }

  std::optional<TrueValue> y(Index column, const Format& format);
  std::optional<TrueValue> lse(const Format& format);

 private:
  // plain + over_root / sqrt(D). The second part is 0 unless that root is irrational, so equal
  // scores have equal parts.
  struct Score {
    Rational plain;
    Rational over_root;
  };
  struct Group {
    Score score;
    std::vector<Index> keys;
  };

  Index first_of(Index key) const { return first_key_ + key * problem_.depth(); }
  Score score_of(Index key) const;
  int compare(const Score& a, const Score& b) const;
  BigInterval enclose_gap(const Score& a, const Score& b, mpfr_prec_t bits) const;
  const std::vector<Group>& groups();
  const std::vector<BigInterval>& weights(std::size_t base, mpfr_prec_t bits);
  const BigInterval& weight_beyond_first_key(mpfr_prec_t bits);
  BigInterval weighted_excess(const std::vector<Rational>& sums, const Rational& level, bool rebase,
                              mpfr_prec_t bits);

  const AttentionProblem& problem_;
  Index first_key_;  // where this head begins in k and v
  std::vector<double> query_;
  std::vector<double> biases_;
  std::vector<Index> visible_;
  bool poisoned_ = false;
  std::vector<Group> groups_;  // by falling score
  std::map<std::pair<std::size_t, mpfr_prec_t>, std::vector<BigInterval>> weights_;
  std::map<mpfr_prec_t, BigInterval> weights_beyond_first_key_;
};

}  // namespace lastbit
