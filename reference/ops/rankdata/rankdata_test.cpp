#include "reference/ops/rankdata/rankdata.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

void expect_ranks(const RankdataProblem& problem, const std::vector<double>& expected) {
  expect_values(rankdata(problem), expected);
  expect_values(rankdata_by_definition(problem), expected);
}

TEST(Rankdata, EachMethodSettlesTiesItsOwnWay) {
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::e5m2}) {
    const Tensor x = vector_of(dtype, {inf, 0.0, -0.0, format_of(dtype).min_subnormal(), inf, -1});
    expect_ranks({x, RankMethod::average}, {5.5, 2.5, 2.5, 4, 5.5, 1});
    expect_ranks({x, RankMethod::min}, {5, 2, 2, 4, 5, 1});
    expect_ranks({x, RankMethod::max}, {6, 3, 3, 4, 6, 1});
    expect_ranks({x, RankMethod::dense}, {4, 2, 2, 3, 4, 1});
    expect_ranks({x, RankMethod::ordinal}, {5, 2, 3, 4, 6, 1});
  }
}

TEST(Rankdata, NanPolicyAppliesToEachSlice) {
  const Tensor x(DType::f32, {3, 2}, {7, 3, -nan, 1, 5, 2});
  expect_ranks({x, RankMethod::min, NanPolicy::propagate, 0}, {nan, 3, nan, 1, nan, 2});
  expect_ranks({x, RankMethod::min, NanPolicy::omit, 0}, {2, 3, nan, 1, 1, 2});
}

TEST(Rankdata, FastPathMatchesTheDefinition) {
  Random random(1);
  for (const Format& format : formats)
    for (int method = 0; method < 5; ++method) {
      const Tensor x = method % 2 == 0
                           ? random.patterns(format.dtype, {2, 150, 2})
                           : generate(format.dtype, {2, 150, 2}, [&] {
                               return random.one_of({-0.0, 0.0, 1, -2, inf, random.uniform(-9, 9)});
                             });
      const RankdataProblem problem{x, static_cast<RankMethod>(method),
                                    static_cast<NanPolicy>(random.below(2)),
                                    random.below(3) == 0 ? -1 : 1};
      expect_matches_everywhere([&] { return rankdata(problem); }, rankdata_by_definition(problem));
    }
}

TEST(Rankdata, LongSlicesMatchCountsOfEachValue) {
  // The definition is quadratic, so this counts its L and T from a histogram of 700 values.
  Random random(2);
  constexpr Index length = 600'000;
  const auto value_of = [](Index level) {
    return std::ldexp(level - 300.0, std::abs(level - 300) / 9);
  };
  std::vector<Index> levels(length);
  std::vector<double> counts(700);
  for (Index& level : levels) ++counts[level = random.below(3) == 0 ? 300 : random.below(700)];
  std::vector<double> smaller(700);
  for (Index level = 1; level < 700; ++level)
    smaller[level] = smaller[level - 1] + counts[level - 1];
  std::array<Tensor, 5> expected;
  expected.fill(Tensor(DType::f64, {length + 1}));
  Tensor x(DType::f32, {length + 1});
  std::vector<double> seen(700);
  for (Index i = 0; i < length; ++i) {
    const Index level = levels[i];
    x.set(i, value_of(level));
    const double less = smaller[level];
    const std::array<double, 5> ranks = {less + (counts[level] + 1) / 2, less + 1,
                                         less + counts[level], level + 1.0, less + ++seen[level]};
    for (int method = 0; method < 5; ++method) expected[method].set(i, ranks[method]);
  }
  x.set(length, nan);
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor converted = x.converted(dtype);
    for (int method = 0; method < 5; ++method) {
      expected[method].set(length, nan);
      const Tensor ranks =
          rankdata({converted, static_cast<RankMethod>(method), NanPolicy::omit}).rounded;
      EXPECT_TRUE(ranks == expected[method]) << rank_method_names[method];
    }
    EXPECT_TRUE(std::ranges::all_of(rankdata({converted}).rounded.values(),
                                    [](double rank) { return std::isnan(rank); }));
  }
}

TEST(Rankdata, CloseKeysKeepTheOrderOfTheirTies) {
  Random random(3);
  for (const DType dtype : {DType::f32, DType::f64})
    for (const int reach : {300, 50'000, 1 << 22, 1 << 23})
      for (const double sign : {1, -1}) {
        const Tensor x = generate(
            dtype, {9000}, [&] { return sign * format_of(dtype).step(1, random.below(reach)); });
        const std::vector<double> values = x.values();
        std::vector<Index> order(values.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, {}, [&](Index i) { return values[i]; });
        std::vector<double> expected(values.size());
        for (Index i = 0; i < std::ssize(order); ++i) expected[order[i]] = i + 1.0;
        EXPECT_TRUE(rankdata({x, RankMethod::ordinal}).rounded.values() == expected) << reach;
      }
}

TEST(Rankdata, CrowdedKeysMatchTheDefinition) {
  Random random(4);
  // Keys that span up to four times their number are counted, and others sorted.
  for (const DType dtype : {DType::f32, DType::f64})
    for (const int reach : {1, 40, 780, 840})
      for (const double start : {0, 1, -1}) {
        const Tensor x = generate(dtype, {201}, [&] {
          return random.below(50) == 0 ? nan
                                       : format_of(dtype).step(start, random.below(reach) - 20);
        });
        for (int method = 0; method < 5; ++method) {
          const RankdataProblem problem = {x, static_cast<RankMethod>(method), NanPolicy::omit};
          on_each_instruction_set([&] {
            EXPECT_TRUE(rankdata(problem).rounded == rankdata_by_definition(problem).rounded)
                << reach << " " << rank_method_names[method];
          });
        }
      }
}

TEST(Rankdata, EmptyAndBadInput) {
  const Tensor empty(DType::f16, {3, 0});
  expect_ranks({empty}, {});
  expect_ranks({.x = empty, .axis = 0}, {});
  EXPECT_EQ(rejection([&] { rankdata({.x = empty, .axis = 2}); }),
            "axis 2 does not exist in shape [3,0]");
  EXPECT_EQ(rejection([] { rankdata({Tensor(DType::i8, {1})}); }),
            "tensor 'x' must have a float format, not i8");
}

}  // namespace
}  // namespace lastbit::testing
