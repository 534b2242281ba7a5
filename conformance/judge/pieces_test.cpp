#include <numeric>

#include "conformance/generate/fit.hpp"
#include "conformance/judge/panel.hpp"
#include "conformance/operation/axes.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

using ::testing::Each;
using ::testing::Le;

// The truth, with errors of every size and a few NaNs.
Tensors spoilt(Tensors outputs, Random& random) {
  for (auto& [name, tensor] : outputs)
    for (Index flat = 0; flat < tensor.size(); ++flat)
      if (random.chance(0.05))
        tensor.set(flat, random.chance(0.1) ? not_a_number
                                            : tensor.at(flat) * (1 + random.in_binades(-12, 1)));
  return outputs;
}

auto verdict_of(const Result& result) {
  std::vector<std::pair<std::string, Index>> findings;
  findings.reserve(result.findings.size());
  for (const Finding& finding : result.findings)
    findings.emplace_back(finding.message.substr(0, finding.message.find(" (")),
                          finding.element.value().flat);
  const Statistics& counts = result.statistics;
  return std::tuple(result.failed(), findings, result.error_map, result.notes, counts.elements,
                    counts.excused, counts.by_index, counts.wrong, result.bias.units,
                    result.bias.fingerprint);
}

TEST(Pieces, GiveTheTruthAndTheVerdictOfTheWholeCase) {
  Random random(1, "pieces");
  std::map<std::string, int> cut_cases;
  for (const Recipe& recipe : select_recipes({.dtypes = {DType::bf16, DType::e4m3}})) {
    // Bias is only sampled from a large output, and each piece starts its own sample.
    if (is_large(recipe) || (cut_cases[recipe.op] >= 20 && random.chance(0.7))) continue;
    const Case problem = recipe.build(1);
    Pieces pieces(problem, random.integer(1, 600));
    if (pieces.count() == 1) continue;
    SCOPED_TRACE(recipe.id);
    ++cut_cases[recipe.op];
    Pieces whole(problem);
    const Tensors truth = rounded_truth(whole);
    ASSERT_EQ(rounded_truth(pieces), truth);
    const Tensors outputs = spoilt(truth, random);
    const std::array submitted = {Submission{shipped_contract("default"), outputs},
                                  Submission{shipped_contract("jax"), truth}};
    const std::vector<Result> in_pieces = judge_all(pieces, submitted);
    const std::vector<Result> at_once = judge_all(whole, submitted);
    for (std::size_t i = 0; i < submitted.size(); ++i)
      ASSERT_EQ(verdict_of(in_pieces[i]), verdict_of(at_once[i]));
  }
  for (const Operation& operation : operations())
    EXPECT_EQ(cut_cases[std::string(operation.name)] > 0, operation.cutting != nullptr)
        << operation.name;
}

TEST(Pieces, AnExcerptHasItsElementsTruthAndBound) {
  Random random(1, "excerpts");
  int masked = 0;
  for (const Recipe& recipe : select_recipes({.dtypes = {DType::bf16, DType::e4m3}})) {
    if (is_large(recipe) || recipe.traits.empty || !random.chance(0.3)) continue;
    SCOPED_TRACE(recipe.id);
    const Case problem = recipe.build(1);
    const OutputSpec spec = random.pick(outputs_of(problem));
    if (element_count(spec.shape) == 0) continue;
    const Index flat = random.integer(0, element_count(spec.shape) - 1);
    Shape index = unravel(flat, spec.shape);
    const std::optional<Excerpt> part = excerpt_around(problem, spec.name, index);
    if (!part) continue;
    masked += part->problem.params != problem.params ? 1 : 0;
    const Region own =
        region_of(bound_axes(problem), first_output(problem.op), part->region, spec.name);
    for (std::size_t i = 0; i < index.size(); ++i) index[i] -= own.first[i];
    const Contract& contract = shipped_contract(random.pick<std::string>({"flash", "strict"}));
    const auto seen = [&](const Case& given, Index at) {
      const Truth truth = truth_of(given);
      const Expectation::Reading reading = Expectation(given, truth, contract).reading();
      const Allowance& allowance = reading.allowances.at(spec.name);
      return std::tuple(fmt::format("{}", reading.truth->at(spec.name).rounded.at(at) + 0.0),
                        allowance.rule_at(at), allowance.bound_at(at));
    };
    const auto [value, rule, bound] = seen(problem, flat);
    EXPECT_THAT(seen(part->problem, ravel(index, own.shape)),
                ::testing::FieldsAre(value, rule, ::testing::DoubleNear(bound, bound / 100)));
  }
  EXPECT_GT(masked, 10);
}

TEST(Pieces, AFaultInTheLastOneFailsTheCaseAndNoOtherContractExcusesIt) {
  const Case problem = recipe_named("fp8_gemm-e4m3-ragged_tiles").build(1);
  Pieces pieces(problem, 1);
  Tensors outputs = rounded_truth(pieces);
  const std::array submitted = {Submission{shipped_contract("default"), outputs}};
  EXPECT_THAT(contracts_met(pieces, submitted).front(), Contains("exact"));
  outputs["y"].set(outputs["y"].size() - 1, 1e6);
  EXPECT_THAT(judge_all(pieces, submitted).front().findings.at(0).message, HasSubstr("y[258,132]"));
  EXPECT_THAT(contracts_met(pieces, submitted).front(), IsEmpty());
}

TEST(Pieces, ShareTheOneScaleOfALargeTensor) {
  Tensor x(DType::bf16, {2049, 2048});
  x.set(0, 1);
  x.set(x.size() - 1, -896);
  Case problem = {"", "quantize", {{"block", std::vector<Index>{-1, -1}}}, {{"x", x}}};
  complete(problem);
  Pieces pieces(problem);
  ASSERT_EQ(pieces.count(), 2);
  Tensors outputs = rounded_truth(pieces);
  EXPECT_EQ(outputs["scale"].at(0), 2);
  EXPECT_EQ(outputs["y"].at(0), 0.5);
  const std::array submitted = {Submission{shipped_contract("default"), outputs}};
  const Result result = judge_all(pieces, submitted).front();
  EXPECT_EQ(result.status, Status::pass);
  EXPECT_EQ(result.statistics.elements, x.size() + 1);
}

TEST(Pieces, ALargeOutputIsCoveredByRegionsWithinTheLimit) {
  for (const Shape& shape :
       {Shape{100'000'000}, {10'000, 10'000}, {3, 5000, 7001}, {900, 3, 9000}}) {
    const Cutting cutting = {Shape(shape.size(), 1)};
    std::vector<Index> sizes;
    for (const Region& region : regions_of(shape, cutting))
      sizes.push_back(element_count(region.shape));
    EXPECT_THAT(sizes, Each(Le(cutting.most_elements)));
    EXPECT_EQ(std::reduce(sizes.begin(), sizes.end()), element_count(shape));
  }
  EXPECT_THAT(regions_of({128, 131'072}, {{1, 0}}), ::testing::SizeIs(4));
}

}  // namespace
}  // namespace lastbit::testing
