#include "reference/ops/attention/attention.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "reference/ops/attention/key_run.hpp"
#include "reference/ops/attention/ties.hpp"
#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

// Owns the tensors of a problem.
struct Inputs {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor mask;
  Tensor bias;
  Tensor kv_start;
  Tensor kv_end;
  AttentionProblem problem{q, k, v};

  Inputs(Tensor queries, Tensor keys, Tensor values)
      : q(std::move(queries)), k(std::move(keys)), v(std::move(values)) {}
  void set_mask(Tensor tensor) { problem.mask = &(mask = std::move(tensor)); }
  void set_bias(Tensor tensor) { problem.bias = &(bias = std::move(tensor)); }
  void set_range(const std::vector<double>& starts, const std::vector<double>& ends) {
    problem.kv_start = &(kv_start = vector_of(DType::i32, starts));
    problem.kv_end = &(kv_end = vector_of(DType::i64, ends));
  }
};

Tensor one_head(DType dtype, Index depth, const std::vector<double>& values) {
  return {dtype, {1, 1, std::ssize(values) / depth, depth}, values};
}

// D = 1 and q = 1, so the keys are the scores.
Inputs with_scores(DType dtype, const std::vector<double>& scores,
                   const std::vector<double>& values) {
  return {one_head(dtype, 1, {1}), one_head(dtype, 1, scores), one_head(dtype, 1, values)};
}

Inputs random_inputs(Random& random, DType dtype, const Shape& q, const Shape& k, double size = 2) {
  return {random.uniform(dtype, q, -size, size), random.uniform(dtype, k, -size, size),
          random.uniform(dtype, k, -1, 1)};
}

void expect_outputs(const Inputs& inputs, const std::vector<double>& y,
                    const std::vector<double>& lse = {}) {
  for (const auto function : {attention, attention_by_definition}) {
    const AttentionTruth truth = function(inputs.problem);
    expect_values(truth.y, y);
    if (!lse.empty()) expect_values(truth.lse, lse);
  }
}

void expect_fast_path_matches(const Inputs& inputs) {
  const AttentionTruth defined = attention_by_definition(inputs.problem);
  on_each_instruction_set([&] {
    const AttentionTruth fast = attention(inputs.problem);
    expect_matches(fast.y, defined.y);
    expect_matches(fast.lse, defined.lse);
  });
}

// One line for each query, with x for a visible key.
std::string picture(const AttentionProblem& problem, Index batch = 0, Index head = 0) {
  validate(problem);
  std::string text;
  std::vector<double> biases(problem.keys());
  for (Index query = 0; query < problem.queries(); ++query) {
    problem.key_biases({batch, head, query}, biases);
    if (query > 0) text += ' ';
    for (const double bias : biases) text += bias == -inf ? '.' : 'x';
  }
  return text;
}

Inputs zeros(const Shape& q, const Shape& k) {
  return {Tensor(DType::f32, q), Tensor(DType::f32, k), Tensor(DType::f32, k)};
}

TEST(Attention, CausalityAndWindows) {
  Inputs inputs = zeros({1, 1, 3, 1}, {1, 1, 5, 1});
  AttentionProblem& problem = inputs.problem;
  problem.causal = Causal::top_left;
  EXPECT_EQ(picture(problem), "x.... xx... xxx..");
  problem.causal = Causal::bottom_right;
  EXPECT_EQ(picture(problem), "xxx.. xxxx. xxxxx");
  problem.window = {1, 7};
  EXPECT_EQ(picture(problem), ".xx.. ..xx. ...xx");
  problem.causal = Causal::none;
  problem.window = {0, 1};
  EXPECT_EQ(picture(problem), "xx... .xx.. ..xx.");
  problem.window_from_end = true;
  EXPECT_EQ(picture(problem), "..xx. ...xx ....x");
  problem.window = {INT64_MAX, INT64_MAX};
  EXPECT_EQ(picture(problem), "xxxxx xxxxx xxxxx");
}

