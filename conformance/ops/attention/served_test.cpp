#include <gtest/gtest.h>

#include "conformance/generate/fit.hpp"
#include "conformance/judge/pieces.hpp"
#include "conformance/operation/axes.hpp"
#include "conformance/operation/spread.hpp"
#include "conformance/ops/attention/gradient_errors.hpp"
#include "conformance/ops/attention/sequences.hpp"
#include "conformance/ops/formulas.hpp"
#include "conformance/shrink/dimensions.hpp"
#include "conformance/testing/helpers.hpp"
#include "conformance/trial/trial.hpp"

namespace lastbit::testing {
namespace {

std::vector<Recipe> small_recipes(const std::string& op, DType dtype,
                                  const std::vector<std::string>& sizes) {
  return select_recipes({.ops = {op}, .dtypes = {dtype}, .sizes = sizes, .features = {"all"}});
}

const std::vector<std::string> tiny = {"B=..4", "Hq=..4", "Sq=..5", "Sk=..19", "D=..8", "Dv=..8"};

void expect_same_values(const Tensor& fast, const Tensor& plain, const std::string& what) {
  for (Index flat = 0; flat < fast.size(); ++flat)
    ASSERT_TRUE(fast.at(flat) == plain.at(flat) ||
                (std::isnan(fast.at(flat)) && std::isnan(plain.at(flat))))
        << what << " at " << flat << ": " << fast.at(flat) << " and " << plain.at(flat);
}

TEST(Served, NoCaseHasAFeatureThatWasNotAskedFor) {
  const Names old_inputs = {"q", "k", "v", "mask", "bias", "kv_start", "kv_end"};
  for (const Recipe& recipe :
       select_recipes({.ops = {"attention"}, .dtypes = {DType::bf16}, .sizes = tiny})) {
    const Case problem = recipe.build(1);
    EXPECT_EQ(problem.params.size(), 3) << recipe.id;
    EXPECT_EQ(problem.input("v").shape(), problem.input("k").shape()) << recipe.id;
    EXPECT_EQ(problem.input("k").dtype(), DType::bf16) << recipe.id;
    for (const auto& [name, tensor] : problem.inputs) EXPECT_THAT(old_inputs, Contains(name));
  }
  for (const Recipe& recipe : select_recipes({.ops = {"attention"},
                                              .dtypes = {DType::bf16},
                                              .sizes = tiny,
                                              .features = {"softcap"}})) {
    const Case problem = recipe.build(1);
    EXPECT_TRUE(problem.params.contains("softcap") && !problem.params.contains("order"));
    for (const auto& [name, tensor] : problem.inputs) EXPECT_THAT(old_inputs, Contains(name));
  }
}

TEST(Served, TheFastTruthIsTheFormulas) {
  const Operation plain = without_fast_paths(operation_named("attention"));
  int count = 0;
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16})
    for (const Recipe& recipe : small_recipes("attention", dtype, tiny)) {
      if (recipe.traits.feature.empty()) continue;
      const Case problem = recipe.build(2);
      const Truth fast = truth_of(problem);
      for (const auto& [name, truth] : plain.truth(problem)) {
        EXPECT_THAT(fast.at(name).undecided, IsEmpty()) << recipe.id;
        if (truth.undecided.empty())
          expect_same_values(fast.at(name).rounded, truth.rounded, recipe.id);
      }
      ++count;
    }
  EXPECT_GT(count, 250);
}

TEST(Served, TheFastGradientsAreTheDefinitions) {
  int count = 0;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16})
    for (const Recipe& recipe :
         small_recipes("attention_backward", dtype,
                       {"B=..3", "Hq=..2", "Sq=..4", "Sk=..9", "D=..8", "Dv=..8"})) {
      const Case problem = recipe.build(3);
      if (!is_dense(problem)) continue;
      const Gradients fast = attention_backward(backward_problem(problem));
      const Gradients plain = attention_backward_by_definition(backward_problem(problem));
      for (std::size_t i = 0; i < fast.size(); ++i) {
        EXPECT_THAT(fast[i].undecided, IsEmpty()) << recipe.id;
        expect_same_values(fast[i].rounded, plain[i].rounded, recipe.id);
      }
      ++count;
    }
  EXPECT_GT(count, 120);
}

