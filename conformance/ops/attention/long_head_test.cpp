// Attention's bound against the formula of docs/bounds.md, and one head judged in pieces.
#include <gtest/gtest.h>

#include <cmath>

#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/cutting.hpp"
#include "conformance/ops/attention/error_model.hpp"
#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

// For f32 under `default`.
constexpr Wide u_c = 0x1p-24;
constexpr Wide u_a = 0x1p-23;

Wide plain_error(const ScoredKey& key, double top, Index depth) {
  return (depth + 4) * u_a * key.magnitude +
         4 * u_c * (std::abs(key.bias) + std::abs(key.score) + std::abs(top)) + 4 * u_c;
}

struct PlainRow {
  std::vector<Wide> weights;
  std::vector<Wide> influences;
  Wide lse_bound;

  PlainRow(const std::vector<ScoredKey>& keys, Index depth) {
    const double top = std::ranges::max(keys, {}, &ScoredKey::score).score;
    Wide total = 0;
    for (const ScoredKey& key : keys)
      total += weights.emplace_back(std::exp(Wide{key.score} - top));
    Wide shrunk = 0;
    Wide growth = 0;
    for (std::size_t j = 0; j < keys.size(); ++j) {
      const Wide r = plain_error(keys[j], top, depth);
      weights[j] /= total;
      shrunk += weights[j] * std::exp(-r);
      growth += influences.emplace_back(weights[j] * std::expm1(r));
    }
    for (Wide& influence : influences) influence /= shrunk;
    lse_bound = std::log1p(growth) + u_c + (keys.size() + 4) * u_a +
                4 * u_c * std::abs(top + std::log(total));
  }
};

::testing::AssertionResult covers(double got, Wide plain, double share) {
  if (got >= plain * (1 - 1e-11) - 1e-300 && got <= plain * (1 + share) + 1e-300)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << got << " for " << plain;
}

TEST(RowWeights, FollowTheFormulaForErrorsOfEverySize) {
  const AttentionModel model(shipped_contract("default"), DType::f32, 16);
  Random random(1);
  for (int round = 0; round < 40; ++round) {
    // The errors go up to 100, which revives a weight that is 800 below the top.
    std::vector<ScoredKey> keys(round == 0 ? 2500 : 1 + random.below(20));
    const int binades = 1 + static_cast<int>(random.below(25));
    for (ScoredKey& key : keys) {
      key.bias = random.one_of({0, 0, 1.5, -790});
      key.score = key.bias + random.uniform(-9, 9);
      key.magnitude = random.log_uniform(0, binades);
    }
    const PlainRow plain(keys, 16);
    const double top = std::ranges::max(keys, {}, &ScoredKey::score).score;
    on_each_instruction_set([&] {
      EXPECT_TRUE(covers(model.weigh(keys).lse_bound, plain.lse_bound, 1e-5));
      for (std::size_t j = 0; j < keys.size(); ++j) {
        ASSERT_TRUE(covers(keys[j].error, plain_error(keys[j], top, 16), 1e-11));
        ASSERT_TRUE(covers(keys[j].weight, plain.weights[j], 1e-11));
        ASSERT_TRUE(covers(keys[j].influence, plain.influences[j], 1e-5));
      }
    });
  }
}

Case random_head(Random& random, Params params, Index batches, Index queries, Index keys) {
  const auto rows = [&](Index count) {
    return random.uniform(DType::f32, {batches, 1, count, 3}, -1, 1);
  };
  Case problem = {"case", "attention", std::move(params)};
  problem.inputs = {{"q", rows(queries)}, {"k", rows(keys)}, {"v", rows(keys)}};
  return problem;
}