TEST(Attention, KvEndMovesTheBottomRightCorner) {
  Inputs inputs = zeros({2, 1, 3, 1}, {2, 1, 5, 1});
  inputs.problem.causal = Causal::bottom_right;
  inputs.set_range({1, 4}, {3, 2});
  EXPECT_EQ(picture(inputs.problem, 0), "..... .x... .xx..");
  EXPECT_EQ(picture(inputs.problem, 1), "..... ..... .....");
}

TEST(Attention, MasksAndBiasesBroadcast) {
  Inputs inputs = zeros({2, 2, 2, 1}, {2, 1, 3, 1});
  inputs.set_mask(Tensor(DType::boolean, {3}, {1, 0, 1}));
  inputs.set_bias(Tensor(DType::e5m2, {2, 2, 1}, {0, -57344, -inf, 0}));
  EXPECT_EQ(picture(inputs.problem, 1, 0), "x.x x.x");
  EXPECT_EQ(picture(inputs.problem, 1, 1), "... x.x");
  inputs.set_bias(Tensor(DType::f64, {}, {1}));
  inputs.set_mask(Tensor(DType::boolean, {2, 1, 1, 1}, {0, 1}));
  EXPECT_EQ(picture(inputs.problem, 0, 1), "... ...");
  EXPECT_EQ(picture(inputs.problem, 1, 1), "xxx xxx");
}

TEST(Attention, QueryHeadsShareKeyHeads) {
  Inputs inputs = zeros({1, 4, 1, 1}, {1, 2, 1, 1});
  inputs.v = Tensor(DType::f32, {1, 2, 1, 1}, {3, 5});
  expect_outputs(inputs, {3, 3, 5, 5}, {0, 0, 0, 0});
}

TEST(Attention, KnownValuesWithAnIrrationalScale) {
  // The scores are 1/sqrt(2) and 0, so y holds the logistic function of that and of its negative.
  const Inputs inputs(one_head(DType::f64, 2, {1, 0}), one_head(DType::f64, 2, {1, 0, 0, 0}),
                      one_head(DType::f64, 2, {1, 0, 0, 1}));
  expect_outputs(inputs, {0.6697615493266569, 0.33023845067334306}, {1.1079403076572498});
}

TEST(Attention, NoVisibleKeyGivesZero) {
  expect_outputs(zeros({1, 1, 1, 2}, {1, 1, 0, 2}), {0, 0}, {-inf});
  for (const DType dtype : wide_dtypes)
    expect_outputs(with_scores(dtype, {-inf}, {nan}), {0}, {-inf});
  expect_outputs(zeros({0, 2, 3, 4}, {0, 1, 3, 4}), {});
  expect_outputs(zeros({1, 0, 3, 4}, {1, 0, 3, 4}), {});
  expect_outputs(zeros({1, 2, 0, 4}, {1, 1, 3, 4}), {});
}

TEST(Attention, NonFiniteScoresAndValues) {
  for (const DType dtype : wide_dtypes) {
    expect_outputs(with_scores(dtype, {2, -inf}, {3, nan}), {3}, {2});
    expect_outputs(with_scores(dtype, {2, inf}, {3, 3}), {nan}, {nan});
    expect_outputs(with_scores(dtype, {2, nan}, {3, 3}), {nan}, {nan});
    expect_outputs(with_scores(dtype, {2, -9000}, {3, -inf}), {-inf}, {2});
    expect_outputs(with_scores(dtype, {2, -9000}, {inf, -inf}), {nan}, {2});
    Inputs hidden = with_scores(dtype, {2, nan, nan}, {3, inf, nan});
    hidden.set_mask(Tensor(DType::boolean, {3}, {1, 0, 1}));
    hidden.set_range({0}, {2});
    expect_outputs(hidden, {3}, {2});
  }
}

