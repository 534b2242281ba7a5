#include <gtest/gtest.h>

#include "conformance/judge/error_map.hpp"
#include "conformance/judge/output_judge.hpp"
#include "conformance/ops/attention/error_model.hpp"
#include "conformance/ops/attention/spread.hpp"
#include "conformance/ops/fp8_gemm/terms.hpp"
#include "reference/testing.hpp"

// The judge's fast paths against their definitions.

namespace lastbit::testing {
namespace {

struct Output {
  TrueTensor truth;
  Allowance allowance;
  Tensor got;
};

// Truths at powers of two, ties and the ends of the range; bounds that just reach or just miss.
Output near_boundaries(DType dtype, Index size, bool may_fail, Random& random) {
  const Format& format = format_of(dtype);
  Output output = {{random.patterns(dtype, {size}), std::vector<double>(size)},
                   {.bound = std::vector<double>(size)},
                   Tensor(dtype, {size})};
  Tensor& rounded = output.truth.rounded;
  const double far = may_fail ? 0x1.8p21 : 2;
  for (Index i = 0; i < size; ++i) {
    if (random.below(3) == 0)
      rounded.set(i, random.sign() * random.one_of({0, 1, 2, 4, format.min_normal(), format.max}));
    const double right = rounded.at(i);
    output.got.set(i, right);
    if (!std::isfinite(right)) continue;
    const double offset = random.sign() * random.one_of({0, 0.25, 0x1p-45, 0x1p-12,
                                                         random.uniform(0, 0.25), 0.25 - 0x1p-40});
    const bool steps_shrink = std::abs(right) == std::exp2(std::logb(right));
    output.truth.offset[i] = steps_shrink || random.below(2) == 0 ? offset : 2 * offset;
    const double y = format.step(
        right, static_cast<Index>(random.sign() * random.one_of({0, 1, 1, 2, 4, 16, 300, far})));
    output.got.set(i, y);
    const Wide reach = std::abs(y - output.truth.value(i));
    const Wide needed = reach - format.ulp(y) * random.one_of({0.5, 0.25});
    const double factor =
        may_fail ? random.one_of({1, 1 + 0x1p-40, 1 - 0x1p-40, 0.9, 2, 0.1, 0}) : 0;
    output.allowance.bound[i] = static_cast<double>(
        std::clamp<Wide>(may_fail ? needed * factor : reach * random.uniform(1, 3), 0,
                         std::numeric_limits<double>::max()));
  }
  return output;
}

auto summary(const Output& output, bool screens) {
  const std::string name = "y";
  const Case problem = {.op = "rankdata"};
  Result result;
  const bool vacuous = OutputJudge{.name = name,
                                   .got = output.got,
                                   .format = output.got.format(),
                                   .reading = {output.truth, output.allowance},
                                   .problem = &problem,
                                   .screens = screens}
                           .judge_into(result)
                           .is_vacuous();
  std::vector<std::string> messages;
  messages.reserve(result.findings.size());
  for (const Finding& finding : result.findings) messages.push_back(finding.message);
  const Statistics& counts = result.statistics;
  return std::tuple(vacuous, messages, result.error_map, result.worst->flat, counts.elements,
                    counts.uninformative, counts.wrong, counts.max_ulp, counts.bound_used,
                    counts.histogram);
}

TEST(Screen, ChangesNoFigureOfAResult) {
  Random random(1);
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16, DType::e4m3})
    for (int trial = 0; trial < 16; ++trial) {
      Output output = near_boundaries(dtype, 3001, trial % 2 == 0, random);
      output.allowance.keeps_sign = trial / 2 % 2 == 0;
      output.allowance.vacuity = static_cast<Vacuity>(trial / 4);
      const auto plain = summary(output, false);
      on_each_instruction_set(
          [&] { EXPECT_EQ(summary(output, true), plain) << name_of(dtype) << trial; });
    }
}

