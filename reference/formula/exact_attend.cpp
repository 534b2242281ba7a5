// Keys of exactly equal score form a group. By the Lindemann-Weierstrass theorem y is a fraction
// only if every group has the same mean of v, and lse only if there is a single key. Those cases
// are settled exactly. Any other is the top group's share plus a rest of known sign.
#include "reference/formula/exact_attend.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

namespace lastbit {
namespace {

using primitive::Attend;
using primitive::Scores;

Real scale_of(const Scores& scores, mpfr_prec_t bits) {
  return scores.scale ? Real(*scores.scale)
                      : sqrt(Real(1 / Rational(static_cast<double>(scores.depth()))), bits);
}

ExactColumns dots_of(const Scores& scores, Index row) {
  std::vector<double> query(scores.depth());
  scores.read_query(row, query);
  return [&scores, row, query, line = query](Index key) mutable {
    if (scores.keys.line_of(row, key) < 0) return Real();
    scores.keys.read(row, key, line);
    const double special = nonfinite_dot(query, line);
    return special != 0 ? Real(special) : Real(Rational::dot(query, line));
  };
}

class ExactAttend {
 public:
  // Score j is factor * term(j) + bias(j). An irrational factor is kept apart, so that equal scores
  // have equal parts and a small gap between huge ones stays accurate.
  // Where the terms are a function of exact numbers, those are their `sources`.
  ExactAttend(const Attend& attend, Index row, Index keys, Real factor, const ExactColumns& term,
              const ExactColumns& bias, const ExactColumns& sources, mpfr_prec_t bits)
      : attend_(attend), row_(row), bits_(bits), factor_(std::move(factor)) {
    group_keys(keys, term, bias, sources);
    if (!poisoned_ && !groups_.empty()) weigh();
  }

  Real lse() const {
    if (poisoned_ || groups_.empty()) return Real(poisoned_ ? NAN : -INFINITY);
    return factor_ * groups_[top_].term + groups_[top_].bias + log(total_, bits_);
  }

  Real y(Index column) const {
    if (poisoned_ || groups_.empty()) return Real(poisoned_ ? NAN : 0);
    std::vector<double> values;
    values.reserve(heads_.size());
    double special = 0;
    for (const Group& group : groups_)
      for (const Index key : group.keys) {
        values.push_back(attend_.values.at(row_, key, column));
        if (!std::isfinite(values.back())) special += values.back();
      }
    if (special != 0) return Real(special);
    std::optional<Real> quick = from_split_weights(values);
    return quick ? std::move(*quick) : from_groups(values);
  }

 private:
  struct Group {
    Real term;
    Real bias;
    std::vector<Index> keys;
  };

  void group_keys(Index keys, const ExactColumns& term_of, const ExactColumns& bias_of,
                  const ExactColumns& source_of) {
    std::vector<Sight> sight(keys);
    attend_.sight(row_, sight);
    std::map<std::pair<Rational, Rational>, std::size_t> places;
    for (Index key = 0; key < keys && !poisoned_; ++key) {
      if (sight[key] != Sight::visible) continue;
      Real bias = bias_of(key);
      if (bias.special() == -INFINITY) continue;
      Real term = term_of(key);
      if (term.special() != 0 || bias.special() != 0) {
        poisoned_ = (factor_ * term + bias).special() != -INFINITY;
        continue;
      }
      const auto place_of = [&](const Real& a, const Real& b) {
        return a.is_exact() && a.special() == 0 && b.is_exact()
                   ? places.try_emplace({a.base(), b.base()}, groups_.size()).first->second
                   : groups_.size();
      };
      std::size_t place = source_of ? place_of(source_of(key), bias) : 0;
      if (factor_.is_exact()) bias = factor_ * std::exchange(term, Real()) + bias;
      if (!source_of) place = place_of(term, bias);
      if (place == groups_.size()) groups_.push_back({std::move(term), std::move(bias)});
      groups_[place].keys.push_back(key);
    }
  }