TEST(Attention, AFarKeyBreaksATieOrSignsAZero) {
  for (const DType dtype : wide_dtypes)
    for (const double far : {-1e9, -double{FLT_MAX}, -DBL_MAX}) {
      const double next = format_of(dtype).step(1, 1);
      // Two different keys have the score 3/sqrt(3), and their values average to a midpoint or 0.
      Inputs inputs(one_head(dtype, 3, {1, 1, 1}), one_head(dtype, 3, {1, 2, 0, 0, 0, 3, 1, 0, 0}),
                    one_head(dtype, 3, {1, 1, 1, next, next, -1, 2, 0, -2}));
      inputs.set_bias(vector_of(DType::f64, {0, 0, far}));
      expect_outputs(inputs, {next, 1, -0.0});
      inputs.set_bias(vector_of(DType::f64, {0, 0, -inf}));
      expect_outputs(inputs, {1, 1, 0});
      EXPECT_EQ(attention(inputs.problem).y.offset[0], 0.5);
    }
}

TEST(Attention, GroupsWithOneMeanAreExact) {
  const double next = 1 + 0x1p-7;
  expect_outputs(with_scores(DType::bf16, {1, 2, 1, 2}, {1, 1, next, next}), {1});
  const Inputs cancelling = with_scores(DType::f64, {1, 2, 1, 2}, {5, 7, -5, -7});
  expect_outputs(cancelling, {0});
  EXPECT_TRUE(attention(cancelling.problem).y.is_exact(0));
}

TEST(Attention, LseOnAMidpointIsLiftedByAnyOtherKey) {
  Inputs inputs = with_scores(DType::f32, {1, 0}, {1, 1});
  inputs.set_bias(vector_of(DType::f32, {0x1p-24, -inf}));
  expect_outputs(inputs, {1}, {1});
  inputs.set_bias(vector_of(DType::f32, {0x1p-24, -FLT_MAX}));
  expect_outputs(inputs, {1}, {1 + 0x1p-23});
  inputs.set_bias(vector_of(DType::f32, {-1, -1e9}));
  expect_outputs(inputs, {1}, {0});
}

TEST(Attention, PastThePrecisionLimitAnElementIsUndecided) {
  // With scores j * 2^-2000 and v the n-th difference's coefficients, y is near 2^(-2000 n).
  const auto difference = [](int order) {
    std::vector<double> steps;
    std::vector<double> coefficients = {1};
    for (int j = 0; j <= order; ++j) steps.push_back(j * 0x1p-1000);
    for (int j = 0; j < order; ++j)
      coefficients.push_back(-coefficients[j] * (order - j) / (j + 1));
    Inputs inputs = with_scores(DType::f64, steps, coefficients);
    inputs.problem.scale = 0x1p-1000;
    return attention(inputs.problem).y;
  };
  expect_values(difference(7), {-0.0});
  EXPECT_EQ(difference(9).undecided, std::vector<Index>{0});
}

TEST(Attention, FastPathMatchesOnRandomOptions) {
  Random random(1);
  for (int round = 0; round < 48; ++round) {
    const Index depth = 1 + random.below(11);
    const Index keys = 1 + random.below(20);
    Inputs inputs =
        random_inputs(random, wide_dtypes[round % 4], {2, 2, 3, depth},
                      {2, 1 + random.below(2), keys, depth}, random.one_of({0.01, 2, 2, 30}));
    inputs.problem.causal = static_cast<Causal>(random.below(3));
    if (random.below(3) == 0) inputs.problem.window = {random.below(6) - 1, random.below(6) - 1};
    if (random.below(3) == 0) inputs.problem.scale = random.one_of({0, -0.3, 1});
    if (random.below(3) == 0)
      inputs.set_range({0, std::floor(keys / 3.0)}, {keys - 1.0, keys + 0.0});
    if (random.below(3) == 0)
      inputs.set_mask(generate(DType::boolean, {3, keys}, [&] { return random.below(4) != 0; }));
    if (random.below(2) == 0)
      inputs.set_bias(generate(DType::f32, {2, 1, keys}, [&] {
        return random.one_of({0, random.uniform(-3, 3), -195, -740, -1e9, -FLT_MAX, -inf});
      }));
    for (Tensor* tensor : {&inputs.q, &inputs.k, &inputs.v})
      if (random.below(5) == 0)
        tensor->set(random.below(tensor->size()), random.one_of({inf, -inf, nan}));
    expect_fast_path_matches(inputs);
  }
}