// A layout moves the elements, and changes no truth and no bound.
TEST(Served, EachLayoutGivesTheDenseCasesTruthsAndBounds) {
  for (const std::string op : {"attention", "attention_backward"}) {
    const Recipe recipe = select_recipes(
        {.ops = {op}, .dtypes = {DType::bf16}, .sizes = {"Sq=7", "Sk=32", "D=8"}})[0];
    const auto sorted_results = [&](const Params& options) {
      Form form = recipe.form;
      for (const auto& [name, value] : options) form.options[name] = value;
      Recipe changed = in_form(recipe, form);
      changed.id = recipe.id;
      const Case problem = changed.build(1);
      const Truth truth = truth_of(problem);
      Row all;
      for (const auto& [name, own] :
           operation_named(op).allow(problem, truth, shipped_contract("default"))) {
        std::ranges::copy(truth.at(name).rounded.values(), std::back_inserter(all));
        std::ranges::copy(own.bound, std::back_inserter(all));
      }
      std::ranges::sort(all);
      return all;
    };
    const Row dense = sorted_results({});
    EXPECT_EQ(sorted_results({{"order", "bshd"}}), dense);
    EXPECT_EQ(sorted_results({{"kv_offsets", "given"}}), dense);
    if (op != "attention") continue;
    EXPECT_EQ(sorted_results({{"block_table", "given"}, {"q_offsets", "given"}, {"order", "bshd"}}),
              dense);
  }
}

std::vector<Case> cases_of_the_newer_operations() {
  std::vector<Case> cases;
  const auto add = [&](const std::string& op, const std::vector<std::string>& sizes) {
    for (const Recipe& recipe : small_recipes(op, DType::bf16, sizes))
      if (op != "attention" || !recipe.traits.feature.empty()) cases.push_back(recipe.build(1));
  };
  for (const char* op : {"attention", "attention_backward"}) add(op, tiny);
  add("attention_merge", {"P=..5", "rows=..6", "Dv=..4"});
  for (const char* op : {"embedding_bag", "embedding_bag_backward", "embedding_bag_update"})
    add(op, {"R=..9", "D=..4", "B=..5", "L=..20"});
  for (const char* op : {"jagged_dense_add", "dense_to_jagged", "jagged_to_padded_dense"})
    add(op, {"B=..5", "T=..20", "D=..4"});
  add("jagged_square_mul", {"B=..5", "L=..6"});
  return cases;
}

