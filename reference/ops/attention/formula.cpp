#include "reference/ops/attention/formula.hpp"

#include "reference/ops/attention/broadcast_row.hpp"

namespace lastbit {
namespace {

Term given_biases(Formula& formula, const AttentionProblem& problem) {
  const Index keys = problem.keys();
  if (problem.bias == nullptr || keys == 0) return formula.add(primitive::Constant{0}, keys);
  const Index width = problem.bias->rank() == 0 ? 1 : problem.bias->extent(-1);
  const Term given = formula.looked_up(*problem.bias, width, [=](Index row) {
    return BroadcastRow(*problem.bias, problem.row_at(row)).first / width;
  });
  return width == keys ? given : columns(given, 0, keys, 0);
}

// The sink is one more key, after the others.
Index columns_of(const AttentionProblem& problem) {
  return problem.keys() + (problem.sinks != nullptr ? 1 : 0);
}

Term biases_of(Formula& formula, const AttentionProblem& problem) {
  const Index keys = problem.keys();
  Term biases = given_biases(formula, problem);
  if (problem.alibi_slopes != nullptr) {
    // A kernel may take the distance apart, into terms as large as the slope times a length.
    const Term alibi = formula.add(
        primitive::Tabulated{"ALiBi",
                             [=](Index row, std::span<double> out) {
                               problem.alibi_from(problem.row_at(row), 0, out);
                             },
                             [=](Index row) {
                               return 12 * std::abs(problem.slope_of(problem.row_at(row))) *
                                      static_cast<double>(problem.queries() + keys);
                             }},
        keys);
    biases = problem.bias == nullptr ? alibi : biases + alibi;
  }
  if (problem.sinks == nullptr) return biases;
  const Term sink =
      formula.looked_up(*problem.sinks, 1, [=](Index row) { return problem.row_at(row).head; });
  return formula.add(primitive::Arrange{{{0, keys}, {.argument = 1, .count = 1, .to = keys}}},
                     keys + 1, {biases, sink});
}

Lines lines_of(const AttentionProblem& problem, const Tensor& tensor, const Tensor* scales) {
  const Index group = problem.key_heads() == 0 ? 0 : problem.query_heads() / problem.key_heads();
  const Index keys = problem.keys();
  Lines lines = {&tensor, [rows = group * problem.queries(), keys](Index row, Index key) {
                   return key < keys ? row / rows * keys + key : -1;
                 }};
  if (scales != nullptr)
    lines.scale_of = [=](Index line) { return problem.scale_at(scales, line / keys); };
  return lines;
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
  if (problem.sinks != nullptr) sight.back() = Sight::visible;
  if (problem.mask == nullptr) return;
  const BroadcastRow flags(*problem.mask, row);
  for (Index key = reached.first; key < reached.end; ++key)
    if (problem.mask->at(flags.first + key * flags.step) == 0) sight[key] = Sight::masked;
}

}  // namespace

primitive::Scores scores_of(const AttentionProblem& problem) {
  return {&problem.q, lines_of(problem, problem.k, problem.k_scale), problem.scale};
}

Formula attention_formula(const AttentionProblem& problem) {
  Formula formula(problem.q);
  Term products = formula.add(scores_of(problem), columns_of(problem));
  if (problem.softcap) products = products.then(primitive::Cap{*problem.softcap});
  const std::vector<Term> scores = {products, biases_of(formula, problem)};
  primitive::Attend attend = {lines_of(problem, problem.v, problem.v_scale),
                              std::bind_front(look, problem)};
  formula.output("y", formula.add(attend, attend.values.width(), scores));
  attend.lse = true;
  formula.output("lse", formula.add(attend, 1, scores));
  return formula;
}

}  // namespace lastbit
