// Puts each sequence's truths, bounds and expected errors in their places in the whole case's.
#include <fmt/core.h>

#include <mutex>

#include "conformance/ops/attention/sequences.hpp"
#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// One output's elements in one sequence.
struct Share {
  Sequences::Rows rows;
  Index width;

  Share(const Sequences& sequences, std::string_view output, Index sequence)
      : rows(sequences.rows_of(output, sequence)), width(sequences.width_of(output)) {}

  Index whole_of(Index flat) const { return rows.whole_of(flat / width) * width + flat % width; }

  // A row has `run` items in both. An empty part is left out.
  void scatter(const auto& own, auto&& whole, Index run) const {
    for (Index row = 0; !own.empty() && row < rows.count(); ++row)
      std::copy_n(&own[row * run], run, &whole[rows.whole_of(row) * run]);
  }
  void gather(const auto& whole, auto&& own, Index run) const {
    for (Index row = 0; row < rows.count(); ++row)
      std::copy_n(&whole[rows.whole_of(row) * run], run, &own[row * run]);
  }
};

// Long sequences take turns, since each is copied, and threads share the work of each anyway.
void for_each_sequence(const Case& problem, const Sequences& sequences,
                       const std::function<void(Index)>& visit) {
  constexpr Index long_elements = Index{1} << 21;
  const Index elements = (problem.input("q").size() + problem.input("k").size()) /
                         std::max<Index>(sequences.count(), 1);
  const Index block =
      elements > long_elements ? sequences.count() : 1 + (Index{1} << 14) / (elements + 1);
  for_each_block(sequences.count(), block, [&](Index first, Index end) {
    for (; first < end; ++first) visit(first);
  });
}

TrueTensor zeros_for(const OutputSpec& spec) {
  const auto size = static_cast<std::size_t>(element_count(spec.shape));
  return {Tensor(spec.dtype, spec.shape), zeroed_vector<double>(size), zeroed_vector<float>(size)};
}

Truth truth_of_sequence(const Truth& whole, const Sequences& sequences, Index sequence,
                        const Case& dense) {
  Truth own;
  for (const OutputSpec& spec : outputs_of(dense)) {
    const TrueTensor& from = whole.at(spec.name);
    TrueTensor& to = own[spec.name] = zeros_for(spec);
    const Share share(sequences, spec.name, sequence);
    share.gather(from.rounded.bytes(), to.rounded.bytes(), share.width * size_of(spec.dtype));
    if (!from.offset.empty()) share.gather(from.offset, to.offset, share.width);
    if (!from.radius.empty()) share.gather(from.radius, to.radius, share.width);
  }
  return own;
}

void scatter(const Allowance& own, const Share& share, Allowance& whole) {
  if (own.rules.empty()) return;
  if (!own.doubt.empty()) whole.doubt = own.doubt;
  whole.vacuity = own.vacuity;
  whole.tests_bias = own.tests_bias;
  whole.unit_length = own.unit_length;
  if (!own.lean.empty()) whole.lean.resize(whole.bound.size(), INFINITY);
  if (!own.unit_keys.empty()) whole.unit_keys.resize(whole.bound.size() / share.width);
  share.scatter(own.bound, whole.bound, share.width);
  share.scatter(own.rules, whole.rules, share.width);
  share.scatter(own.lean, whole.lean, share.width);
  share.scatter(own.unit_keys, whole.unit_keys, 1);
  for (const auto& [flat, ranges] : own.alternatives)
    whole.alternatives[share.whole_of(flat)] = ranges;
}

}  // namespace

Truth truth_by_sequence(const Case& problem, const std::function<Truth(const Case&)>& of_dense) {
  if (is_dense(problem)) return of_dense(problem);
  const Sequences sequences(problem);
  Truth truth;
  for (const OutputSpec& spec : outputs_of(problem)) truth[spec.name] = zeros_for(spec);
  std::mutex mutex;
  for_each_sequence(problem, sequences, [&](Index sequence) {
    for (const auto& [name, own] : of_dense(sequences.dense(sequence))) {
      TrueTensor& whole = truth.at(name);
      const Share share(sequences, name, sequence);
      share.scatter(own.rounded.bytes(), whole.rounded.bytes(),
                    share.width * size_of(own.rounded.dtype()));
      share.scatter(own.offset, whole.offset, share.width);
      share.scatter(own.radius, whole.radius, share.width);
      const std::scoped_lock lock(mutex);
      for (const Index flat : own.undecided) whole.undecided.push_back(share.whole_of(flat));
    }
  });
  for (auto& [name, whole] : truth) std::ranges::sort(whole.undecided);
  return truth;
}

Allowances allow_by_sequence(const Case& problem, const Truth& truth,
                             const std::function<Allowances(const Case&, const Truth&)>& of_dense) {
  if (is_dense(problem)) return of_dense(problem, truth);
  const Sequences sequences(problem);
  Allowances allowances;
  for (const auto& [name, own] : truth)
    allowances[name] = {zeroed_vector<double>(own.rounded.size()),
                        std::vector<Rule>(own.rounded.size())};
  std::mutex mutex;
  for_each_sequence(problem, sequences, [&](Index sequence) {
    const Case dense = sequences.dense(sequence);
    const Allowances parts = of_dense(dense, truth_of_sequence(truth, sequences, sequence, dense));
    const std::scoped_lock lock(mutex);
    for (const auto& [name, own] : parts)
      scatter(own, {sequences, name, sequence}, allowances.at(name));
  });
  return allowances;
}

ExpectedErrors expect_by_sequence(
    const Case& problem, const std::function<ExpectedErrors(const Case&)>& of_dense,
    const std::function<RowGuess(std::string_view, Index, Index)>& guess) {
  if (is_dense(problem)) return of_dense(problem);
  const auto sequences = std::make_shared<const Sequences>(problem);
  ExpectedErrors errors;
  for (const OutputSpec& spec : outputs_of(problem)) {
    const auto of_row = [=, name = spec.name, width = spec.shape.back()](Index row) {
      const Index sequence = sequences->place_of(name, row * width).sequence;
      return guess(name, sequences->queries(sequence), sequences->stored_keys(sequence).size());
    };
    const auto walk = [=, name = spec.name](std::span<const Index> flats) {
      // For each sequence, its own positions in order, and where each was asked for.
      std::map<Index, std::map<Index, std::size_t>> asked;
      for (std::size_t i = 0; i < flats.size(); ++i) {
        const auto [sequence, flat] = sequences->place_of(name, flats[i]);
        asked[sequence][flat] = i;
      }
      std::vector<double> all(flats.size());
      for (const auto& [sequence, places] : asked) {
        std::vector<Index> own;
        for (const auto& [flat, i] : places) own.push_back(flat);
        const Case dense = sequences->dense(sequence);
        const std::vector<double> found = of_dense(dense).at(name).of(own);
        for (std::size_t i = 0; i < own.size(); ++i) all[places.at(own[i])] = found[i];
      }
      return all;
    };
    errors[spec.name] = {of_row, walk};
  }
  return errors;
}

std::string explain_by_sequence(const Case& problem, std::string_view output, Index flat,
                                decltype(Operation::explain) of_dense) {
  if (is_dense(problem)) return of_dense(problem, output, flat);
  const Sequences sequences(problem);
  const Sequences::Place place = sequences.place_of(output, flat);
  return fmt::format("in sequence {}, taken alone: {}", place.sequence,
                     of_dense(sequences.dense(place.sequence), output, place.flat));
}

}  // namespace lastbit