  BigInterval gap(std::size_t group, std::size_t from) const {
    const Group& own = groups_[group];
    if (group == from) return BigInterval(bits_);
    const auto difference = [&](const Real& a, const Real& b) {
      return a.is_exact() && b.is_exact() ? BigInterval(a.base() - b.base(), bits_)
                                          : (a - b).enclose(bits_);
    };
    const BigInterval of_biases = difference(own.bias, groups_[from].bias);
    // Only a positive factor is irrational.
    return factor_.is_exact()
               ? of_biases
               : of_biases + difference(own.term, groups_[from].term) * enclosed_factor_;
  }

  // The weights of some groups, relative to the highest of them, whose place it sets.
  std::vector<BigInterval> weights_of(std::span<const std::size_t> some, std::size_t& top) const {
    const double factor = factor_.nearly();
    top = *std::ranges::max_element(some, {}, [&](std::size_t group) {
      return factor * mpq_get_d(groups_[group].term.base().gmp()) +
             mpq_get_d(groups_[group].bias.base().gmp());
    });
    std::vector<BigInterval> gaps;
    for (bool moved = true; moved;) {
      gaps.clear();
      for (const std::size_t group : some) gaps.push_back(gap(group, top));
      const auto highest = std::ranges::max_element(gaps, [](const auto& a, const auto& b) {
        return mpfr_less_p(a.low.get(), b.low.get()) != 0;
      });
      moved = highest->sign() > 0;
      if (moved) top = some[highest - gaps.begin()];
    }
    for (BigInterval& each : gaps) each = exp(each);
    return gaps;
  }

  void weigh() {
    std::vector<std::size_t> all(groups_.size());
    for (std::size_t group = 0; group < all.size(); ++group) all[group] = group;
    weights_ = weights_of(all, top_);
    BigInterval others(bits_);
    for (const std::size_t group : all) {
      const std::size_t count = groups_[group].keys.size();
      split(weights_[group], count);
      if (group != top_)
        others = others + (count == 1 ? weights_[group]
                                      : BigInterval(count_of(group), bits_) * weights_[group]);
    }
    total_ = all.size() == 1 ? Real(count_of(top_)) : Real(count_of(top_), std::move(others), 1);
  }

  double count_of(std::size_t group) const {
    return static_cast<double>(groups_[group].keys.size());
  }

  // Each key's weight lies between head + tail and `slack` more.
  void split(const BigInterval& weight, std::size_t count) {
    BigFloat left(bits_);
    const double head = mpfr_get_d(weight.low.get(), MPFR_RNDD);
    mpfr_sub_d(left.get(), weight.low.get(), head, MPFR_RNDD);
    const double tail = mpfr_get_d(left.get(), MPFR_RNDD);
    mpfr_sub_d(left.get(), weight.high.get(), head, MPFR_RNDU);
    mpfr_sub_d(left.get(), left.get(), tail, MPFR_RNDU);
    heads_.insert(heads_.end(), count, head);
    tails_.insert(tails_.end(), count, tail);
    slacks_.insert(slacks_.end(), count, std::max(mpfr_get_d(left.get(), MPFR_RNDU), 0x1p-900));
  }

  // Two exact dot products give about 100 bits, which decide nearly every element. Nothing is
  // returned where the terms cancel, or where those bits have been tried.
  std::optional<Real> from_split_weights(std::span<const double> values) const {
    if (bits_ > 128 || groups_.size() == 1) return std::nullopt;
    double slack = 0x1p-1000;
    double nearly = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      slack += slacks_[i] * std::abs(values[i]);
      nearly += heads_[i] * values[i];
    }
    if (!(slack < 0x1p-70 * std::abs(nearly))) return std::nullopt;
    BigInterval sum(Rational::dot(heads_, values) + Rational::dot(tails_, values), bits_);
    // Doubling the slack covers the roundings in its own sum.
    mpfr_sub_d(sum.low.get(), sum.low.get(), 2 * slack, MPFR_RNDD);
    mpfr_add_d(sum.high.get(), sum.high.get(), 2 * slack, MPFR_RNDU);
    return Real(0, sum / total_.enclose(bits_));
  }

