// The rule of a Bag. Let S be the sum of its terms' sizes, with a bias as a term of its own. Each
// of n entries brings at most two additions, which err by u_a of a partial sum. Its weight, its
// scale and the division cost 4 u_a of each term. So
//
//   E = (2 n + 4) (u_a S + tiny)
//
// No addition errs while the terms are multiples of one power of two, and S is few enough of it.
// A term that may be rounded to a narrow format adds that rounding.
#include <map>

#include "conformance/formula/row_sums.hpp"
#include "conformance/formula/rules.hpp"
#include "conformance/operation/running_sums.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using primitive::Bag;
using Entries = std::vector<Bag::Entry>;

// Of each element, before its weight.
struct Narrowing {
  double roundoff = 0;
  double underflow = 0;
  double most = INFINITY;

  Narrowing(const Bag& bag, const Arithmetic& arithmetic) {
    const std::optional<DType> dequantized = arithmetic.contract.embedding.dequantize;
    if (bag.scale != nullptr ? !dequantized : !bag.stores_quotients) return;
    const Format& format = bag.scale != nullptr ? format_of(*dequantized) : bag.table->format();
    // A code's product may be rounded, and then its sum with the bias.
    roundoff = format.unit_roundoff() * (bag.scale != nullptr ? 2 : 1);
    underflow = 2 * arithmetic.underflow_in(format);
    if (bag.scale != nullptr) most = format.max / 2;
  }
};

double share_of(const Bag::Entry& entry) {
  return entry.weight / static_cast<double>(entry.divisor);
}

// What does not go with the terms' sizes. A quotient that underflows is then weighted.
double least_error(const Entries& entries, const Narrowing& narrowing,
                   const Arithmetic& arithmetic) {
  double weights = 0;
  for (const Bag::Entry& entry : entries) weights += finite_size(entry.weight);
  return (2 * static_cast<double>(entries.size()) + 4 + weights) * arithmetic.tiny +
         weights * narrowing.underflow;
}

// An infinite factor gives a NaN or an infinity, by whether the bias is added before it or after.
bool may_overflow(const Bag& bag, const Entries& entries, const Narrowing& narrowing) {
  constexpr double greatest_code = 255;
  return bag.scale != nullptr && std::ranges::any_of(entries, [&](const Bag::Entry& entry) {
           const double scale = bag.scale->at(entry.line);
           return std::isinf(entry.weight) || std::isinf(scale) ||
                  greatest_code * finite_size(scale) > narrowing.most ||
                  finite_size(bag.bias->at(entry.line)) > narrowing.most;
         });
}

void bound_bag(const Bag& bag, const Arithmetic& arithmetic, Index row, Bounded y) {
  thread_local Entries entries;
  thread_local std::vector<double> room;
  thread_local std::vector<double> finest;
  bag.entries_of(row, entries);
  std::fill_n(y.errors, y.size, 0);
  if (entries.empty()) return;
  const Narrowing narrowing(bag, arithmetic);
  const bool may_be_exact =
      narrowing.roundoff == 0 && std::ranges::all_of(entries, [](const Bag::Entry& entry) {
        return std::has_single_bit<std::uint64_t>(entry.divisor);
      });
  room.resize(y.size);
  finest.assign(y.size, may_be_exact ? INFINITY : 0);
  bag.for_each_term(entries, room, [&](const Bag::Entry& entry, double scale, const double* line) {
    each(y.size, [=, factor = share_of(entry) * scale, steps = finest.data()](Index i) {
      const double size = finite_size(factor * line[i]);
      y.errors[i] += size;
      steps[i] = std::min(steps[i], lowest_bit(size));
    });
  });
  // A kernel may divide last.
  const auto divisor =
      static_cast<double>(std::ranges::max(entries, {}, &Bag::Entry::divisor).divisor);
  each(y.size, [y, steps = finest.data(), exact_steps = 1 / arithmetic.accumulator.unit_roundoff(),
                least_step = std::max(arithmetic.tiny, arithmetic.accumulator.min_subnormal()),
                of_sum = 2 * static_cast<double>(entries.size()) * arithmetic.u_a,
                of_terms = 4 * arithmetic.u_a + narrowing.roundoff,
                least = least_error(entries, narrowing, arithmetic),
                most = may_overflow(bag, entries, narrowing)
                           ? -1
                           : arithmetic.accumulator.max / divisor](Index i) {
    const double size = y.errors[i];
    const bool exact = size < steps[i] * exact_steps && steps[i] >= least_step;
    y.errors[i] = size > most ? excused : (of_terms + (exact ? 0 : of_sum)) * size + least;
  });
}

}  // namespace

double expected_of_bag(const Bag& bag, const Arithmetic& arithmetic, Index row, Index column) {
  Entries entries;
  bag.entries_of(row, entries);
  const Narrowing narrowing(bag, arithmetic);
  std::vector<double> terms;
  std::vector<double> biases;
  // Each use of a row rounds it alike.
  std::map<Index, double> by_line;
  for (const Bag::Entry& entry : entries) {
    const double scale = bag.scale != nullptr ? bag.scale->at(entry.line) : 1;
    terms.push_back(share_of(entry) * scale * bag.table->at(entry.line * bag.width() + column));
    biases.push_back(bag.bias != nullptr ? share_of(entry) * bag.bias->at(entry.line) : 0);
    if (narrowing.roundoff > 0)
      by_line[entry.line] += std::abs(terms.back()) + std::abs(biases.back());
  }
  double squares = 0;
  for (const auto& [line, size] : by_line) squares += size * size;
  const double reach = reach_of(terms) + (bag.bias != nullptr ? reach_of(biases) : 0);
  // A bag meets no matrix unit, so its additions round to nearest, at the last place of the reach.
  double added = 0;
  for (const std::vector<double>* list : {&terms, &biases})
    if (const double size = profile_of(*list).sum; size > 0)
      added += expected_sum_error(*list, 2 * arithmetic.accumulator.unit_roundoff() * reach / size);
  return std::min(added, 2 * static_cast<double>(entries.size()) * arithmetic.u_a * reach) +
         4 * arithmetic.u_a * reach + narrowing.roundoff * std::max(reach, std::sqrt(squares)) +
         least_error(entries, narrowing, arithmetic);
}

BoundRow rule(const Bag& bag, const Site& site) {
  return [&bag, &arithmetic = site.arithmetic](Index row, std::span<const Bounded>, Bounded y) {
    bound_bag(bag, arithmetic, row, y);
    for (Index i = 0; arithmetic.for_expected && i < y.size; ++i)
      y.errors[i] = std::min(y.errors[i], expected_of_bag(bag, arithmetic, row, i));
  };
}

}  // namespace lastbit
