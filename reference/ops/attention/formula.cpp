#include "reference/ops/attention/formula.hpp"

#include "reference/ops/attention/broadcast_row.hpp"

namespace lastbit {
namespace {

Term biases_of(Formula& formula, const AttentionProblem& problem) {
  const Index keys = problem.keys();
  if (problem.bias == nullptr || keys == 0) return formula.add(primitive::Constant{0}, keys);
  const Index width = problem.bias->rank() == 0 ? 1 : problem.bias->extent(-1);
  const Term given = formula.looked_up(*problem.bias, width, [=](Index row) {
    return BroadcastRow(*problem.bias, problem.row_at(row)).first / width;
  });
  return width == keys ? given : columns(given, 0, keys, 0);
}

void look(const AttentionProblem& problem, Index flat, std::span<Sight> sight) {
  const QueryRow row = problem.row_at(flat);
  const auto fill = [&](KeyRange keys, Sight how) {
    std::ranges::fill(sight.subspan(keys.first, keys.size()), how);
  };
  const KeyRange reached = problem.reachable_keys(row);
  std::ranges::fill(sight, Sight::absent);
  fill(problem.stored_keys(row.batch), Sight::masked);
  fill(reached, Sight::visible);
  if (problem.mask == nullptr) return;
  const BroadcastRow flags(*problem.mask, row);
  for (Index key = reached.first; key < reached.end; ++key)
    if (problem.mask->at(flags.first + key * flags.step) == 0) sight[key] = Sight::masked;
}

}  // namespace

primitive::Scores scores_of(const AttentionProblem& problem) {
  const Index group = problem.key_heads() == 0 ? 0 : problem.query_heads() / problem.key_heads();
  const auto line_of = [rows = group * problem.queries(), keys = problem.keys()](
                           Index row, Index key) { return row / rows * keys + key; };
  return {&problem.q, {&problem.k, line_of}, problem.scale};
}

Formula attention_formula(const AttentionProblem& problem) {
  Formula formula(problem.q);
  const primitive::Scores products = scores_of(problem);
  const std::vector<Term> scores = {formula.add(products, problem.keys()),
                                    biases_of(formula, problem)};
  primitive::Attend attend = {{&problem.v, products.keys.line_of}, std::bind_front(look, problem)};
  formula.output("y", formula.add(attend, attend.values.width(), scores));
  attend.lse = true;
  formula.output("lse", formula.add(attend, 1, scores));
  return formula;
}

}  // namespace lastbit