  // y = level + sum weight * (v - level) / total, where the level is the top group's mean.
  Real from_groups(std::span<const double> values) const {
    std::vector<std::span<const double>> parts;
    for (const Group& group : groups_) {
      parts.push_back(values.first(group.keys.size()));
      values = values.subspan(group.keys.size());
    }
    const auto sum_of = [](std::span<const double> part) {
      return part.size() == 1 ? Rational(part[0])
                              : Rational::dot(part, std::vector<double>(part.size(), 1));
    };
    const Rational level = sum_of(parts[top_]) / count_of(top_);
    const double rounded = mpq_get_d(level.gmp());
    const double plain = level == rounded ? rounded : NAN;
    std::vector<std::size_t> uneven;
    std::vector<BigInterval> excesses;
    BigInterval rest(bits_);
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      if (std::ranges::all_of(parts[group], [=](double value) { return value == plain; })) continue;
      const Rational excess = sum_of(parts[group]) - level * count_of(group);
      if (excess.sign() == 0) continue;
      uneven.push_back(group);
      rest = rest + excesses.emplace_back(excess, bits_) * weights_[group];
    }
    if (uneven.empty()) return Real(level);
    return {level, rest / total_.enclose(bits_),
            rest.sign() != 0 ? rest.sign() : sign_of(uneven, excesses)};
  }

  // Among themselves these groups' weights do not underflow, however far below the top they are.
  int sign_of(std::span<const std::size_t> some, std::span<const BigInterval> excesses) const {
    std::size_t top = 0;
    const std::vector<BigInterval> weights = weights_of(some, top);
    BigInterval sum(bits_);
    for (std::size_t i = 0; i < some.size(); ++i) sum = sum + excesses[i] * weights[i];
    return sum.sign();
  }

  const Attend& attend_;
  Index row_;
  mpfr_prec_t bits_;
  Real factor_;
  BigInterval enclosed_factor_ = factor_.enclose(bits_);
  bool poisoned_ = false;  // a visible score is NaN or +inf
  std::vector<Group> groups_;
  std::size_t top_ = 0;
  std::vector<BigInterval> weights_;  // of one key of each group
  Real total_;
  // For each key, in the groups' order.
  std::vector<double> heads_;
  std::vector<double> tails_;
  std::vector<double> slacks_;
};

}  // namespace

ExactColumns define(const Scores& scores, Index row, mpfr_prec_t bits) {
  return [scale = scale_of(scores, bits), dots = dots_of(scores, row)](Index key) {
    return scale * dots(key);
  };
}

ExactColumns define(const Formula& formula, const Node& attend, Definition& definition, Index row,
                    mpfr_prec_t bits) {
  const auto argument = [&](int which) -> ExactColumns {
    return [&definition, node = attend.arguments[which]](Index key) {
      return definition.at(node, key);
    };
  };
  const Node& products = formula.nodes()[attend.arguments[0]];
  const auto* scores = std::get_if<Scores>(&products.primitive);
  const auto* capped = std::holds_alternative<primitive::Cap>(products.primitive)
                           ? std::get_if<Scores>(&formula.nodes()[products.arguments[0]].primitive)
                           : nullptr;
  const auto& form = std::get<Attend>(attend.primitive);
  const auto exact = std::make_shared<const ExactAttend>(
      form, row, products.width, scores != nullptr ? scale_of(*scores, bits) : Real(1),
      scores != nullptr ? dots_of(*scores, row) : argument(0), argument(1),
      capped != nullptr ? dots_of(*capped, row) : nullptr, bits);
  return [exact, lse = form.lse](Index column) { return lse ? exact->lse() : exact->y(column); };
}

}  // namespace lastbit
