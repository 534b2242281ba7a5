#include "conformance/hunt/breeder.hpp"

#include <bit>

#include "conformance/operation/operation.hpp"
#include "conformance/shrink/dimensions.hpp"

namespace lastbit {
namespace {

// A finite value near `value`, at any distance from one ULP to a few binades.
double nudged(double value, const Format& format, Random& random) {
  if (!std::isfinite(value)) return value;
  if (random.chance(1.0 / 32)) return -value;
  const Index reach = Index{1} << random.integer(0, format.fraction_bits + 2);
  const Index steps = random.integer(1, reach);
  return format.step(value, random.chance(0.5) ? steps : -steps);
}

// A position among `count`, which favours the first few.
Index favouring_first(Index count, Random& random) {
  const double draw = random.uniform();
  return static_cast<Index>(draw * draw * draw * static_cast<double>(count));
}

template <class Key, class Entry>
std::vector<const Entry*> worst_first(const std::map<Key, Entry>& entries) {
  std::vector<const Entry*> ranked;
  ranked.reserve(entries.size());
  for (const auto& [key, entry] : entries) ranked.push_back(&entry);
  std::ranges::stable_sort(ranked, std::greater(), &Entry::severity);
  return ranked;
}

// For an operation on pairs, where each element is a try of its own. Each region keeps its own
// worst pair, so that one early find does not crowd out the rest.
class PairBreeder : public Breeder {
 public:
  void learn(const Case& problem, std::span<const double> severities, Index /*family*/) override {
    op_ = problem.op;
    dtype_ = first_format(problem);
    const Tensor& a = problem.input(input_name(0));
    const Tensor& b = problem.input(input_name(1));
    for (Index i = 0; i < std::ssize(severities); ++i) {
      if (severities[i] <= entry_level_) continue;
      const Pair pair = {a.at(i), b.at(i), severities[i]};
      Pair& kept = pairs_.try_emplace({region_of(pair.a), region_of(pair.b)}, pair).first->second;
      if (pair.severity > kept.severity) kept = pair;
    }
    if (pairs_.size() <= most_regions) return;
    entry_level_ = worst_first(pairs_)[most_regions / 2]->severity;
    std::erase_if(pairs_, [&](const auto& entry) { return entry.second.severity < entry_level_; });
  }

  std::optional<Offspring> breed(Random& random) const override {
    if (pairs_.empty()) return std::nullopt;
    const std::vector<const Pair*> ranked = worst_first(pairs_);
    Tensor a(dtype_, {batch});
    Tensor b(dtype_, {batch});
    for (Index i = 0; i < batch; ++i) {
      const Pair& parent = *ranked[favouring_first(std::ssize(ranked), random)];
      const Index changed = random.integer(1, 3);
      a.set(i, (changed & 1) != 0 ? nudged(parent.a, a.format(), random) : parent.a);
      b.set(i, (changed & 2) != 0 ? nudged(parent.b, b.format(), random) : parent.b);
    }
    return Offspring{{"", op_, {}, {{input_name(0), std::move(a)}, {input_name(1), std::move(b)}}},
                     0};
  }

  // A pair's error is mostly chance, so one visit to a region says little of its worst.
  double fresh_share() const override { return 0.5; }

 private:
  static constexpr std::size_t most_regions = 256;
  static constexpr Index batch = 2048;

  struct Pair {
    double a;
    double b;
    double severity;
  };

  std::string input_name(int which) const {
    return std::string(operation_named(op_).required_inputs[which]);
  }

  // The sign and the binade. Far from 1 a kernel treats many binades alike, so there they share a
  // region, or their chance records would fill every place.
  static std::uint64_t region_of(double value) {
    const std::uint64_t leading = std::bit_cast<std::uint64_t>(value) >> 52;
    const int exponent = static_cast<int>(leading % 2048) - 1024;
    const auto distance = static_cast<unsigned>(exponent < 0 ? ~exponent : exponent);
    const std::uint64_t step = distance < 12 ? distance : 12 + distance / 256;
    return step << 2 | leading >> 10;
  }

  std::string op_;
  DType dtype_ = DType::f64;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Pair> pairs_;
  double entry_level_ = -INFINITY;
};

// For any operation: climbs from the worst case of each recipe, a few values at a time.
class CaseBreeder : public Breeder {
 public:
  void learn(const Case& problem, std::span<const double> severities, Index family) override {
    if (severities.empty()) return;
    const double severity = std::ranges::max(severities);
    const auto kept = cases_.find(family);
    // A tie replaces its parent, so that the search can drift across a plateau.
    if (severity == -INFINITY || (kept != cases_.end() && severity < kept->second.severity)) return;
    cases_[family] = {problem, severity, family};
    if (cases_.size() > most_families) cases_.erase(Index{worst_first(cases_).back()->family});
  }

  std::optional<Offspring> breed(Random& random) const override {
    if (cases_.empty()) return std::nullopt;
    const Kept& parent = *worst_first(cases_)[favouring_first(std::ssize(cases_), random)];
    Case child = parent.problem;
    std::vector<std::string> names;
    for (auto& [name, tensor] : child.inputs)
      if (is_float(tensor.dtype()) && tensor.size() > 0) names.push_back(name);
    if (names.empty()) return std::nullopt;
    const std::string name = random.pick(names);
    Tensor& tensor = child.inputs[name];
    const auto range = operation_named(child.op).signature->input(name)->range;
    const auto size_bits = static_cast<Index>(std::bit_width(std::uint64_t(tensor.size())));
    for (Index left = Index{1} << favouring_first(size_bits, random); left > 0; --left) {
      const Index flat = random.integer(0, tensor.size() - 1);
      // Starting from another element's value makes ties and near cancellations.
      const Index source = random.chance(0.25) ? random.integer(0, tensor.size() - 1) : flat;
      double value = tensor.at(source);
      if (source == flat || random.chance(0.5)) value = nudged(value, tensor.format(), random);
      tensor.set(flat, range ? std::clamp(value, (*range)[0], (*range)[1]) : value);
    }
    return Offspring{std::move(child), parent.family};
  }

 private:
  static constexpr std::size_t most_families = 8;

  struct Kept {
    Case problem;
    double severity = 0;
    Index family = 0;
  };

  std::map<Index, Kept> cases_;
};

}  // namespace

std::unique_ptr<Breeder> breeder_for(std::string_view op) {
  if (works_on_pairs(op)) return std::make_unique<PairBreeder>();
  return std::make_unique<CaseBreeder>();
}

Case narrowed_to(const Case& problem, Index flat) {
  const Shape index = unravel(flat, outputs_of(problem).front().shape);
  Case narrow = problem;
  for (std::size_t i = 0; i < dimensions_of(problem).size(); ++i) {
    const Dimension dimension = dimensions_of(narrow)[i];
    if (dimension.output_axis < 0 || dimension.reduced) continue;
    const Index kept = index[dimension.output_axis];
    narrow = without(narrow, dimension, kept + 1, dimension.extent);
    if (kept > 0) narrow = without(narrow, dimensions_of(narrow)[i], 0, kept);
  }
  return narrow;
}

}  // namespace lastbit
