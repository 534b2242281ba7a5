// The estimates of attention's primitives.
#include <algorithm>
#include <array>

#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Balls* const>;

// Up to this, a relative error's square is small enough for the factors below to cover it.
constexpr double small = 0x1p-20;
// Covers every underflow of a term and of its radius.
constexpr double least = 0x1p-1000;

// A term is rounded once, and then passes through its own lane's additions and three more.
LASTBIT_VECTORISED Estimate dot_of(const double* a, const double* b, Index count) {
  constexpr Index lanes = 8;
  std::array<double, lanes> sums = {};
  std::array<double, lanes> sizes = {};
  const auto add = [&](Index first, Index lane) {
    const double term = a[first + lane] * b[first + lane];
    sums[lane] += term;
    sizes[lane] += std::abs(term);
  };
  Index first = 0;
  for (; first + lanes <= count; first += lanes)
    for (Index lane = 0; lane < lanes; ++lane) add(first, lane);
  for (Index lane = 0; first + lane < count; ++lane) add(first, lane);
  const auto total = [](const std::array<double, lanes>& x) {
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
  };
  const Index roundings = count / lanes + 5;
  return {total(sums),
          static_cast<double>(roundings) * roundoff * (1 + small) * total(sizes) + least};
}

// The centre is finite exactly when the score is.
void score(const primitive::Scores& scores, const DecodedLines& keys, Index row, Balls& out) {
  std::vector<double> query(scores.depth());
  std::vector<double> room(query.size());
  scores.read_query(row, query);
  const double rounded = scores.rounded_scale();
  const Estimate scale = {rounded, scores.scale ? 0 : 3 * roundoff * rounded};
  for (Index key = 0; key < out.size(); ++key) {
    const double* const line = keys.of(row, key, room);
    Estimate product = dot_of(query.data(), line, scores.depth()) * scale;
    if (!is_finite(product.centre + product.radius)) {
      double special = 0;
      for (Index i = 0; i < scores.depth(); ++i)
        if (!is_finite(query[i]) || !is_finite(line[i])) special += query[i] * line[i];
      product = special != 0 ? Estimate{special * rounded} : Estimate{0, INFINITY};
    }
    out.view().set(key, scores.keys.line_of(row, key) < 0 ? Estimate() : product);
  }
}

// The weights of a row's visible keys, as exp(score - top).
class Weights {
 public:
  std::vector<Index> keys;
  std::vector<double> centres;
  std::vector<double> radii;
  Estimate top;
  Estimate total;  // NaN if a score is NaN or +inf

  Weights(const primitive::Attend& attend, Index row, const Balls& products, const Balls& biases)
      : products_(products.view()), biases_(biases.view()) {
    std::vector<Sight> sight(products.size());
    attend.sight(row, sight);
    for (Index key = 0; key < products.size(); ++key) {
      if (sight[key] != Sight::visible || special_of(biases_[key]) == -INFINITY) continue;
      const double special = special_of(products_[key]) + special_of(biases_[key]);
      if (special == 0) keys.push_back(key);
      if (special == 0 || special == -INFINITY) continue;
      total = {NAN};
      return;
    }
    if (!keys.empty()) weigh();
  }

 private:
  // 0 for a finite number, and for one of which nothing is known.
  static double special_of(Estimate x) {
    return is_finite(x.centre) || x.radius == INFINITY ? 0 : x.centre;
  }