// Whatever the indices, the shapes and the inputs left out, a case is refused or can be judged.
TEST(Served, SpoiltIndicesAreRefusedOrJudged) {
  Random random(14, "spoilt indices");
  const std::vector<Case> cases = cases_of_the_newer_operations();
  int refused = 0;
  int judged = 0;
  const char* const asked = std::getenv("LASTBIT_FUZZ_ROUNDS");
  for (int round = asked != nullptr ? std::stoi(asked) : 4000; round > 0; --round) {
    Case problem = random.pick(cases);
    const auto entry =
        std::next(problem.inputs.begin(), random.integer(0, std::ssize(problem.inputs) - 1));
    Tensor& tensor = entry->second;
    if (!is_float(tensor.dtype()) && tensor.size() > 0 && random.chance(0.8)) {
      const Index flat = random.integer(0, tensor.size() - 1);
      const auto own = static_cast<Index>(tensor.at(flat));
      tensor.set_bits(flat, random.pick<Index>({own + 1, own - 1, 0, -1, -2, 2 * own, INT32_MAX,
                                                INT32_MIN, INT64_MAX, INT64_MIN, Index{1} << 32}) &
                                (~std::uint64_t{0} >> (64 - traits_of(tensor.dtype()).bits)));
    } else if (random.chance(0.2)) {
      problem.inputs.erase(entry);
    } else {
      Shape shape = tensor.shape();
      const Index axis = random.integer(0, std::ssize(shape) - 1);
      if (random.chance(0.2))
        shape.erase(shape.begin() + axis);
      else
        shape[axis] = random.pick<Index>({0, 1, shape[axis] + 1, shape[axis] / 2});
      tensor = Tensor(tensor.dtype(), shape);
    }
    if (refusal([&] { complete(problem); }) != "(accepted)") {
      ++refused;
    } else if (element_count(outputs_of(problem)[0].shape) < 100000) {
      const Tensors right = rounded_truth(Pieces(problem));
      EXPECT_NE(judge(problem, truth_of(problem), shipped_contract("default"), right).status,
                Status::fail)
          << problem.id;
      ++judged;
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(judged, 200);
}

TEST(Served, PiecesAndSecondCallsAreValidCases) {
  for (const Case& problem : cases_of_the_newer_operations()) {
    Case other = with_other_data(problem);
    EXPECT_EQ(refusal([&] { complete(other); }), "(accepted)") << problem.id;
    Case varied = operation_named(problem.op).vary(problem).changed;
    EXPECT_EQ(refusal([&] { complete(varied); }), "(accepted)") << problem.id;
    const Tensors whole = rounded_truth(Pieces(problem));
    for (const auto& [name, tensor] : rounded_truth(Pieces(problem, 1)))
      expect_same_values(tensor, whole.at(name), problem.id);
  }
}

Case three_bags() {
  return make_case("embedding_bag", {{"table", Tensor(DType::f32, {3, 8}, Row(24, 1))},
                                     {"indices", vector_of(DType::i64, {2, -1, 0, 1, 1})},
                                     {"offsets", vector_of(DType::i64, {0, 2, 3, 5})}});
}

TEST(Served, ABagIsShrunkAwayWithItsEntries) {
  const Case problem = three_bags();
  const Case smaller = without(problem, dimensions_of(problem)[2], 1, 2);
  EXPECT_THAT(smaller.input("indices").values(), ElementsAre(2, -1, 1, 1));
  EXPECT_THAT(smaller.input("offsets").values(), ElementsAre(0, 2, 4));
}

TEST(Served, SpreadRowsLiePastBothLimits) {
  const Case problem = three_bags();
  const Spread spread(problem);
  ASSERT_EQ(spread.refusal, "");
  const Tensors inputs = spread.renumbered(problem);
  EXPECT_EQ(inputs.at("indices").index_at(0), spread.length - 1);
  EXPECT_EQ(inputs.at("indices").index_at(1), -1);
  EXPECT_GT(inputs.at("indices").index_at(0) * 8, Index{1} << 32);
  EXPECT_LT(spread.length * 8, Index{3} << 31);
  EXPECT_EQ(inputs.at("offsets"), problem.input("offsets"));
}

TEST(Served, StochasticRoundingAdmitsBothNeighboursOfNamedRowsOnly) {
  const Case problem =
      make_case("embedding_bag_update", {{"table", Tensor(DType::f16, {2, 1}, {1, 1})},
                                         {"indices", vector_of(DType::i64, {0})},
                                         {"offsets", vector_of(DType::i64, {0, 1})},
                                         {"dy", Tensor(DType::f32, {1, 1}, {-0.01})}});
  const auto verdict = [&](const Row& values, const char* contract) {
    return outcome(judge(problem, truth_of(problem), shipped_contract(contract),
                         {{"new_table", Tensor(DType::f16, {2, 1}, values)}}));
  };
  constexpr double step = 0x1p-10;
  EXPECT_EQ(verdict({1, 1}, "default"), "pass");
  EXPECT_EQ(verdict({1 + step, 1}, "default"), "accuracy");
  EXPECT_EQ(verdict({1 + step, 1}, "fbgemm"), "pass");
  EXPECT_EQ(verdict({1 + 2 * step, 1}, "fbgemm"), "accuracy");
  EXPECT_EQ(verdict({1, 1 + step}, "fbgemm"), "accuracy");
}

}  // namespace
}  // namespace lastbit::testing
