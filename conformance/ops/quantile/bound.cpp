#include <algorithm>
#include <cmath>

#include "conformance/contract/precision.hpp"
#include "conformance/ops/quantile/order_statistics.hpp"
#include "conformance/ops/quantile/quantile.hpp"

namespace lastbit {
namespace {

// Numbers the half-integers 0, 2, 4, ... and the open gaps between them 1, 3, 5, ..., so that
// every discontinuous method is a function of this number. The position is high + low, exactly.
Index quarter_of(double high, double low) {
  const double halves = std::floor(2 * high);
  const Index quarter = 2 * static_cast<Index>(halves);
  if (halves != 2 * high) return quarter + 1;
  return quarter + (low > 0 ? 1 : 0) - (low < 0 ? 1 : 0);
}

struct Accepted {
  double bound = 0;
  double lean = 0;
  std::vector<AcceptedRange> alternatives;
};

class SliceBound {
 public:
  SliceBound(const QuantileProblem& problem, const Contract& contract, OrderStatistics values)
      : method_(problem.method),
        ties_down_(contract.quantile.nearest_ties_down),
        precision_(contract, problem.x.dtype(), contract.quantile.compute),
        index_(resolve(contract.quantile.index, problem.x.dtype(), format_of(DType::f32))),
        x_(std::move(values)),
        line_(index_line(method_, x_.size())) {}

  Accepted at(double q) { return is_continuous(method_) ? continuous(q) : discontinuous(q); }
  bool replaces_truth() const { return ties_down_ && method_ == QuantileMethod::nearest; }

 private:
  // Each usual form of interpolation rounds the weight, a difference or product, a second product
  // and the sum: four errors, each at most u_c * (|lo| + |hi|), and two products that may
  // underflow.
  double error_between(double lo, double hi) const {
    if (std::isinf(lo) || std::isinf(hi)) return 0;
    return 4 * precision_.u_c * std::abs(lo) + 4 * precision_.u_c * std::abs(hi) +
           2 * precision_.tiny;
  }

  // The results for weights from `first` to `last` on the upper neighbour, both strictly inside.
  AcceptedRange between(double lo, double hi, Wide first, Wide last) const {
    if (std::isinf(lo) || std::isinf(hi)) return {Wide{lo} + hi, Wide{lo} + hi};
    const double error = error_between(lo, hi);
    return {(1 - first) * lo + first * hi - error, (1 - last) * lo + last * hi + error};
  }

  Accepted continuous(double q) {
    const auto last = static_cast<Wide>(x_.size() - 1);
    const Wide h = q * line_.slope + line_.intercept;
    const Wide window = index_window(q, h);
    const Wide low = std::clamp<Wide>(h - window, 0, last);
    const Wide high = std::clamp<Wide>(h + window, 0, last);

    Accepted accepted;
    const auto below = static_cast<Index>(std::floor(h));
    if (h > 0 && h < last && h != below) accepted.bound = error_between(x_[below], x_[below + 1]);
    accepted.lean =
        accepted.bound + static_cast<double>(window * (Wide{x_[below + 1]} - x_[below]));
    if (low == high) return accepted;
    for (auto i = static_cast<Index>(low); i <= high; ++i) {
      if (i >= low) accepted.alternatives.push_back({x_[i], x_[i]});
      if (i < high)
        accepted.alternatives.push_back(
            between(x_[i], x_[i + 1], std::max<Wide>(low - i, 0), std::min<Wide>(high - i, 1)));
    }
    return accepted;
  }

  // `linear` rounds q, the count and their product. The others also add constants of size up to 2.
  Wide index_window(double q, Wide h) const {
    const double u = index_.unit_roundoff();
    const double held = index_.round(q);
    const Wide underflow = q < index_.min_normal() ? std::abs(held - q) * line_.slope : 0;
    if (method_ != QuantileMethod::linear) return 4 * u * (std::max<Wide>(h, 0) + 2) + underflow;
    const auto count = static_cast<double>(line_.slope);
    const double product = q * count;
    const bool exact =
        held == q && std::fma(q, count, -product) == 0 && index_.round(product) == product;
    return exact ? 0 : 3 * u * h + underflow;
  }

