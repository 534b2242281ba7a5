#include "conformance/judge/suspects.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

constexpr std::size_t suspects_per_ranking = 16;
constexpr Index part_length = Index{1} << 18;
constexpr Index run_length = 256;
using Run = std::array<double, run_length>;

// The highest scores so far, in order. The earlier of two equal ones wins.
class Ranking {
 public:
  struct Entry {
    double score;
    Index flat;
  };

  double threshold() const {
    return entries_.size() < suspects_per_ranking ? 0 : entries_.back().score;
  }
  void offer(const Entry& entry) {
    if (!(entry.score > threshold())) return;
    entries_.insert(std::ranges::upper_bound(entries_, entry.score, std::greater(), &Entry::score),
                    entry);
    if (entries_.size() > suspects_per_ranking) entries_.pop_back();
  }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

using Rankings = std::array<Ranking, 2>;

// A multiple of a format's ULP.
struct Steps {
  std::int64_t least_binade;
  double per_binade;

  Steps(const Format& format, double ulps)
      : least_binade(std::bit_cast<std::int64_t>(format.min_normal())),
        per_binade(2 * ulps * format.unit_roundoff()) {}

  double at(double value) const {
    constexpr auto exponent = std::bit_cast<std::int64_t>(std::numeric_limits<double>::infinity());
    const std::int64_t binade = std::bit_cast<std::int64_t>(value) & exponent;
    return std::bit_cast<double>(std::max(binade, least_binade)) * per_binade;
  }
};

struct Scan {
  Steps of_truth;
  Steps of_rounding;
  double flush_limit;
  Run got;
  Run rounded;
  Run spreads;
  Run errors;  // beyond the rounding of the output; NaN unless the pair is finite

  double size(Index i, double bound) const { return std::abs(rounded[i]) + spreads[i] * bound; }
};

// Fills in the errors, and counts those that would enter a ranking.
LASTBIT_VECTORISED Index measure(Scan& __restrict scan, const double* offsets, const double* bounds,
                                 Index count, double of_bound, double of_size) {
  Index candidates = 0;
  for (Index i = 0; i < count; ++i) {
    const double y = scan.got[i];
    const double right = scan.rounded[i];
    const double error = std::abs(y - right - offsets[i] * scan.of_truth.at(right)) -
                         scan.of_rounding.at(y) - scan.flush_limit;
    scan.errors[i] = error;
    candidates += error > std::min(of_bound * bounds[i], of_size * scan.size(i, bounds[i])) ? 1 : 0;
  }
  return candidates;
}

bool same_bits(const Tensor& a, const Tensor& b, Index first, Index count) {
  const Index size = size_of(a.dtype());
  return a.dtype() == b.dtype() &&
         std::memcmp(&a.bytes()[first * size], &b.bytes()[first * size], count * size) == 0;
}

Rankings rank(const OutputJudge& output, const ExpectedError& expected, Index first, Index end) {
  static constexpr Run zeros = {};
  const auto& [truth, allowance] = output.reading;
  const Index width = row_length(output.got);
  Scan scan = {
      {truth.rounded.format(), 1}, {output.format, output.truncates ? 1 : 0.5}, output.flush_limit};
  Rankings rankings;
  for (; first < end; first += run_length) {
    const Index count = std::min(run_length, end - first);
    if (same_bits(output.got, truth.rounded, first, count)) continue;
    output.got.read(first, std::span(scan.got).first(count));
    truth.rounded.read(first, std::span(scan.rounded).first(count));
    for (Index i = 0, length = 0; i < count; i += length) {
      length = std::min(width - (first + i) % width, count - i);
      std::fill_n(&scan.spreads[i], length, expected.guess((first + i) / width).spread);
    }
    const double* const bounds = &allowance.bound[first];
    if (measure(scan, truth.offset.empty() ? zeros.data() : &truth.offset[first], bounds, count,
                rankings[0].threshold(), rankings[1].threshold()) == 0)
      continue;
    for (Index i = 0; i < count; ++i) {
      const double error = scan.errors[i];
      // Any other element failed, or passed for some other reason than its bound.
      if (!(error > 0 && error <= bounds[i]) || !is_measured(allowance.rule_at(first + i)) ||
          allowance.alternatives.contains(first + i))
        continue;
      rankings[0].offer({error / bounds[i], first + i});
      rankings[1].offer({error / scan.size(i, bounds[i]), first + i});
    }
  }
  return rankings;
}

}  // namespace

std::vector<Suspect> suspects_of(const OutputJudge& output, const ExpectedError& expected) {
  if (output.reading.allowance.bound.empty()) return {};
  std::vector<Rankings> parts(divide_up(output.got.size(), part_length));
  for_each_block(output.got.size(), part_length, [&](Index first, Index end) {
    parts[first / part_length] = rank(output, expected, first, end);
  });
  std::map<Index, bool> leads;
  for (std::size_t which = 0; which < Rankings().size(); ++which) {
    Ranking all;
    for (const Rankings& part : parts)
      for (const Ranking::Entry& entry : part[which].entries()) all.offer(entry);
    for (const Ranking::Entry& entry : all.entries())
      leads[entry.flat] |= &entry == all.entries().data();
  }
  std::vector<Suspect> suspects;
  suspects.reserve(leads.size());
  for (const auto& [flat, first] : leads) suspects.push_back({flat, first});
  return suspects;
}

}  // namespace lastbit
