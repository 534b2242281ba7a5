#include "reference/ops/attention/backward_definition.hpp"

#include "reference/formula/real.hpp"

namespace lastbit {
namespace {

// One query's p, and its z times the scale, for each visible key.
class ExactGradientRow {
 public:
  struct Key {
    Index position;  // -1 for the sink
    Rational dot;
    Rational bias;
    Rational g;
    Real p = Real(0.0);
    Real z = Real(0.0);
  };
  std::vector<Key> keys;
  std::size_t leader = 0;

  ExactGradientRow(const HeadGradients& gradients, Index row, SoftmaxRow& room, mpfr_prec_t bits)
      : softcap_(gradients.head.problem.softcap), bits_(bits) {
    const WholeHead& head = gradients.head;
    scale_ = head.problem.scale ? Real(*head.problem.scale)
                                : sqrt(Real(1 / Rational(static_cast<double>(head.k.width))), bits);
    const KeyRange reach = head.reach(row);
    head.set_biases(row, reach, room);
    for (Index j = 0; j < room.count; ++j) {
      if (room.biases[j] == -INFINITY) continue;
      Key& key = keys.emplace_back(Key{-1, 0, Rational(room.biases[j]) + room.shifts[j]});
      if (j == reach.size()) continue;
      key.position = reach.first + j;
      key.dot = Rational::dot(head.q.row(row), head.k.row(key.position));
      key.g = Rational::dot(gradients.dy.row(row), head.v.row(key.position));
    }
    if (!keys.empty()) weigh();
  }

 private:
  // Equal products cancel exactly, whatever the scale.
  Real gap(const Key& a, const Key& b) const {
    Real biases(a.bias - b.bias);
    if (!softcap_ || a.dot == b.dot) return scale_ * Real(a.dot - b.dot) + biases;
    return product_of(a) - product_of(b) + biases;
  }
  Real product_of(const Key& key) const {
    return capped(scale_ * Real(key.dot), softcap_.value(), bits_);
  }

  void weigh() {
    for (std::size_t j = 1; j < keys.size(); ++j)
      if (gap(keys[j], keys[leader]).sign() > 0) leader = j;
    Real total;
    for (Key& key : keys) total = total + (key.p = exp(gap(key, keys[leader]), bits_));
    const Real share = reciprocal(total, bits_);
    Real mean;
    for (Key& key : keys) {
      key.p = key.p * share;
      mean = mean + key.p * Real(key.g - keys[leader].g);
    }
    for (Key& key : keys) {
      key.z = key.p * (Real(key.g - keys[leader].g) - mean) * scale_;
      if (!softcap_) continue;
      const Real twice = scale_ * Real(2 * key.dot / *softcap_);
      key.z = key.z * Real(4) * logistic(twice, bits_) * logistic(-twice, bits_);
    }
  }

  std::optional<double> softcap_;
  mpfr_prec_t bits_;
  Real scale_;
};

std::optional<TrueValue> rounded(const Real& value, const Format& format, mpfr_prec_t bits) {
  const Real reach(Rational(format.min_subnormal()) * (TrueTensor::max_radius / 2));
  if (!value.is_exact() && (reach - value).sign() > 0 && (reach + value).sign() > 0)
    return TrueValue{value.sign() < 0 ? -0.0 : 0.0, 0, TrueTensor::max_radius / 2};
  if (value.is_exact()) return round_exact(value.base(), format);
  return round_by_refining(
      format, [enclosure = value.enclose(bits)](mpfr_prec_t) { return enclosure; },
      [&](const Rational& boundary, mpfr_prec_t) { return (value - Real(boundary)).sign(); });
}

void try_at(HeadGradients& gradients, mpfr_prec_t bits) {
  const WholeHead& head = gradients.head;
  std::array<std::map<std::pair<Index, Index>, Real>, 3> sums;
  const auto add = [&](Gradient which, Index line, const Real& factor, const auto& value_at) {
    const auto found = gradients.open.at(which).find(line);
    if (found == gradients.open.at(which).end()) return;
    for (const Index column : found->second) {
      Real& sum = sums.at(which)[{line, column}];
      sum = sum + factor * Real(value_at(column));
    }
  };
  SoftmaxRow room = head.softmax(false);
  for (Index row = 0; row < head.rows; ++row) {
    if (!gradients.needs(row)) continue;
    const ExactGradientRow exact(gradients, row, room, bits);
    for (const ExactGradientRow::Key& key : exact.keys) {
      const auto k_at = [&](const ExactGradientRow::Key& own, Index column) {
        return Rational(own.position < 0 ? 0 : head.k.row(own.position)[column]);
      };
      // Without a cap the z add up to 0, so a column of k that is constant gives exactly 0.
      add(of_q, row, key.z, [&](Index column) {
        return k_at(key, column) -
               (head.problem.softcap ? Rational() : k_at(exact.keys[exact.leader], column));
      });
      add(of_k, key.position, key.z, [&](Index column) { return head.q.row(row)[column]; });
      add(of_v, key.position, key.p, [&](Index column) { return gradients.dy.row(row)[column]; });
    }
  }
  for (const Gradient which : {of_q, of_k, of_v})
    gradients.settle(which, [&](Index line, Index column) {
      TruthBuilder& truth = *gradients.truths.at(which);
      const auto value = rounded(sums.at(which)[{line, column}], truth.format(), bits);
      const bool is_last = 4 * bits > precision_limit;
      if (value || is_last) truth.set(gradients.first_of(which, line) + column, value);
      return value || is_last;
    });
}

}  // namespace

bool HeadGradients::needs(Index row) const {
  const KeyRange keys = head.reach(row);
  const auto reaches = [&](const Open& list) {
    return list.lower_bound(keys.first) != list.lower_bound(keys.end);
  };
  return open[of_q].contains(row) || reaches(open[of_k]) || reaches(open[of_v]);
}

void HeadGradients::settle(Gradient which, const std::function<bool(Index, Index)>& settle) {
  for (auto& [line, columns] : open.at(which))
    std::erase_if(columns, std::bind_front(settle, line));
  std::erase_if(open.at(which), [](const auto& entry) { return entry.second.empty(); });
}

void settle_by_definition(HeadGradients& gradients) {
  for (mpfr_prec_t bits = 256; !std::ranges::all_of(gradients.open, &HeadGradients::Open::empty);
       bits *= 4)
    try_at(gradients, bits);
}

}  // namespace lastbit