TEST(Attention, FastPathMatchesAcrossTilesAndLongRows) {
  Random random(2);
  for (const DType dtype : {DType::bf16, DType::f64}) {
    Inputs tall = random_inputs(random, dtype, {1, 2, 130, 2}, {1, 1, 140, 2});
    tall.problem.causal = Causal::bottom_right;
    tall.problem.window = {5, -1};
    expect_fast_path_matches(tall);
    expect_fast_path_matches(random_inputs(random, dtype, {1, 1, 1, 33}, {1, 1, 600, 33}));
  }
}

TEST(Attention, FastPathMatchesAtTheEndsOfEachRange) {
  Random random(3);
  for (const DType dtype : wide_dtypes) {
    const Format& format = format_of(dtype);
    const std::vector<double> sizes = {8 * format.min_subnormal(),
                                       std::sqrt(format.min_normal()),
                                       1,
                                       1000,
                                       std::sqrt(format.max),
                                       format.max / 2};
    for (const double key_size : sizes)
      for (const double value_size : sizes) {
        Inputs inputs = random_inputs(random, dtype, {1, 1, 2, 3}, {1, 1, 4, 3}, key_size);
        inputs.v = random.uniform(dtype, inputs.k.shape(), -value_size, value_size);
        expect_fast_path_matches(inputs);
      }
  }
}

TEST(Attention, FastPathMatchesBesideRoundingBoundaries) {
  // Neighbouring values with scores that are all but equal put y just off their midpoint.
  Random random(4);
  for (const DType dtype : wide_dtypes) {
    Inputs inputs = random_inputs(random, dtype, {1, 1, 96, 5}, {1, 1, 2, 5});
    for (Index d = 0; d < 5; ++d) {
      inputs.k.set(5 + d, inputs.k.at(d));
      inputs.v.set(5 + d, format_of(dtype).step(inputs.v.at(d), 1));
    }
    inputs.set_bias(
        generate(DType::f64, {96, 2}, [&] { return random.sign() * random.log_uniform(-70, 0); }));
    expect_fast_path_matches(inputs);
  }
}

TEST(Attention, FastPathMatchesOverManyRunsOfKeys) {
  // The top score rises or falls from run to run, slowly or past each step's cutoff. Halfway the
  // values grow huge, and one is not finite.
  Random random(6);
  constexpr Index keys = 700;
  for (const DType dtype : wide_dtypes)
    for (const double slope : {0.01, -0.01, 1.5}) {
      Inputs inputs = random_inputs(random, dtype, {1, 1, 3, 5}, {1, 1, keys, 5});
      double key = 0;
      inputs.set_bias(generate(DType::f32, {keys}, [&] { return slope * key++; }));
      inputs.set_mask(generate(DType::boolean, {3, keys}, [&] { return random.below(3) != 0; }));
      inputs.set_range({37}, {keys - 2});
      inputs.v.set(5 * 400, format_of(dtype).max);
      if (slope < 0) inputs.v.set(5 * 530 + 1, inf);
      expect_fast_path_matches(inputs);
    }
}

// Each key stands several times, in any order, with values that add up to nothing in column 0, to a
// midpoint's multiple in column 1 and to a constant's in column 2. The keys differ only where q is
// 0 or, if `mirrored`, by swapping two elements where q has equal ones.
Inputs tied_inputs(Random& random, DType dtype, bool mirrored) {
  constexpr Index depth = 5;
  const Format& format = format_of(dtype);
  std::vector<std::array<std::array<double, depth>, 2>> pairs;
  for (int group = 0; group < 30; ++group) {
    std::array<double, depth> key;
    for (double& element : key) element = random.uniform(-2, 2);
    for (Index copies = 1 + random.below(3); copies > 0; --copies) {
      const double value = format.round(random.sign() * random.log_uniform(-9, 9));
      pairs.push_back({key, {value, 3, 0.75, random.uniform(-1, 1), 0}});
      key[0] = random.uniform(-2, 2);
      if (mirrored) std::swap(key[1], key[2]);
      pairs.push_back({key, {-value, format.step(3, 1), 0.75, random.uniform(-1, 1), 0}});
    }
  }
  for (Index i = 1; i < std::ssize(pairs); ++i) std::swap(pairs[i], pairs[random.below(i + 1)]);
  std::array<std::vector<double>, 2> kv;
  for (const auto& pair : pairs)
    for (const int i : {0, 1}) kv[i].insert(kv[i].end(), pair[i].begin(), pair[i].end());
  const double same = random.uniform(-2, 2);
  return {one_head(dtype, depth, {0, same, same, 0.3, -1, 0, 0, 0, 0, 0}),
          one_head(dtype, depth, kv[0]), one_head(dtype, depth, kv[1])};
}