  // The two positions whose mean is the result.
  std::pair<Index, Index> positions(Index quarter) const {
    const Index floor = quarter / 4;
    const Index ceil = (quarter + 3) / 4;
    const bool tie_goes_up = floor % 2 == 1 && !replaces_truth();
    const Index nearest = quarter % 4 == 3 || (quarter % 4 == 2 && tie_goes_up) ? ceil : floor;
    switch (method_) {
      case QuantileMethod::lower:
        return {floor, floor};
      case QuantileMethod::higher:
        return {ceil, ceil};
      case QuantileMethod::nearest:
        return {nearest, nearest};
      case QuantileMethod::midpoint:
        return {floor, ceil};
      case QuantileMethod::inverted_cdf:
        return {ceil - 1, ceil - 1};
      case QuantileMethod::averaged_inverted_cdf:
        return {ceil - 1, floor};
      default:
        return {nearest - 1, nearest - 1};
    }
  }

  Accepted discontinuous(double q) {
    const auto count = static_cast<double>(line_.slope);
    const auto quarter_of_product = [&](double factor) {
      const double product = factor * count;
      return quarter_of(product, std::fma(factor, count, -product));
    };
    const Index exact = quarter_of_product(q);
    const double held_q = index_.round(q);
    const double held = index_.saturate(held_q * index_.saturate(count));
    // A kernel that is handed a rounded q may still multiply in a wider format.
    const Index widened = quarter_of_product(held_q);
    const auto [least, most] = std::minmax({exact, widened, quarter_of(held, 0)});

    Accepted accepted;
    for (Index quarter = least; quarter <= most; ++quarter) {
      const auto [first, second] = positions(quarter);
      const bool selects = first == second || first < 0 || second >= x_.size();
      if (quarter == exact && !selects)
        accepted.lean = accepted.bound = error_between(x_[first], x_[second]);
      if (quarter != exact || replaces_truth())
        accepted.alternatives.push_back(selects ? AcceptedRange{x_[second], x_[second]}
                                                : between(x_[first], x_[second], 0.5, 0.5));
    }
    if (least != most) accepted.lean = INFINITY;
    return accepted;
  }

  QuantileMethod method_;
  bool ties_down_;
  Precision precision_;
  const Format& index_;
  OrderStatistics x_;
  IndexLine line_;
};

}  // namespace

Allowances allow_quantile(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances;
  Allowance& y = allowances["y"];
  const Index size = truth.at("y").rounded.size();
  if (contract.exact || size == 0) return allowances;

  const QuantileProblem quantile = quantile_problem(problem);
  const Slices slices(quantile.x.shape(), quantile.axis);
  y.bound.resize(size);
  y.lean.resize(size);
  y.rules.resize(size);
  y.tests_bias =
      quantile.x.format().fraction_bits <
      Precision(contract, quantile.x.dtype(), contract.quantile.compute).compute.fraction_bits;
  for (Index slice = 0; slice < slices.count(); ++slice) {
    OrderStatistics values(quantile, slices, slice);
    if (values.size() == 0) continue;
    SliceBound bound(quantile, contract, std::move(values));
    y.alternatives_round_index = !bound.replaces_truth();
    for (Index i = 0; i < quantile.q.size(); ++i) {
      const Index flat = i * slices.count() + slice;
      Accepted accepted = bound.at(quantile.q.at(i));
      y.bound[flat] = accepted.bound;
      y.lean[flat] = accepted.lean;
      if (bound.replaces_truth()) y.rules[flat] = Rule::replaced;
      if (!accepted.alternatives.empty()) y.alternatives[flat] = std::move(accepted.alternatives);
    }
  }
  return allowances;
}

}  // namespace lastbit
