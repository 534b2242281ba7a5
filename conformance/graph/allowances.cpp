#include "conformance/graph/allowances.hpp"

#include <fmt/core.h>

#include "conformance/graph/probes.hpp"
#include "conformance/graph/ranks.hpp"
#include "conformance/judge/excess.hpp"
#include "conformance/operation/axes.hpp"
#include "reference/core/memory.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

// An error is in excess past this many times the furthest that a probe moves its element.
constexpr double limit_over_furthest = 1.25;
// Nor is it in excess below this many times a typical element's first move.
constexpr double limit_over_typical = 2.4;
// An element with no proved bound fails only at this many times its size.
constexpr double nominal_bound = 1024;
// Past this share of an output's RMS, the report says that the bound does not carry the verdict.
constexpr double wide_share = 0.02;

// The median of the positive finite values among a sample, or 0.
double median_of(Index count, const std::function<double(Index)>& value) {
  std::vector<double> sample;
  for (Index i = 0; i < count; i += count >> 12 | 1)
    if (const double own = value(i); own > 0 && own < INFINITY) sample.push_back(own);
  if (sample.empty()) return 0;
  const auto middle = sample.begin() + std::ssize(sample) / 2;
  std::ranges::nth_element(sample, middle);
  return *middle;
}

double rms_of_bounds(const Allowance& allowance) {
  const Index count = std::ssize(allowance.bound);
  std::vector<double> sample;
  for (Index i = 0; i < count; i += count >> 14 | 1) sample.push_back(allowance.bound[i]);
  return std::sqrt(profile_of(sample).squares / static_cast<double>(sample.size()));
}

class GraphAllowances {
 public:
  GraphAllowances(const Case& problem, const Truth& truth, const Contract& contract)
      : stored_(graph_of(problem)),
        graph_(stored_->graph()),
        inputs_(named_inputs(problem)),
        truth_(truth),
        arithmetic_(contract, first_format(problem), DType::f32),
        probes_(std::make_shared<Probes>(problem, truth, arithmetic_)) {}

