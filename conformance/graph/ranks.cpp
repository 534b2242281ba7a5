#include "conformance/graph/ranks.hpp"

#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

// With more, as in a constant row, the element is excused.
constexpr std::size_t most_choices = 256;

std::pair<Index, Index> source_of(const Graph& graph, Index node, Index flat) {
  while (graph.nodes[node].step == Step::copy) {
    const NodeView& view = graph.nodes[node].arguments[0];
    flat = view.position(flat);
    node = view.node;
  }
  return {node, flat};
}

}  // namespace

// The k-th greatest value lies between the k-th greatest low end and the k-th greatest high end,
// and any position whose ball meets that range may hold it.
void RankingWalk::step(Index node, Index first, BallArguments arguments, Balls& out) {
  KernelWalk::step(node, first, arguments, out);
  if (graph().nodes[node].step != Step::top_index || greatest_of(out.radii) == 0) return;
  const Balls& x = *arguments[0];
  const double widest = greatest_of(x.radii);
  if (widest == INFINITY || std::isnan(greatest_of(x.centres))) return;
  std::vector<double> lows(x.size());
  std::vector<double> highs(x.size());
  std::ranges::transform(x.centres, x.radii, lows.begin(), std::minus<>());
  std::ranges::transform(x.centres, x.radii, highs.begin(), std::plus<>());
  std::ranges::sort(lows, std::greater());
  std::ranges::sort(highs, std::greater());
  const std::vector<Index> order = ranking_of(x);
  for (Index k = 0; k < out.size(); ++k) {
    if (out.radii[k] == 0) continue;
    std::vector<AcceptedRange> choices;
    auto next = std::ranges::partition_point(
        order, [&](Index i) { return x.centres[i] - widest > highs[k]; });
    for (; next != order.end() && x.centres[*next] + widest >= lows[k] &&
           choices.size() <= most_choices;
         ++next)
      if (const auto [centre, radius] = x.view()[*next];
          centre + radius >= lows[k] && centre - radius <= highs[k])
        choices.push_back({static_cast<Wide>(*next), static_cast<Wide>(*next)});
    const std::scoped_lock lock(mutex_);
    if (choices.size() <= most_choices) choices_[{node, first + k}] = std::move(choices);
  }
}

std::vector<AcceptedRange> RankingWalk::choices_at(Index node, Index flat) const {
  const auto found = choices_.find(source_of(graph(), node, flat));
  return found == choices_.end() ? std::vector<AcceptedRange>() : found->second;
}

void refuse_repeated_ranks(const Graph& graph, const Tensors& outputs, Allowances& allowances) {
  for (const GraphTensor& output : graph.outputs) {
    const auto got = outputs.find(output.name);
    Allowance& allowance = allowances.at(output.name);
    if (got == outputs.end() || allowance.alternatives.empty()) continue;
    // For each row of the top-k and each position in it, the ranks that gave it.
    std::map<std::pair<Index, double>, std::map<Index, Index>> uses;
    for (const auto& [flat, choices] : allowance.alternatives) {
      const auto [node, at] = source_of(graph, output.node, flat);
      uses[{at / graph.nodes[node].width, got->second.at(flat)}][at] = flat;
    }
    for (const auto& [use, ranks] : uses)
      for (const auto& [rank, flat] : ranks) {
        std::vector<AcceptedRange>& choices = allowance.alternatives[flat];
        if (rank == ranks.begin()->first || choices.size() < 2) continue;
        std::erase_if(choices, [&, taken = use.second](const AcceptedRange& choice) {
          return choice.low == taken;
        });
        allowance.rules[flat] = Rule::replaced;
      }
  }
}

}  // namespace lastbit
