#include <mutex>

#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using primitive::Product;

// Short runs keep the radius small enough to decide nearly every f32 result.
constexpr Index run = 256;

// What each row of one operand brings, by its position.
struct Sides {
  std::vector<double> norms;  // raised to cover their own roundings
  std::vector<double> spans;  // the norm, counted in the row's lowest bit
  std::vector<double> scales;
  // Over all rows.
  double widest_span = 0;
  double largest = 0;
  double finest = INFINITY;
  int precision = 0;

  explicit Sides(Index count) : norms(count), spans(count), scales(count) {}
};

class ProductEstimate {
 public:
  explicit ProductEstimate(const Product& product)
      : product_(product),
        a_(product.a.all_rows()),
        b_(product.b.all_rows()),
        biases_(b_.norms.size()) {
    std::mutex mutex;
    for_each_used_row(product, [&](const Operand& operand, OperandRow at) {
      thread_local std::vector<double> terms;
      terms.resize(product.depth());
      operand.read_terms(at, 0, terms);
      const Profile profile = profile_of(terms);
      Sides& sides = &operand == &product.a ? a_ : b_;
      const Index i = operand.position_of(at);
      sides.norms[i] =
          std::sqrt(profile.squares * (1 + static_cast<double>(terms.size() + 16) * 0x1p-51));
      sides.spans[i] = sides.norms[i] / profile.finest;
      sides.scales[i] = product.outer_scale(operand, at);
      if (&sides == &b_) biases_[i] = product.bias_at(at);
      const std::scoped_lock lock(mutex);
      sides.widest_span = std::max(sides.widest_span, sides.spans[i]);
      sides.largest = std::max(sides.largest, profile.largest);
      sides.finest = std::min(sides.finest, profile.finest);
      sides.precision = std::max(sides.precision, profile.precision);
    });
    const SumType type = fastest_exact_type();
    sums_ = sum_products(product, &Operand::read_terms, type, type == SumType::f64 ? run : 4 * run);
  }

  // sum|a*b| is at most the product of the norms. A sum is exact while that is below 2^53 of the
  // terms' lowest bit, and otherwise errs by u of it for each addition that a term passes through.
  // No finite sum overflows, so one that is not finite is right.
  void fill(Index row, Balls& out) const {
    const Product::Segment* segment = product_.segment_of(row);
    if (segment == nullptr) return out.fill({});
    const Index first = product_.b.position_of({segment->group, 0});
    const Index runs = product_.depth() / run;
    const auto additions = static_cast<double>(std::min(run, product_.depth()) + runs + 3);
    each(out.size(),
         [y = out.view(), sums = sums_.get() + row * out.size(),
          per_norm = additions * roundoff * (1 + 0x1p-20) * a_.norms[row], span = a_.spans[row],
          scale = a_.scales[row], norms = b_.norms.data() + first, spans = b_.spans.data() + first,
          scales = b_.scales.data() + first, biases = biases_.data() + first](Index i) {
           const double error = per_norm * norms[i];
           const bool exact = (span * spans[i] < 0x1p52) | !is_finite(sums[i]);
           y.set(i, Estimate{sums[i], exact ? 0 : error} * (Estimate{scale} * Estimate{scales[i]}) +
                        Estimate{biases[i]});
         });
  }

 private:
  // Floats serve where every value, product and sum is exact in them, as is usual for FP4.
  SumType fastest_exact_type() const {
    const auto fits = [](const Sides& sides) {
      return sides.largest < 0x1p50 && sides.finest > 0x1p-50 && sides.precision <= 24;
    };
    if (!fits(a_) || !fits(b_) || a_.widest_span * b_.widest_span >= 0x1p24) return SumType::f64;
    return has_fast_bf16() && std::max(a_.precision, b_.precision) <= 8 ? SumType::bf16_pairs
                                                                        : SumType::f32;
  }

  const Product& product_;
  Sides a_;
  Sides b_;
  std::vector<double> biases_;
  std::unique_ptr<double[]> sums_;
};

}  // namespace

EstimateRow estimate(const Product& product, Index) {
  return [whole = std::make_shared<const ProductEstimate>(product)](
             Index row, std::span<const Balls* const>, Balls& out) { whole->fill(row, out); };
}

}  // namespace lastbit