  // Products and biases are subtracted apart, which keeps the gaps beside a huge common bias.
  void weigh() {
    const Index leader = *std::ranges::max_element(
        keys, {}, [&](Index key) { return products_[key].centre + biases_[key].centre; });
    const Estimate less_product = {-products_[leader].centre};
    const Estimate less_bias = {-biases_[leader].centre};
    std::vector<Estimate> gaps;
    gaps.reserve(keys.size());
    double highest = 0;
    for (const Index key : keys) {
      gaps.push_back((products_[key] + less_product) + (biases_[key] + less_bias));
      highest = std::max(highest, gaps.back().centre);
    }
    top = Estimate{-less_product.centre} + Estimate{-less_bias.centre} + Estimate{highest};
    centres.reserve(keys.size());
    for (Estimate& gap : gaps) {
      gap = gap + Estimate{-highest};
      centres.push_back(std::fmax(gap.centre, 2 * least_exponent));
    }
    exponentiate(centres);
    radii.resize(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto [gap, moved] = gaps[i];
      // The 20 covers exp's own error, and the roundings of a product and of its compensated sum.
      const double relative = (moved + (20 - 2 * gap) * roundoff) * (1 + 2 * small);
      radii[i] = centres[i] == 0 && gap + moved < least_exponent + 1 ? underflow
                 : centres[i] > 0 && moved < small                   ? centres[i] * relative
                                                                     : INFINITY;
    }
    total = sum_of(centres);
    total.radius =
        is_finite(greatest_of(radii)) ? (total.radius + sum_of(radii).centre) * upward : INFINITY;
  }

  Balls::View<const double> products_;
  Balls::View<const double> biases_;
};

Estimate lse_of(const Weights& weights) {
  const auto [total, radius] = weights.total;
  if (!(radius < small * total)) return {weights.top.centre, INFINITY};
  // The greatest weight is 1 but for exp's error, and taking 1 from their sum rounds once.
  const double log = log_1_plus(std::max(total - 1, 0.0));
  return weights.top + Estimate{log, (16 * log + 18) * roundoff + radius / total * (1 + 2 * small)};
}

// What each addition loses is added up apart. The weights' radii cover what is left of that, which
// is at most (n u)^2 of the terms' sizes, while n is below 2^26.
void average(const Weights& weights, const DecodedLines& values, Index row, Balls& out) {
  const Index width = out.size();
  std::vector<double> rooms(3 * width);
  double* const lost = rooms.data() + width;
  double* const specials = lost + width;
  const auto y = out.view();
  out.fill({});
  for (std::size_t i = 0; i < weights.keys.size(); ++i)
    each(width, [=, line = values.of(row, weights.keys[i], std::span(rooms).first(width)),
                 weight = weights.centres[i], radius = weights.radii[i]](Index column) {
      const double value = line[column];
      const double term = weight * value;
      specials[column] += is_finite(value) ? 0 : value;
      lost[column] += error_of_sum(y.centres[column], term);
      y.centres[column] += term;
      y.radii[column] += value == 0 ? 0 : radius * std::abs(value) + least;
    });
  const auto [total, radius] = weights.total;
  const bool known = radius < small * total && weights.keys.size() < std::size_t{1} << 26;
  for (Index column = 0; column < width; ++column) {
    const double mean = (y.centres[column] + lost[column]) / total;
    const double error =
        ((y.radii[column] + std::abs(mean) * radius) / total + 3 * roundoff * std::abs(mean)) *
        (1 + 4 * small);
    y.set(column, specials[column] != 0 && radius < INFINITY ? Estimate{specials[column]}
                  : !is_finite(mean) ? Estimate{0, INFINITY}
                                     : Estimate{mean, known ? error : INFINITY});
  }
}

}  // namespace

EstimateRow estimate(const primitive::Scores& scores, Index) {
  return [&scores, keys = DecodedLines(scores.keys)](Index row, Arguments, Balls& out) {
    score(scores, keys, row, out);
  };
}

EstimateRow estimate(const primitive::Attend& attend, Index) {
  const auto values = attend.lse ? nullptr : std::make_shared<const DecodedLines>(attend.values);
  return [&attend, values](Index row, Arguments arguments, Balls& out) {
    const Weights weights(attend, row, *arguments[0], *arguments[1]);
    if (std::isnan(weights.total.centre)) return out.fill({NAN});
    if (weights.keys.empty()) return out.fill({attend.lse ? -INFINITY : 0});
    if (attend.lse) return out.fill(lse_of(weights));
    average(weights, *values, row, out);
  };
}

}  // namespace lastbit
