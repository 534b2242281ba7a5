// Attention's expected error, from the scores of just the keys that each row sees.
#include "conformance/formula/attention_expected.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "reference/ops/attention/formula.hpp"

namespace lastbit {
namespace {

// A case under one contract.
struct Walk {
  AttentionProblem problem;
  AttentionModel model;
  primitive::Scores scores = scores_of(problem);
  Lines values = {&problem.v, scores.keys.line_of};

  WeighedRow weigh(Index row) const {
    Row biases(problem.keys());
    problem.key_biases(problem.row_at(row), biases);
    const double scale = scale_of(problem);
    Row query(problem.depth());
    scores.read_query(row, query);
    Row sizes = query;
    model.raise_query(sizes, scale);
    Row key(problem.depth());
    std::vector<ScoredKey> keys;
    for (Index position = 0; position < problem.keys(); ++position) {
      if (biases[position] == -infinity) continue;
      scores.keys.read(row, position, key);
      double dot = 0;
      for (std::size_t d = 0; d < key.size(); ++d) dot += query[d] * key[d];
      // Any other key has no weight, or leaves its row with no error to measure.
      if (const double score = scale * dot + biases[position];
          std::abs(score) <= model.safe_limit())
        keys.push_back({position, score, biases[position],
                        std::abs(scale) * model.magnitude_of(sizes, key.data())});
    }
    return {model, &scores, values, row, std::move(keys)};
  }

  // Elements of one row share its weights.
  Row errors_at(bool of_lse, std::span<const Index> flats) const {
    const Index width = of_lse ? 1 : values.width();
    Row errors;
    std::optional<WeighedRow> row;
    for (std::size_t i = 0; i < flats.size(); ++i) {
      if (i == 0 || flats[i] / width != flats[i - 1] / width) row.emplace(weigh(flats[i] / width));
      errors.push_back(of_lse ? row->error_of_lse() : row->error_of_y(flats[i] % width));
    }
    return errors;
  }

  RowGuess guess_for_y(Index row) const {
    return WeighedRow::guess_for_y(model, problem.reachable_keys(problem.row_at(row)).size());
  }
};

}  // namespace

ExpectedErrors expect_attention(const Case& problem, const Contract& contract) {
  const AttentionProblem inputs = attention_problem(problem, contract.attention.window_from_end);
  const Walk walk = {inputs, {contract, inputs.q.dtype(), inputs.depth()}};
  return {
      {"y",
       {std::bind_front(&Walk::guess_for_y, walk), std::bind_front(&Walk::errors_at, walk, false)}},
      {"lse", {WeighedRow::guess_for_lse, std::bind_front(&Walk::errors_at, walk, true)}}};
}

}  // namespace lastbit
