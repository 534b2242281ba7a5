#include "reference/ops/attention/definition.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/exact/parallel.hpp"
#include "reference/exact/rounding.hpp"
#include "reference/formula/truth.hpp"
#include "reference/ops/attention/formula.hpp"

namespace lastbit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

}  // namespace

AttentionBuilder::AttentionBuilder(const AttentionProblem& problem)
    : y(problem.q.dtype(), validate(problem)),
      lse(problem.q.dtype() == DType::f64 ? DType::f64 : DType::f32,
          {problem.batches(), problem.query_heads(), problem.queries()}) {}

ExactRow::ExactRow(const AttentionProblem& problem, const QueryRow& row)
    : problem_(problem),
      first_key_((row.batch * problem.key_heads() + problem.key_head(row.head)) * problem.keys() *
                 problem.depth()),
      query_(problem.depth()),
      biases_(problem.keys()) {
  const Index flat = (row.batch * problem.query_heads() + row.head) * problem.queries() + row.query;
  problem.q.read(flat * problem.depth(), query_);
  problem.key_biases(row, biases_);
  std::vector<double> key(problem.depth());
  for (Index j = 0; j < problem.keys(); ++j) {
    if (biases_[j] == -infinity) continue;
    problem.k.read(first_of(j), key);
    // This is finite exactly when the score is, and is the score otherwise.
    const double stand_in = problem.scale.value_or(1) * nonfinite_dot(query_, key) + biases_[j];
    if (std::isfinite(stand_in))
      visible_.push_back(j);
    else if (stand_in == -infinity)
      biases_[j] = -infinity;
    else
      poisoned_ = true;
  }
}

ExactRow::Score ExactRow::score_of(Index key) const {
  std::vector<double> values(problem_.depth());
  problem_.k.read(first_of(key), values);
  Rational dot = Rational::dot(query_, values);
  if (problem_.scale) return {dot * *problem_.scale + biases_[key], 0};
  const auto depth = static_cast<double>(problem_.depth());
  const double root = std::floor(std::sqrt(depth));
  if (root * root == depth) return {dot / root + biases_[key], 0};
  return {biases_[key], std::move(dot)};
}

// The sign of a - b.
int ExactRow::compare(const Score& a, const Score& b) const {
  const auto sign_of = [](std::strong_ordering order) {
    return order < 0 ? -1 : order > 0 ? 1 : 0;
  };
  const int plain_sign = sign_of(a.plain <=> b.plain);
  const int root_sign = sign_of(a.over_root <=> b.over_root);
  if (plain_sign * root_sign >= 0) return plain_sign != 0 ? plain_sign : root_sign;
  const Rational plain = a.plain - b.plain;
  const Rational over_root = a.over_root - b.over_root;
  const auto depth = static_cast<double>(problem_.depth());
  return plain * plain * depth > over_root * over_root ? plain_sign : root_sign;
}

// a - b. Subtracting first keeps a small gap between huge scores accurate.
BigInterval ExactRow::enclose_gap(const Score& a, const Score& b, mpfr_prec_t bits) const {
  BigInterval plain(a.plain - b.plain, bits);
  if (a.over_root == b.over_root) return plain;
  return plain + BigInterval(a.over_root - b.over_root, bits) /
                     sqrt(BigInterval(static_cast<double>(problem_.depth()), bits));
}

const std::vector<ExactRow::Group>& ExactRow::groups() {
  if (!groups_.empty()) return groups_;
  const auto higher = [this](const Score& a, const Score& b) { return compare(a, b) > 0; };
  std::map<Score, std::vector<Index>, decltype(higher)> keys_by_score(higher);
  for (const Index key : visible_) keys_by_score[score_of(key)].push_back(key);
  for (auto& [score, keys] : keys_by_score) groups_.push_back({score, std::move(keys)});
  return groups_;
}

// exp(score - the score of group `base`), for that group and each below it.
const std::vector<BigInterval>& ExactRow::weights(std::size_t base, mpfr_prec_t bits) {
  std::vector<BigInterval>& cached = weights_[{base, bits}];
  for (std::size_t g = base + cached.size(); g < groups().size(); ++g) {
    BigInterval gap = enclose_gap(groups_[g].score, groups_[base].score, bits);
    if (gap.high.sign() > 0) gap.high = BigFloat(bits);
    cached.push_back(exp(gap));
  }
  return cached;
}

