// Attention's formula against its tuned code, and Attend where the tuned code does not reach.
#include <set>

#include "conformance/formula/bound.hpp"
#include "conformance/generate/fit.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/formulas.hpp"
#include "conformance/testing/helpers.hpp"
#include "reference/formula/truth.hpp"

namespace lastbit::testing {
namespace {

void expect_same_bits(const TrueTensor& general, const TrueTensor& tuned) {
  ASSERT_THAT(general.undecided, IsEmpty());
  ASSERT_THAT(tuned.undecided, IsEmpty());
  for (Index i = 0; i < tuned.rounded.size(); ++i) {
    ASSERT_EQ(general.rounded.bits(i), tuned.rounded.bits(i)) << "at " << i;
    if (!std::isfinite(tuned.rounded.at(i))) continue;
    ASSERT_LE(std::abs(general.value(i) - tuned.value(i)),
              general.uncertainty(i) + tuned.uncertainty(i))
        << "at " << i;
  }
}

bool is_near(double general, double tuned) {
  return general == tuned || std::abs(general - tuned) <= std::abs(tuned) / 100;
}

void expect_same_allowance(const Allowance& general, const Allowance& tuned, Index size) {
  ASSERT_EQ(general.vacuity, tuned.vacuity);
  ASSERT_EQ(general.tests_bias, tuned.tests_bias);
  ASSERT_EQ(general.unit_length, tuned.unit_length);
  for (Index i = 0; i < size; ++i) {
    ASSERT_EQ(general.rule_at(i), tuned.rule_at(i)) << "at " << i;
    if (!is_measured(tuned.rule_at(i))) continue;
    ASSERT_PRED2(is_near, general.bound_at(i), tuned.bound_at(i)) << "at " << i;
    if (!tuned.tests_bias) continue;
    ASSERT_PRED2(is_near, general.lean[i], tuned.lean[i]) << "at " << i;
  }
  ASSERT_EQ(general.alternatives.size(), tuned.alternatives.size());
  for (const auto& [i, ranges] : tuned.alternatives) {
    const auto same = [](const AcceptedRange& a, const AcceptedRange& b) {
      return std::isnan(a.low) ? std::isnan(b.low) : a.low == b.low && a.high == b.high;
    };
    ASSERT_TRUE(std::ranges::equal(general.alternatives.at(i), ranges, same)) << "at " << i;
  }
}

// At a few elements that have a bound.
void expect_same_errors(const ExpectedError& general, const ExpectedError& tuned,
                        const Allowance& allowance) {
  const auto size = std::ssize(allowance.bound);
  std::vector<Index> flats;
  for (Index i = size / 7; i < size; i += size / 2 + 1)
    if (allowance.rule_at(i) == Rule::bounded && allowance.bound[i] > 0) flats.push_back(i);
  const std::vector<double> expected = tuned.of(flats);
  const std::vector<double> errors = general.of(flats);
  ASSERT_EQ(errors.size(), flats.size());
  for (std::size_t i = 0; i < flats.size(); ++i)
    ASSERT_PRED2(is_near, errors[i], expected[i]) << "expected error at " << flats[i];
}

// Between them they have every convention and every kind of arithmetic.
std::vector<Contract> contracts() {
  std::vector<Contract> all;
  for (const char* name : {"default", "flash", "jax", "strict", "torch", "mi300", "exact"})
    all.push_back(shipped_contract(name));
  Contract& narrow = all.emplace_back(shipped_contract("a100"));
  narrow.name = "TF32 operands and narrow scores";
  narrow.attention.tf32_operands = true;
  narrow.attention.scores = Working::input;
  return all;
}

class TunedAttention : public ::testing::TestWithParam<DType> {};

// Adds the rules that it met to `rules`.
void expect_same_under(const Contract& contract, const Case& problem, const Truth& plain,
                       std::set<Rule>& rules) {
  SCOPED_TRACE(contract.name);
  const Operation& tuned = operation_named("attention");
  const Operation general = without_fast_paths(tuned);
  const std::optional<Truth> moved = tuned.conventional_truth(problem, contract);
  const Truth& truth = moved ? *moved : plain;
  if (moved)
    expect_same_bits(general.conventional_truth(problem, contract).value().at("y"), truth.at("y"));
  const Allowances allowed = tuned.allow(problem, truth, contract);
  const ExpectedErrors errors = general.expect(problem, contract);
  for (const auto& [name, own] : general.allow(problem, truth, contract)) {
    SCOPED_TRACE(name);
    expect_same_allowance(own, allowed.at(name), truth.at(name).rounded.size());
    rules.insert(own.rules.begin(), own.rules.end());
    // Keys whose scores agree to half a roundoff count as one. In f64 that turns on the order of a
    // dot product's terms.
    if (first_format(problem) != DType::f64)
      expect_same_errors(errors.at(name), tuned.expect(problem, contract).at(name), own);
  }
}

// Each case takes half of the contracts, and the other half in the next format.
TEST_P(TunedAttention, HasTheTruthAndTheBoundOfItsFormula) {
  const Operation& tuned = operation_named("attention");
  const Operation general = without_fast_paths(tuned);
  const std::vector<Contract> all = contracts();
  // Every f64 element needs the definition.
  const double most_work = GetParam() == DType::f64 ? 4.5e4 : 1.3e5;
  std::size_t cases = 0;
  std::set<Rule> rules;
  for (const Recipe& recipe : select_recipes({.ops = {"attention"}, .dtypes = {GetParam()}})) {
    if (cost_of(tuned, recipe.form).work > most_work) continue;
    SCOPED_TRACE(recipe.id);
    const Case problem = recipe.build(1);
    const Truth truth = tuned.truth(problem);
    for (const auto& [name, own] : general.truth(problem)) expect_same_bits(own, truth.at(name));
    for (std::size_t i = (cases++ + static_cast<int>(GetParam())) % 2; i < all.size(); i += 2)
      expect_same_under(all[i], problem, truth, rules);
  }
  EXPECT_GE(cases, 60);
  EXPECT_THAT(rules, ::testing::UnorderedElementsAre(Rule::bounded, Rule::replaced,
                                                     Rule::nan_excused, Rule::excused));
}

INSTANTIATE_TEST_SUITE_P(All, TunedAttention,
                         ::testing::Values(DType::f64, DType::f32, DType::f16, DType::bf16),
                         [](const auto& own) { return std::string(name_of(own.param)); });

// Keys out of order, a sink and short values are plain attention on a cache that spells them out.
TEST(Attend, TakesPagesASinkAndValuesOfAnotherWidth) {
  constexpr Index rows = 5;
  constexpr Index keys = 7;
  constexpr Index depth = 6;
  constexpr Index width = 2;
  Random random(1, "attend");
  const auto drawn = [&](const Shape& shape) {
    return tabulate(DType::bf16, shape, [&](Index) { return random.bell(); });
  };
  const Tensor q = drawn({1, 1, rows, depth});
  const Tensor k = drawn({keys - 1, depth});
  const Tensor v = drawn({keys - 1, width});
  const Tensor sink = tabulate(DType::f32, {keys}, [](Index key) { return key == 0 ? 1.5 : 0; });
  const auto line_of = [](Index, Index key) { return key == 0 ? -1 : key * 5 % (keys - 1); };

  Formula formula(q);
  const Term scores = formula.add(primitive::Scores{&q, {&k, line_of}}, keys);
  const auto sees_all = [](Index, std::span<Sight> sight) {
    std::ranges::fill(sight, Sight::visible);
  };
  formula.output("y", formula.add(primitive::Attend{{&v, line_of}, sees_all}, width,
                                  {scores, formula.shared(sink)}));

  const auto spelt_out = [&](const Tensor& lines) {
    return tabulate(DType::bf16, {1, 1, keys, depth}, [&](Index flat) {
      return Lines{&lines, line_of}.at(0, flat / depth, flat % depth % lines.extent(-1));
    });
  };
  Case plain = {.op = "attention"};
  plain.inputs = {{"q", q}, {"k", spelt_out(k)}, {"v", spelt_out(v)}, {"bias", sink}};
  complete(plain);
  const Truth truth = truth_of(plain);
  const Contract contract = shipped_contract("default");
  const Allowance tuned = allow_attention(plain, truth, contract).at("y");
  const Allowance general = allowances_of(formula, contract, DType::bf16, DType::bf16).at("y");
  const std::array<OutputType, 1> type = {{{DType::bf16, {rows, width}}}};
  for (const auto truths : {truths_of, truths_by_definition}) {
    const Tensor y = truths(formula, type)[0].rounded;
    for (Index i = 0; i < y.size(); ++i) {
      const Index wide = i / width * depth + i % width;
      EXPECT_EQ(y.bits(i), truth.at("y").rounded.bits(wide));
      EXPECT_PRED2(is_near, general.bound[i], tuned.bound[wide]);
    }
  }
}

}  // namespace
}  // namespace lastbit::testing