void expect_row_follows_formula(const AttentionProblem& problem, const Truth& truth,
                                const Allowances& got, Index row) {
  const Index depth = problem.depth();
  std::vector<double> biases(problem.keys());
  problem.key_biases(problem.row_at(row), biases);
  std::vector<ScoredKey> keys;
  for (Index j = 0; j < problem.keys(); ++j) {
    if (biases[j] == -inf) continue;
    ScoredKey& key = keys.emplace_back(ScoredKey{j, biases[j], biases[j], 0});
    for (Index d = 0; d < depth; ++d) {
      const double term =
          scale_of(problem) * problem.q.at(row * depth + d) * problem.k.at(j * depth + d);
      key.score += term;
      key.magnitude += std::abs(term);
    }
  }
  const PlainRow plain(keys, depth);
  EXPECT_TRUE(covers(got.at("lse").bound[row], plain.lse_bound, 0.002));
  for (Index column = 0; column < depth; ++column) {
    const Wide y = truth.at("y").value(row * depth + column);
    Wide bound = 0;
    for (std::size_t j = 0; j < keys.size(); ++j) {
      const Wide v = problem.v.at(keys[j].position * depth + column);
      bound += plain.influences[j] * std::abs(v - y) +
               (2 * (u_c + (keys.size() + 4) * u_a) * plain.weights[j] + 0x1p-126) * std::abs(v);
    }
    EXPECT_TRUE(covers(got.at("y").bound[row * depth + column], bound, 0.002));
  }
}

TEST(LongHeads, HaveTheBoundOfTheFormula) {
  constexpr Index keys = 9001;
  Random random(2);
  for (int variant = 0; variant < 7; ++variant) {
    SCOPED_TRACE(variant);
    // Few queries stay in double.
    const Index queries = variant == 0 ? 2 : 30;
    Case problem = random_head(random, {{"causal", "bottom_right"}}, 1, queries, keys);
    if (variant == 2) problem.params["window"] = std::vector<Index>{1500, 0};
    if (variant == 3)
      problem.inputs["mask"] =
          generate(DType::boolean, {queries, keys}, [&] { return random.below(3) != 0; });
    // One run of keys, or of values, does not fit in float, and then a hidden one is not finite.
    if (variant == 4) problem.inputs["k"].set(20000, 0x1p-100);
    if (variant == 5) problem.inputs["v"].set(20000, 0x1p-100);
    if (variant == 6) {
      problem.inputs["kv_start"] = vector_of(DType::i32, {700});
      problem.inputs["v"].set(0, nan);
    }
    complete(problem);
    const Truth truth = truth_of(problem);
    const Allowances got = allow_attention(problem, truth, shipped_contract("default"));
    for (const Index row : {Index{0}, queries - 1})
      expect_row_follows_formula(attention_problem(problem), truth, got, row);
  }
}

// Returns the number of pieces.
std::size_t expect_pieces_see_the_same_keys(Case problem) {
  complete(problem);
  const AttentionProblem whole = attention_problem(problem);
  const Cutting cutting = cut_attention(problem, 400);
  const std::vector<Region> regions = regions_of(whole.q.shape(), cutting);
  std::vector<double> expected(whole.keys());
  std::vector<double> got(whole.keys());
  for (const Region& region : regions) {
    Case piece = {problem.id, problem.op, problem.params,
                  operation_named(problem.op).inputs_for(problem, region)};
    if (cutting.restate != nullptr) cutting.restate(problem, region, piece);
    complete(piece);
    for (Index query = 0; query < region.shape[2]; ++query) {
      whole.key_biases({region.first[0], 0, region.first[2] + query}, expected);
      attention_problem(piece).key_biases({0, 0, query}, got);
      EXPECT_EQ(got, expected);
    }
  }
  return regions.size();
}

TEST(LongHeads, AreCutAlongTheirQueries) {
  Random random(3);
  for (const char* causal : {"none", "top_left", "bottom_right"})
    for (const Index keys : {100, 310})
      for (const bool windowed : {false, true}) {
        Case problem = random_head(random, {{"causal", causal}}, 2, 300, keys);
        if (windowed) problem.params["window"] = std::vector<Index>{20, 3};
        problem.inputs["bias"] = random.uniform(DType::f32, {300, keys}, -1, 1);
        problem.inputs["kv_start"] = vector_of(DType::i32, {0, 90});
        problem.inputs["kv_end"] = vector_of(DType::i32, {keys - 7.0, keys + 0.0});
        const bool is_cut = causal[0] == 'n' ? !windowed : causal[0] == 'b' || keys > 300;
        EXPECT_EQ(expect_pieces_see_the_same_keys(problem), is_cut ? 6 : 2);
      }
  Case leaky = random_head(random, {{"causal", "top_left"}}, 1, 300, 300);
  leaky.inputs["v"].set(899, nan);
  EXPECT_EQ(expect_pieces_see_the_same_keys(leaky), 1);
}

}  // namespace
}  // namespace lastbit::testing