// The total weight of the keys, less the 1 of the first.
const BigInterval& ExactRow::weight_beyond_first_key(mpfr_prec_t bits) {
  const auto [entry, is_new] = weights_beyond_first_key_.try_emplace(bits, bits);
  BigInterval& total = entry->second;
  if (!is_new) return total;
  const std::vector<BigInterval>& group_weights = weights(0, bits);
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    const auto count = static_cast<double>(groups_[g].keys.size() - (g == 0 ? 1 : 0));
    total = total + BigInterval(count, bits) * group_weights[g];
  }
  return total;
}

// The sum over keys of weight * (v - level), given each group's sum of v. With `rebase`, weights
// are relative to the first group that contributes, so the sign survives however far down that is.
BigInterval ExactRow::weighted_excess(const std::vector<Rational>& sums, const Rational& level,
                                      bool rebase, mpfr_prec_t bits) {
  BigInterval total(bits);
  std::size_t base = 0;
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    const Rational excess = sums[g] - level * static_cast<double>(groups_[g].keys.size());
    if (excess.sign() == 0) continue;
    if (std::exchange(rebase, false)) base = g;
    total = total + BigInterval(excess, bits) * weights(base, bits)[g - base];
  }
  return total;
}

std::optional<TrueValue> ExactRow::y(Index column, const Format& format) {
  if (poisoned_) return TrueValue{not_a_number};
  const auto value_of = [&](Index key) { return problem_.v.at(first_of(key) + column); };
  double nonfinite = 0;
  for (const Index key : visible_)
    if (const double value = value_of(key); !std::isfinite(value)) nonfinite += value;
  if (visible_.empty() || nonfinite != 0) return TrueValue{nonfinite};

  std::vector<Rational> sums(groups().size());
  for (std::size_t g = 0; g < groups_.size(); ++g)
    for (const Index key : groups_[g].keys) sums[g] += value_of(key);
  const auto mean_of = [&](std::size_t g) {
    return sums[g] / static_cast<double>(groups_[g].keys.size());
  };
  const Rational top_mean = mean_of(0);
  std::size_t alike = 1;
  while (alike < groups_.size() && mean_of(alike) == top_mean) ++alike;
  if (alike == groups_.size()) return round_exact(top_mean, format);

  const auto enclose = [&](mpfr_prec_t bits) {
    const BigInterval total_weight = BigInterval(1, bits) + weight_beyond_first_key(bits);
    return BigInterval(top_mean, bits) +
           weighted_excess(sums, top_mean, false, bits) / total_weight;
  };
  return round_by_refining(format, enclose, [&](const Rational& boundary, mpfr_prec_t bits) {
    return weighted_excess(sums, boundary, true, bits).sign();
  });
}

std::optional<TrueValue> ExactRow::lse(const Format& format) {
  if (poisoned_) return TrueValue{not_a_number};
  if (visible_.empty()) return TrueValue{-infinity};
  const Score& top = groups().front().score;
  if (visible_.size() == 1 && top.over_root.sign() == 0) return round_exact(top.plain, format);
  const auto enclose = [&](mpfr_prec_t bits) {
    return enclose_gap(top, {}, bits) + log1p(weight_beyond_first_key(bits));
  };
  // Another key, however slight, lifts lse above a boundary that the top score is on.
  return round_by_refining(format, enclose, [&](const Rational& boundary, mpfr_prec_t) {
    return compare(top, {boundary, 0}) >= 0 ? 1 : 0;
  });
}

AttentionTruth attention_by_definition(const AttentionProblem& problem) {
  AttentionBuilder truth(problem);
  if (!problem.is_plain()) {
    const std::array<OutputType, 2> types = {
        {{problem.q.dtype(), validate(problem)},
         {truth.lse.format().dtype,
          {problem.batches(), problem.query_heads(), problem.queries()}}}};
    std::vector<TrueTensor> both = truths_by_definition(attention_formula(problem), types);
    return {std::move(both[0]), std::move(both[1])};
  }
  for_each_index(truth.lse.size(), [&](Index flat) {
    ExactRow row(problem, problem.row_at(flat));
    truth.lse.set(flat, row.lse(truth.lse.format()));
    for (Index column = 0; column < problem.depth(); ++column)
      truth.y.set(flat * problem.depth() + column, row.y(column, truth.y.format()));
  });
  return std::move(truth).finish();
}

}  // namespace lastbit