  Allowances finish() && {
    for (const GraphTensor& output : graph_.outputs) {
      Allowance& own = allowances_[output.name];
      own.bound = zeroed_vector<double>(element_count(output.shape));
      own.rules.resize(own.bound.size());
    }
    fill_bounds();
    fill_leans();
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      Allowance& own = allowances_.at(graph_.outputs[i].name);
      if (own.bound.empty()) continue;
      const double rms = rms_of(truth_.at(graph_.outputs[i].name).rounded);
      if (is_float(graph_.outputs[i].type))
        add_expected(i, rms, own);
      else if (rms_of_bounds(own) > std::max(rms / 10, 1.0))
        own.doubt = "the contract's bound on an integer output is too wide to show anything";
    }
    return std::move(allowances_);
  }

 private:
  void fill_bounds() {
    RankingWalk walk(graph_, inputs_, arithmetic_, products_in(truth_));
    walk.run([&](std::size_t output, Index first, const Balls& balls) {
      Allowance& own = allowances_.at(graph_.outputs[output].name);
      std::ranges::copy(balls.radii, own.bound.begin() + first);
      if (greatest_of(balls.radii) < INFINITY) return;
      for (Index flat = first; flat < first + balls.size(); ++flat)
        if (!is_finite(own.bound[flat])) excuse(own, flat);
    });
    for (const GraphTensor& output : graph_.outputs) {
      Allowance& own = allowances_.at(output.name);
      for (const Index flat : truth_.at(output.name).undecided) excuse(own, flat);
      if (is_fp8(output.type)) excuse_overflows(truth_.at(output.name), own);
      for (Index flat = 0;
           graph_.has(Step::top_index) && !is_float(output.type) && flat < std::ssize(own.rules);
           ++flat) {
        if (own.rules[flat] != Rule::excused) continue;
        std::vector<AcceptedRange> choices = walk.choices_at(output.node, flat);
        if (choices.empty()) continue;
        own.rules[flat] = Rule::bounded;
        own.alternatives[flat] = std::move(choices);
      }
    }
  }

  static void excuse(Allowance& own, Index flat) {
    own.bound[flat] = 0;
    own.rules[flat] = Rule::excused;
  }

  // Some casts to FP8 saturate, and others give a NaN or an infinity.
  static void excuse_overflows(const TrueTensor& truth, Allowance& own) {
    for (Index flat = 0; flat < truth.rounded.size(); ++flat)
      if (!is_finite(truth.rounded.at(flat))) excuse(own, flat);
  }

  // A product gathers so many roundings that its lean would be no less than its bound.
  void fill_leans() {
    const GraphTensor& first = graph_.outputs.front();
    Allowance& y = allowances_.at(first.name);
    y.tests_bias = is_float(first.type) &&
                   format_of(first.type).fraction_bits < arithmetic_.compute.fraction_bits;
    if (!y.tests_bias || graph_.has(Step::product) ||
        !(graph_.has(Step::storable) || graph_.has(Step::softmax)))
      return;
    Arithmetic leaning = arithmetic_;
    leaning.for_lean = true;
    y.lean = zeroed_vector<double>(y.bound.size());
    KernelWalk(graph_, inputs_, leaning, products_in(truth_))
        .run([&](std::size_t output, Index at, const Balls& balls) {
          if (output == 0) std::ranges::copy(balls.radii, y.lean.begin() + at);
        });
  }

  // In a deep graph the worst case may overflow, or divide by zero, where no real kernel comes near
  // that. Such an element is judged after all if no probe has trouble with it.
  bool judge_unbounded(std::size_t output, double rms, Allowance& own) {
    const TrueTensor& truth = truth_.at(graph_.outputs[output].name);
    const auto size_at = [&](Index flat) { return std::abs(truth.rounded.at(flat)) + rms; };
    std::vector<Index> open;
    for (Index flat = 0; flat < std::ssize(own.rules); ++flat)
      if (own.rules[flat] == Rule::excused && is_finite(size_at(flat)) &&
          !std::ranges::binary_search(truth.undecided, flat))
        open.push_back(flat);
    for (int turn = 1; turn <= Probes::most && !open.empty(); ++turn) {
      if (probes_->count() < turn) probes_->add_one();
      std::erase_if(open, [&](Index flat) {
        return probes_->responses(output)[flat] * probes_->unit(output) >= size_at(flat);
      });
    }
    for (const Index flat : open) {
      own.rules[flat] = Rule::bounded;
      own.bound[flat] = nominal_bound * size_at(flat);
      if (!own.lean.empty()) own.lean[flat] = own.bound[flat];
    }
    return !open.empty();
  }

  void add_expected(std::size_t output, double rms, Allowance& own) {
    const GraphTensor& tensor = graph_.outputs[output];
    // Beside a truth that is all zero, any sound error would count as large.
    if (rms > 0) own.vacuity = Vacuity::tenth_of_rms;
    const bool is_unbounded = judge_unbounded(output, rms, own);
    const double width = rms_of_bounds(own);
    const double u = format_of(tensor.type).unit_roundoff();
    if (!is_unbounded && width <= std::max(4 * u, 256 * arithmetic_.u_c) * rms) return;
    if (probes_->count() == 0) probes_->add_one();
    // A truth of zero may come out as the doubles' own noise, which is far below a probe's moves.
    const std::vector<float>& moves = probes_->responses(output);
    if (rms < 0x1p-24 * probes_->unit(output) *
                  median_of(std::ssize(moves), [&](Index i) { return moves[i]; }))
      own.vacuity = Vacuity::never;
    if (is_unbounded || (own.vacuity != Vacuity::never && width > wide_share * rms))
      own.note =
          fmt::format("the proved bound of {} is wide, so the verdict rests on the expected error",
                      tensor.name);
    own.expected = ExpectedError{.guess = guess_for(output, rms, own, is_unbounded),
                                 .until = refinement_for(output)};
  }

  // One probe gives the typical share of the bound, which clears most sound results.
  std::function<RowGuess(Index)> guess_for(std::size_t output, double rms, const Allowance& own,
                                           bool is_unbounded) const {
    const Index count = std::ssize(own.bound);
    const double typical = median_of(count, [&](Index flat) { return own.bound[flat]; });
    RowGuess guess = {.spread = typical > 0 ? rms / typical : 0};
    if (!is_unbounded) {
      guess.least = limit_over_typical / most_over_expected * probes_->unit(output) *
                    median_of(count, [&](Index flat) {
                      return probes_->responses(output)[flat] / own.bound[flat];
                    });
    }
    return [guess](Index) { return guess; };
  }

  decltype(ExpectedError::until) refinement_for(std::size_t output) const {
    return
        [output, probes = probes_](std::span<const Index> flats, std::span<const double> needed) {
          std::vector<double> errors(flats.size());
          for (;; probes->add_one()) {
            for (std::size_t i = 0; i < flats.size(); ++i)
              errors[i] = limit_over_furthest / most_over_expected * probes->unit(output) *
                          probes->responses(output)[flats[i]];
            if (probes->count() == Probes::most ||
                std::ranges::equal(errors, needed, std::greater_equal()))
              return errors;
          }
        };
  }

  std::shared_ptr<const StoredGraph> stored_;
  const Graph& graph_;
  NamedInputs inputs_;
  const Truth& truth_;
  Arithmetic arithmetic_;
  std::shared_ptr<Probes> probes_;
  Allowances allowances_;
};

}  // namespace

Allowances allowances_of_graph(const Case& problem, const Truth& truth, const Contract& contract) {
  if (!contract.exact) return GraphAllowances(problem, truth, contract).finish();
  Allowances allowances;
  for (const auto& [name, own] : truth) allowances[name] = {};
  return allowances;
}

}  // namespace lastbit