TEST(Attention, TiesAreSettledWithoutTheDefinition) {
  Random random(7);
  for (const DType dtype : wide_dtypes)
    for (const bool mirrored : {false, true}) {
      const Inputs inputs = tied_inputs(random, dtype, mirrored);
      expect_fast_path_matches(inputs);
      if (dtype == DType::f64 && mirrored) continue;
      const Index keys = inputs.problem.keys();
      std::vector<double> query(5);
      inputs.q.read(0, query);
      PreciseSoftmax softmax(query, {1, 0}, std::vector<double>(keys));
      KeyRun run(inputs.problem, {0, 0, 0}, keys);
      softmax.score(0, run.read_keys({0, keys}));
      softmax.weigh();
      const double half_step = format_of(dtype).ulp(3.0) / 2;
      const std::vector<Ball> y = {{.error = 1}, {3, half_step, 1e-30}, {}, {}, {}};
      std::vector<bool> open = {true, true, false, false, false};
      TruthBuilder truth(dtype, {5});
      settle_ties(inputs.problem, 0, softmax, y, open, truth);
      EXPECT_EQ(open, std::vector<bool>(5));
    }
}

TEST(Attention, FastPathMatchesWhereValuesAllButCancel) {
  Random random(8);
  for (const DType dtype : wide_dtypes)
    for (int round = 0; round < 12; ++round) {
      Inputs inputs = tied_inputs(random, dtype, round % 2 == 0);
      const Format& format = format_of(dtype);
      const Index keys = inputs.problem.keys();
      const Index key = random.below(keys);
      inputs.set_bias(Tensor(DType::f64, {keys}));
      if (round % 4 == 0) inputs.bias.set(key, random.one_of({0x1p-200, 0x1p-90, -inf}));
      if (round % 4 == 1) inputs.k.set(5 * key + 3, format.step(inputs.k.at(5 * key + 3), 1));
      if (round % 4 == 2) inputs.v.set(5 * key, format.step(inputs.v.at(5 * key), 1));
      // Only the faintest keys then leave anything.
      if (round % 4 == 3)
        for (Index j = 0; j < keys; ++j)
          if (inputs.k.at(5 * j + 3) == inputs.k.at(5 * key + 3))
            inputs.bias.set(j, random.one_of({-100, -101, -1e9}));
      expect_fast_path_matches(inputs);
    }
}

TEST(Attention, ATieIsNotAssumedFromRoundedScoresOrSums) {
  // The scores differ by 2^-400, and then the values' sum needs three doubles.
  const Inputs scores(one_head(DType::f64, 3, {1, 1, 1}),
                      one_head(DType::f64, 3, {1, 0x1p-70, 0x1p-400, 1, 0x1p-70, 0}),
                      one_head(DType::f64, 3, {1, -1, 0, -1, 1, 0}));
  expect_fast_path_matches(scores);
  std::vector<double> values = {-0x1p100, -1, 0x1p-100, 1, 0x1p100};
  do {
    expect_fast_path_matches(with_scores(DType::f32, {1, 1, 1, 1, 1}, values));
  } while (std::ranges::next_permutation(values).found);
}

