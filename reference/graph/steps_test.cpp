#include "reference/graph/steps.hpp"

#include <gmock/gmock.h>

#include "reference/exact/interval.hpp"
#include "reference/testing.hpp"

namespace lastbit {
namespace {

using Exact = int (*)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);

int sigmoid(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t mode) {
  mpfr_neg(y, x, mode);
  mpfr_exp(y, y, mode);
  mpfr_add_ui(y, y, 1, mode);
  return mpfr_ui_div(y, 1, y, mode);
}

int softplus(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t mode) {
  mpfr_exp(y, x, mode);
  return mpfr_log1p(y, y, mode);
}

const std::map<Step, Exact> functions = {
    {Step::exp, mpfr_exp},     {Step::expm1, mpfr_expm1}, {Step::log, mpfr_log},
    {Step::log1p, mpfr_log1p}, {Step::sqrt, mpfr_sqrt},   {Step::rsqrt, mpfr_rec_sqrt},
    {Step::sigmoid, sigmoid},  {Step::tanh, mpfr_tanh},   {Step::softplus, softplus},
    {Step::erf, mpfr_erf},     {Step::sin, mpfr_sin},     {Step::cos, mpfr_cos}};

// Infinite if only one of them is a number.
double distance(Exact exact, double x, double shift, double y) {
  BigFloat value(256, x);
  mpfr_add_d(value.get(), value.get(), shift, MPFR_RNDN);
  exact(value.get(), value.get(), MPFR_RNDN);
  if (mpfr_nan_p(value.get()) != 0) return std::isnan(y) ? 0 : INFINITY;
  mpfr_sub_d(value.get(), value.get(), y, MPFR_RNDN);
  return std::abs(mpfr_get_d(value.get(), MPFR_RNDZ));
}

TEST(GraphSteps, EachFunctionsBallHoldsItsValueAcrossTheArgumentsBall) {
  testing::Random random(1);
  for (const auto& [step, exact] : functions) {
    Balls x;
    for (int i = 0; i < 600; ++i) {
      const double centre =
          random.uniform(-1, 1) * std::exp2(i % 3 == 0 ? 30 * random.uniform(-1, 1) - 20 : 3);
      x.centres.push_back(centre);
      x.radii.push_back(i % 2 == 0 ? 0
                                   : std::abs(centre) * std::exp2(10 * random.uniform(-1, 1) - 10));
    }
    Balls y = x;
    estimate_function(step, x, y);
    int known = 0;
    for (Index i = 0; i < x.size(); ++i) {
      const auto [centre, radius] = y.view()[i];
      if (radius == INFINITY) continue;
      ++known;
      for (const double side : {-1.0, 0.3, 1.0})
        ASSERT_LE(distance(exact, x.centres[i], side * x.radii[i], centre), radius)
            << name_of(step) << " of " << x.centres[i] << " within " << x.radii[i];
      if (x.radii[i] > 0 || !is_finite(centre)) continue;
      ASSERT_LE(radius, 0x1p-42 * std::abs(centre) + 0x1p-80) << name_of(step) << x.centres[i];
    }
    EXPECT_GT(known, 500) << name_of(step);
  }
}

// Whatever arguments are drawn from the balls, the result lies in the step's ball.
TEST(GraphSteps, EachBallHoldsTheResultOfAnyArgumentsWithinTheirs) {
  using enum Step;
  constexpr Index length = 6;
  testing::Random random(2);
  for (const Step step :
       {abs, add, multiply, divide, maximum, minimum, less, less_equal, equal, floor, nearest,
        narrow, sum, variance, logsumexp, cumsum, cumprod, top, top_index}) {
    const bool reduces = step == sum || step == variance || step == logsumexp;
    Index known = 0;
    for (int trial = 0; trial < 200; ++trial) {
      const Index ranks = step == top || step == top_index ? 1 + trial % 3 : length;
      const GraphNode node = {.step = step, .width = reduces ? 1 : ranks, .format = DType::e4m3};
      const auto result_of = [&](const std::array<Balls, 2>& given) {
        const std::array arguments = {given.data(), &given[1]};
        Balls out;
        resize(out, node.width);
        if (is_rowwise(step))
          estimate_row(node, arguments, out);
        else
          estimate_elements(node, 0, arguments, out);
        return out;
      };
      std::array<Balls, 2> wide;
      std::array<Balls, 2> drawn;
      for (std::size_t side = 0; side < wide.size(); ++side)
        for (Index i = 0; i < length; ++i) {
          const double centre =
              wide[side].centres.emplace_back(std::rint(16 * random.uniform(-1, 1)) / 4);
          const double radius =
              wide[side].radii.emplace_back(std::max(random.uniform(-1, 1) / 2, 0.0));
          drawn[side].centres.push_back(centre + radius * random.uniform(-1, 1));
          drawn[side].radii.push_back(0);
        }
      const Balls outer = result_of(wide);
      const Balls inner = result_of(drawn);
      for (Index i = 0; i < node.width; ++i) {
        if (!is_finite(outer.centres[i] + outer.radii[i])) continue;
        ++known;
        ASSERT_LE(std::abs(inner.centres[i] - outer.centres[i]), outer.radii[i] + 0x1p-40)
            << name_of(step) << ", trial " << trial;
      }
    }
    EXPECT_GT(known, 100) << name_of(step);
  }
}

TEST(GraphSteps, AClampDoesNotHideAnOverflow) {
  const Balls unknown = {{5}, {INFINITY}};
  const Balls limit = {{1}, {0}};
  Balls out = limit;
  estimate_elements({.step = Step::minimum}, 0, std::array{&unknown, &limit}, out);
  EXPECT_EQ(out.radii[0], INFINITY);
}

TEST(GraphViews, RunsVisitTheSameElementsAsPositions) {
  const NodeView view = {.shape = {2, 1, 3, 2, 2}, .strides = {0, 9, -4, 2, 1}, .offset = 8};
  const NodeView merged = view.merged();
  EXPECT_THAT(merged.shape, ::testing::ElementsAre(2, 3, 4));
  Index visited = 0;
  merged.for_each_run(3, 18, [&](Index done, Index at, Index length) {
    for (Index i = 0; i < length; ++i, ++visited) EXPECT_EQ(at + i, view.position(3 + done + i));
  });
  EXPECT_EQ(visited, 18);
}

}  // namespace
}  // namespace lastbit
