// The estimates of a row's sum, and of a bag.
#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Balls* const>;
using primitive::Bag;

// Covers the roundings in a sum of up to 2^40 radii.
constexpr double far_upward = 1 + 0x1p-10;

// The radius is what the additions really lose, so that an exact sum decides its own ties. The
// terms are far from the ends of double's range, so a sum that is not finite is just that.
void add_up(const Bag& bag, std::span<const Bag::Entry> entries, Balls& out) {
  thread_local std::vector<double> room;
  room.resize(out.size());
  out.fill({});
  if (entries.empty()) return;
  const Index first = entries[0].divisor;
  const bool divides_last =
      std::ranges::all_of(entries, [=](const Bag::Entry& entry) { return entry.divisor == first; });
  const auto y = out.view();
  bag.for_each_term(entries, room, [&](const Bag::Entry& entry, double scale, const double* line) {
    const double factor =
        entry.weight * scale / static_cast<double>(divides_last ? 1 : entry.divisor);
    // Two floats multiply exactly.
    const bool exact = (divides_last || std::has_single_bit<std::uint64_t>(entry.divisor)) &&
                       (scale == 1 || entry.weight == 1);
    each(out.size(), [=, slack = exact ? 0 : 3 * roundoff](Index i) {
      const double term = factor * line[i];
      y.radii[i] += std::abs(error_of_sum(y.centres[i], term)) + slack * std::abs(term);
      y.centres[i] += term;
    });
  });
  each(out.size(),
       [=](Index i) { y.radii[i] = is_finite(y.centres[i]) ? y.radii[i] * far_upward : 0; });
  if (!divides_last || first == 1) return;
  each(out.size(), [=, divisor = Estimate{static_cast<double>(first)}](Index i) {
    const Estimate quotient = y[i] / divisor;
    y.set(i, {quotient.centre, is_finite(quotient.centre) ? quotient.radius : 0});
  });
}

}  // namespace

EstimateRow estimate(const primitive::Sum&, Index) {
  return [](Index, Arguments arguments, Balls& out) {
    const Balls& x = *arguments[0];
    if (!is_finite(rounded_sum_of(x.centres))) return out.fill({0, INFINITY});
    const Estimate total = sum_of(x.centres);
    out.fill({total.centre, (total.radius + rounded_sum_of(x.radii)) * far_upward});
  };
}

EstimateRow estimate(const Bag& bag, Index) {
  return [&bag](Index row, Arguments, Balls& out) {
    thread_local std::vector<Bag::Entry> entries;
    bag.entries_of(row, entries);
    add_up(bag, entries, out);
  };
}

}  // namespace lastbit