TEST(Attention, AWholeDecodedHeadGivesTheSameEstimates) {
  Random random(9);
  const Inputs inputs = random_inputs(random, DType::bf16, {1, 1, 1, 3}, {1, 1, 9, 3});
  KeyRun run(inputs.problem, {0, 0, 0}, 9);
  const DecodedHead head = {run.read_keys({0, 9}), run.read_values({0, 9}), run.key_norms()};
  const std::vector<double> query = inputs.q.values();
  const std::vector<double> biases(9);
  const QueryInput input = {query, {1 / std::sqrt(3.0), 0}, biases.data(), 0, 9};
  const AttentionTruth truth = attention(inputs.problem);
  std::vector<Ball> y(3);
  EXPECT_NEAR(estimate_in_double_doubles(input, head, y).head, truth.lse.value(0), 1e-9);
  EXPECT_NEAR(std::ldexp(y[2].head, y[2].exponent), truth.y.value(2), 1e-9);
  std::vector<double> dots(9);
  multiply({query.data(), 1, 3}, head.keys, {dots.data(), 1, 9});
  EXPECT_NEAR(weigh_in_doubles(input, head, dots.data()).lse.head, truth.lse.value(0), 1e-9);
}

TEST(Attention, ThreadsChangeNothing) {
  Random random(5);
  const Inputs inputs = random_inputs(random, DType::f16, {2, 2, 300, 16}, {2, 1, 300, 16});
  expect_same_on_one_thread([&] { return attention(inputs.problem).y; });
}

TEST(Attention, BadInputIsNamed) {
  const auto after = [](const std::function<void(Inputs&)>& spoil) {
    Inputs inputs = zeros({1, 4, 2, 8}, {1, 2, 3, 8});
    spoil(inputs);
    return rejection([&] { attention(inputs.problem); });
  };
  EXPECT_EQ(after([](Inputs& in) { in.q = in.q.converted(DType::e4m3); }),
            "tensor 'q' must be f64, f32, f16 or bf16, not e4m3");
  EXPECT_EQ(after([](Inputs& in) { in.v = in.v.converted(DType::f16); }),
            "tensor 'v' must be f32, not f16");
  EXPECT_EQ(after([](Inputs& in) { in.q = Tensor(DType::f32, {2, 8}); }),
            "tensor 'q' must have rank 4, as [B,Hq,Sq,D], but has shape [2,8]");
  EXPECT_EQ(after([](Inputs& in) { in.q = Tensor(DType::f32, {1, 4, 2, 7}); }),
            "tensors 'q' [1,4,2,7] and 'k' [1,2,3,8] disagree on D");
  EXPECT_EQ(after([](Inputs& in) { in.q = Tensor(DType::f32, {1, 3, 2, 8}); }),
            "the 2 heads of tensor 'k' do not divide the 3 heads of tensor 'q'");
  EXPECT_EQ(after([](Inputs& in) { in.q = in.k = in.v = Tensor(DType::f32, {1, 1, 1, 0}); }),
            "tensor 'q' has shape [1,1,1,0], but D must be at least 1");
  EXPECT_EQ(after([](Inputs& in) { in.set_mask(Tensor(DType::u8, {3})); }),
            "tensor 'mask' must be bool, not u8");
  EXPECT_EQ(
      after([](Inputs& in) { in.set_bias(Tensor(DType::f32, {2, 2, 3})); }),
      "tensor 'bias' has shape [2,2,3], which does not broadcast to [B,Hq,Sq,Sk] = [1,4,2,3]");
  EXPECT_EQ(after([](Inputs& in) { in.set_range({0}, {0x1p32 + 1}); }),
            "kv_end[0] is 4294967297, outside [0, 3]");
  EXPECT_EQ(after([](Inputs& in) { in.set_range({-1}, {1}); }),
            "kv_start[0] is -1, outside [0, 3]");
  EXPECT_EQ(after([](Inputs& in) { in.problem.scale = inf; }), "scale must be finite, not inf");
  EXPECT_EQ(after([](Inputs& in) { in.problem.window = {0, -2}; }),
            "window [0, -2] has a side below -1");
}

}  // namespace
}  // namespace lastbit::testing