TEST(Screen, ALongOutputIsJudgedAsOne) {
  constexpr Index size = 400'003;
  Output output = {{Tensor(DType::f32, {size}, std::vector<double>(size, 1.5))}};
  output.got = output.truth.rounded;
  for (const Index steps : {1, 2, 4, 3}) output.got.set(steps * 100'000, 1.5 + steps * 0x1p-23);
  const auto [vacuous, messages, map, worst, elements, uninformative, wrong, max_ulp, bound_used,
              histogram] = summary(output, true);
  EXPECT_EQ(std::tuple(worst, elements, max_ulp), std::tuple(400'000, size, 4));
  EXPECT_EQ(histogram, (std::array<Index, 8>{size - 4, 1, 1, 2}));
  ASSERT_EQ(messages.size(), 3);
  EXPECT_TRUE(messages[2].starts_with("y[200000]"));
  EXPECT_EQ(map.substr(0, 9), "x0x0x0x0.");
}

TEST(ErrorMap, ARunOfLevelsMarksAsItsElementsDo) {
  const Case problem = {.op = "fp8_gemm"};
  constexpr Index size = Index{40} * 700;
  Random random(4);
  for (int round = 0; round < 20; ++round) {
    ErrorMap by_run(&problem, {40, 700});
    ErrorMap by_element = by_run;
    for (Index first = 0; first < size; first += 200) {
      std::string levels(200, '0');
      if (random.below(9) == 0) levels[random.below(200)] += random.below(8);
      by_run.mark(first, levels);
      for (Index i = 0; i < 200; ++i) by_element.mark(first + i, levels[i]);
    }
    EXPECT_EQ(by_run.cells(), by_element.cells());
  }
}

TEST(TrueTensor, ReadsRunsAsItDoesElements) {
  Random random(4);
  for (const DType dtype : wide_dtypes) {
    const TrueTensor truth = near_boundaries(dtype, 500, false, random).truth;
    std::vector<double> values(400);
    truth.read(100, values);
    for (Index i = 0; i < 400; ++i)
      if (const auto value = static_cast<double>(truth.value(100 + i)); !std::isnan(value)) {
        EXPECT_DOUBLE_EQ(values[i], value);
      }
  }
}

void expect_ordinary_rows_match() {
  const AttentionModel model(shipped_contract("default"), DType::bf16, 16);
  Random random(5);
  for (const Index size : {1, 7, 8, 45}) {
    const double scale = random.uniform(-1, 1);
    std::vector<double> biases;
    std::vector<double> dots;
    std::vector<double> magnitudes;
    std::vector<ScoredKey> keys;
    for (Index key = 0; key < size; ++key) {
      biases.push_back(key == 0 ? 0 : random.one_of({0, 0, 1.5, -300, -inf}));
      dots.push_back(random.uniform(-9, 9));
      magnitudes.push_back(random.uniform(9, 30));
      if (biases[key] != -inf)
        keys.push_back(
            {key, scale * dots[key] + biases[key], biases[key], std::abs(scale) * magnitudes[key]});
    }
    const RowErrors plain = model.weigh(keys);
    const RowErrors fast =
        model.weigh_if_ordinary({biases, dots.data(), magnitudes.data(), scale}).value();
    const auto expect_close = [](double a, double b) { EXPECT_NEAR(a, b, 1e-12 * b); };
    EXPECT_EQ(fast.keys, plain.keys);
    for (const auto part : {&RowErrors::lse_bound, &RowErrors::leaning_share,
                            &RowErrors::top_weight, &RowErrors::mean_gap})
      expect_close(fast.*part, plain.*part);
    for (const ScoredKey& key : keys) {
      expect_close(std::exchange(dots[key.position], 0), key.influence);
      expect_close(std::exchange(magnitudes[key.position], 0), key.weight);
    }
    EXPECT_EQ(dots, std::vector<double>(size));
    EXPECT_EQ(magnitudes, dots);
    magnitudes[0] = 1e9;
    EXPECT_FALSE(model.weigh_if_ordinary({biases, dots.data(), magnitudes.data(), scale}));
  }
}

TEST(OrdinaryRows, MatchTheGeneralRule) { on_each_instruction_set(expect_ordinary_rows_match); }

TEST(Spreads, MatchTheirDefinition) {
  Random random(2);
  for (const Index depth : {1, 7, 16, 33}) {
    const Index rows = 1 + random.below(14);
    const Index keys = 1 + random.below(40) + (depth > 7 ? 2048 : 0);
    // Small integers, so that every order gives the same sum.
    const auto integers = [&](Index count) {
      return generate(DType::f64, {count},
                      [&] { return static_cast<double>(random.below(19) - 9); })
          .values();
    };
    const std::vector<double> influences = integers(rows * keys);
    const std::vector<double> v = integers(keys * depth + spread_overhang);
    const std::vector<double> y = integers(rows * depth + spread_overhang);
    std::vector<double> expected(rows * depth);
    for (Index i = 0; i < rows * depth; ++i)
      for (Index key = 0; key < keys; ++key)
        expected[i] +=
            influences[i / depth * keys + key] * std::abs(v[key * depth + i % depth] - y[i]);
    on_each_instruction_set([&] {
      std::vector<double> spreads(rows * depth);
      sum_spreads({influences.data(), rows, keys}, {v.data(), keys, depth}, y.data(),
                  spreads.data());
      EXPECT_EQ(spreads, expected);
      const auto floats = [](const auto& from) {
        return std::vector<float>(from.begin(), from.end());
      };
      std::vector<float> narrow(rows * depth);
      sum_spreads({floats(influences).data(), rows, keys}, {floats(v).data(), keys, depth},
                  floats(y).data(), narrow.data());
      EXPECT_EQ(narrow, floats(expected));
    });
  }
}

void expect_terms_match() {
  Random random(3);
  for (const DType dtype : fp8_dtypes)
    for (const Index depth : {1, 5, 70, 601}) {
      const Tensor a = random.patterns(dtype, {3, depth});
      const Tensor b = random.patterns(dtype, {21, depth});
      const Magnitudes left(a, 0, 0);
      const Magnitudes right(b, 0, 0);
      const LowestBits bits(left, right);
      std::vector<float> sums(3 * 19);
      add_magnitudes<float>(left, 0, right, 2, {sums.data(), 3, 19});
      for (Index i = 0; i < std::ssize(sums); ++i) {
        double sum = 0;
        int lowest = 40;
        for (Index k = 0; k < depth; ++k) {
          const double term = std::abs(a.at(i / 19 * depth + k) * b.at((2 + i % 19) * depth + k));
          if (!std::isfinite(term)) continue;
          sum += term;
          while (std::fmod(term, std::exp2(lowest)) != 0) --lowest;
        }
        EXPECT_NEAR(sums[i], sum, sum * static_cast<double>(depth) * 0x1p-24);
        const LowestBits::Run run(bits, i / 19, 2, 19);
        EXPECT_TRUE(run.all_multiples(i % 19, lowest));
        EXPECT_EQ(run.all_multiples(i % 19, lowest + 1), sum == 0);
      }
    }
}

TEST(GemmTerms, MatchTheirDefinition) { on_each_instruction_set(expect_terms_match); }

// Whether 16-bit integers gave the sums, which then must be close upper bounds.
bool short_sums_hold(const Tensor& a, const Tensor& b) {
  const Magnitudes left(a, 0, 0);
  const Magnitudes right(b, 0, 0);
  const Index rows = a.extent(0) - 1;
  const Index columns = b.extent(0) - 2;
  std::vector<double> exact(rows * columns);
  add_magnitudes<double>(left, 1, right, 2, {exact.data(), rows, columns});
  std::vector<float> sums(exact.size());
  const bool filled = ShortMagnitudes(left, right).fill(1, 2, {sums.data(), rows, columns});
  const double rounding = static_cast<double>(a.extent(1)) * 0x1p-24;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    EXPECT_GE(sums[i], filled ? exact[i] * (1 - rounding) : 0);
    EXPECT_LE(sums[i], filled ? exact[i] * (1 + rounding + 0x1p-10) : 0);
  }
  return filled;
}

TEST(GemmTerms, ShortIntegersGiveACloseUpperBoundOrDecline) {
  on_each_instruction_set([] {
    Random random(4);
    for (const DType dtype : fp8_dtypes)
      for (const Index depth : {1, 511, 1500}) {
        const auto operand = [&](auto value) { return generate(dtype, {21, depth}, value); };
        const Tensor largest = operand([&] { return format_of(dtype).max; });
        EXPECT_EQ(short_sums_hold(largest, largest), has_fast_shorts());
        short_sums_hold(random.patterns(dtype, {9, depth}), random.patterns(dtype, {21, depth}));
        if (depth == 1) continue;
        Tensor even =
            operand([&] { return static_cast<double>(random.below(20001) - 10000) / 97; });
        EXPECT_EQ(short_sums_hold(even, even), has_fast_shorts());
        // Rounding up would multiply this row's sums.
        for (Index k = 0; k < depth; ++k) even.set(2 * depth + k, even.format().min_subnormal());
        EXPECT_FALSE(short_sums_hold(even, largest));
      }
  });
}

}  // namespace
}  // namespace lastbit::testing
