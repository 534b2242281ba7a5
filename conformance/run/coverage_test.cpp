#include "conformance/report/coverage.hpp"

#include <atomic>

#include "conformance/io/case_file.hpp"
#include "conformance/release/merge.hpp"
#include "conformance/run/modules.hpp"
#include "conformance/run/qualify.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

// Says what the kernel does in place of giving the right answer, if anything.
using Quirk = std::function<std::optional<Execution>(const Case&)>;

Backend backend_of(const std::string& op, const Quirk& quirk, const std::string& limits = "") {
  struct Kernel : Session {
    explicit Kernel(Quirk own) : quirk(std::move(own)) {}
    Execution run(const Launch& launch) override {
      if (std::optional<Execution> other = quirk(launch.problem)) return *other;
      return {.outputs = rounded_truth(Pieces(launch.problem))};
    }
    Quirk quirk;
  };
  return {{.name = "mine",
           .execution = "hardware",
           .kernels = {{.op = op, .formats = {DType::f32, DType::e4m3}, .limits = limits}}},
          [quirk] { return std::make_unique<Kernel>(quirk); },
          "--backend mine"};
}

Quirk declining(const std::function<bool(const Case&)>& declines) {
  return [=](const Case& problem) {
    return declines(problem) ? std::optional(Execution{Status::skip, "no"}) : std::nullopt;
  };
}

Index length(const Case& problem) { return problem.input("a").size(); }

Report beta(const Quirk& quirk, const std::string& limits = "n=..5000") {
  return qualify({.backends = {backend_of("beta", quirk, limits)}, .selection = {{"beta"}}});
}

std::vector<std::string> reasons_of(const Report& report) {
  const Summary summary = summarise(report);
  EXPECT_EQ(summary.verdict, summary.reasons.empty() ? Status::pass : Status::incomplete);
  return summary.reasons;
}

TEST(Coverage, AKernelThatIsSoundWithinHonestLimitsPassesAndTheReportSaysWhatWasLeft) {
  const Report report =
      beta(declining([](const Case& problem) { return length(problem) % 8 != 0; }));
  EXPECT_THAT(reasons_of(report), IsEmpty());
  EXPECT_THAT(report.coverage.at(0).not_applicable, ElementsAre("past_a_16_bit_grid"));
  EXPECT_THAT(report.coverage.at(0).tested, Contains("special_values"));
  EXPECT_THAT(to_text(report),
              HasSubstr("0 failed), within the limits n=..5000; found by asking: n=8n\n"));
  for (const std::string& page :
       {to_text(report), to_html(report), to_markdown(report), to_junit(report), to_json(report)})
    EXPECT_THAT(page, HasSubstr("more elements than a grid has blocks or threads"));
}

TEST(Coverage, BlamesTheKernelOnlyForItsOwnLimits) {
  const auto square_tiles = [](const Case& problem) -> std::optional<Execution> {
    const Index queries = problem.input("q").extent(2);
    if (queries != problem.input("k").extent(2) || queries % 128 != 0)
      return Execution{Status::skip, "square tiles only"};
    if (problem.inputs.contains("mask")) return Execution{Status::skip, "no mask"};
    return Execution{.outputs = {{"y", problem.input("q")}}};
  };
  const Report report =
      qualify({.backends = {backend_of("attention", square_tiles)},
               .selection = {{"attention"}},
               .keeps = [](const Recipe& recipe) {
                 return recipe.id.find("keys_past_16_bits") != std::string::npos ||
                        recipe.id.find("hidden_nans") != std::string::npos;
               }});
  EXPECT_THAT(report.coverage.at(0).found_limits, Contains(HasSubstr("Sk not asked past")));
  EXPECT_THAT(report.coverage.at(0).found_limits, Not(Contains(HasSubstr("=.."))));
  for (const Result& result : report.results)
    EXPECT_TRUE(result.design != "hidden_nans" || result.reason == "no mask") << result.reason;
}

TEST(Coverage, ThinCoverageIsNoPass) {
  EXPECT_THAT(reasons_of(beta(declining([](const Case& problem) { return length(problem) > 0; }))),
              ElementsAre(HasSubstr("no element was judged")));
  const auto has_nan = [](const Case& problem) {
    return problem.input("a").any([](double a) { return std::isnan(a); });
  };
  EXPECT_THAT(reasons_of(beta(declining(has_nan))),
              ElementsAre(HasSubstr("untested, such as special_values")));
  const Report tiny =
      qualify({.backends = {backend_of("attention", declining([](const Case&) { return false; }),
                                       "Sk=1 Sq=1 D=1 B=1 Hq=1")},
               .selection = {{"attention"}}});
  EXPECT_THAT(reasons_of(tiny), ElementsAre(HasSubstr("under a quarter")));
}

TEST(Coverage, ALostDeviceIsNoLimit) {
  const Report report = beta([calls = std::make_shared<std::atomic<int>>()](const Case&) {
    return ++*calls > 8 ? std::optional(Execution{
                              .status = Status::skip, .reason = "device lost", .unavailable = true})
                        : std::nullopt;
  });
  EXPECT_THAT(reasons_of(report), ElementsAre(HasSubstr("device lost")));
}

TEST(Coverage, ARepeatThatCannotRunKeepsNoPromise) {
  const Backend backend = backend_of("beta", [calls = 0](const Case&) mutable {
    return ++calls > 1 ? std::optional(Execution{.status = Status::skip, .unavailable = true})
                       : std::nullopt;
  });
  const Case problem =
      make_case("beta", {{"a", vector_of(DType::f32, {1})}, {"b", vector_of(DType::f32, {2})}});
  const Candidate candidate = candidates_of(backend, {}, shipped_contract("strict")).at(0);
  EXPECT_EQ(outcome(Trial(problem, {}).run(candidate, *backend.connect())), "incomplete");
}

TEST(Coverage, AKernelThatWasAskedForByNameMustRun) {
  Backend backend = backend_of("beta", declining([](const Case&) { return false; }), "n=..300");
  backend.info.kernels = {{"beta", "one", "", "", {DType::f32}, false, "n=..300"},
                          {"betaln", "other"}};
  EXPECT_THAT(reasons_of(qualify(
                  {.backends = {backend}, .selection = {{"beta"}}, .kernels = {"one", "other"}})),
              ElementsAre(HasSubstr("kernel other was asked for")));
}

TEST(Coverage, WhatWasAskedForByNameMustRun) {
  const auto reasons = [](Selection selection) {
    selection.sizes = {"n=..300"};
    return reasons_of(
        qualify({.backends = {backend_of("beta", declining([](const Case&) { return false; }))},
                 .selection = selection}));
  };
  EXPECT_THAT(reasons({{"beta", "rankdata"}}), ElementsAre(HasSubstr("rankdata was asked for")));
  EXPECT_THAT(reasons({{"beta"}, {DType::f32, DType::f16}}),
              ElementsAre(HasSubstr("f16 was asked for")));
  EXPECT_THAT(reasons({}), IsEmpty());
}

TEST(Coverage, AKernelThatBreaksOnAQuestionFails) {
  const Report report = beta([](const Case& problem) -> std::optional<Execution> {
    if (length(problem) == 24)
      return Execution{.status = Status::fail, .seen = {.findings = {{Kind::crash, "died"}}}};
    return declining([](const Case& own) { return length(own) % 8 != 0; })(problem);
  });
  EXPECT_EQ(summarise(report).verdict, Status::fail);
  EXPECT_EQ(report.results.back().case_id, "beta-f32-plain--n_24");
}

TEST(Coverage, JobsAndShardsChangeNothingThatAskingFinds) {
  const Quirk picky = declining([](const Case& problem) {
    const Sizes sizes = sizes_of(problem);
    return sizes.at("K") % 16 != 0 || sizes.at("M") > 20 || sizes.at("N") * sizes.at("K") > 5000 ||
           problem.inputs.contains("bias");
  });
  const auto run = [&](int jobs, Shard shard) {
    return qualify({.backends = {backend_of("fp8_gemm", picky, "N=..300 K=..600")},
                    .selection = {{"fp8_gemm"}},
                    .shard = shard,
                    .jobs = jobs});
  };
  const auto facts = [](Report report) {
    for (Result& result : report.results) result.replay.clear();
    report.run = {};
    report.parts.clear();
    return to_json(report);
  };
  const Report whole = run(1, {});
  EXPECT_THAT(reasons_of(whole), IsEmpty());
  EXPECT_EQ(facts(run(3, {})), facts(whole));
  std::vector<StoredReport> shards;
  for (const std::uint64_t index : {3, 1, 2}) {
    shards.push_back({report_from_json(to_json(run(2, {index, 3})))});
    EXPECT_THAT(reasons_of(shards.back().report), IsEmpty());
  }
  EXPECT_EQ(facts(merge(shards, {})), facts(whole));
}

TEST(Coverage, ADeclaredKernelIsNeverCalledOutsideItsLimitsEvenWhileShrinking) {
  std::atomic<int> outside = 0;
  const Quirk wrong = [&](const Case& problem) {
    outside += length(problem) % 24 != 0 ? 1 : 0;
    return Execution{.outputs = {{"y", problem.input("a")}}};
  };
  const Scratch scratch;
  const Report report = qualify({.backends = {backend_of("beta", wrong, "n=24n,..500")},
                                 .selection = {{"beta"}},
                                 .folder = scratch.folder(),
                                 .shrinking = Shrinking::causes});
  EXPECT_EQ(outside, 0);
  EXPECT_TRUE(std::ranges::any_of(report.results, [](const Result& result) {
    return result.reproducer && result.reproducer->input_elements == 48;
  }));
}

TEST(Coverage, AStoredReportWithoutItKeepsItsVerdict) {
  Report report = beta(declining([](const Case& problem) { return length(problem) > 0; }));
  report.coverage.clear();
  EXPECT_THAT(reasons_of(report_from_json(to_json(report))), IsEmpty());
}

TEST(SecondCall, ShowsAResultThatWasKeptAndItsSavedCaseDoesSoAgain) {
  struct Caching : Session {
    Execution run(const Launch& launch) override {
      const auto kept = results.try_emplace(launch.problem.input("a").shape(),
                                            rounded_truth(Pieces(launch.problem)));
      return {.outputs = kept.first->second};
    }
    std::map<Shape, Tensors> results;
  };
  Backend backend = backend_of("beta", {});
  backend.connect = [] { return std::make_unique<Caching>(); };
  const Scratch scratch;
  const Report report = qualify({.backends = {backend},
                                 .selection = {{"beta"}},
                                 .folder = scratch.folder(),
                                 .case_id = "beta-f32-second_call"});
  ASSERT_EQ(outcome(report.results.at(0)), "accuracy");
  Trial replay(read_case(scratch / report.results[0].case_file), {});
  EXPECT_EQ(outcome(replay.run(candidates_of(backend, {}, std::nullopt).at(0), *backend.connect())),
            "accuracy");
}

TEST(SecondCall, ShowsAPlugInThatWritesToItsEarlierOutput) {
  const Backend backend = load_plugin(test_plugin("misbehaving"));
  Case problem = make_case("rankdata", {{"x", Tensor(DType::f32, {3, 1})}});
  problem.second_call = true;
  const auto result_of_kernel = [&](const char* name) {
    return Trial(problem, {})
        .run(candidates_of(backend, {name}, std::nullopt).at(0), *backend.connect());
  };
  EXPECT_EQ(outcome(result_of_kernel("sound")), "pass");
  EXPECT_THAT(result_of_kernel("clears_last_output").findings.at(0).message,
              HasSubstr("the y of its previous call"));
}

TEST(Modules, APlugInDeclaresItsLimits) {
  const Backend backend = load_plugin(test_plugin("misbehaving"));
  EXPECT_EQ(candidates_of(backend, {"clears_last_output"}, std::nullopt).at(0).limits.text(),
            "n=1");
  EXPECT_EQ(candidates_of(backend, {"sound"}, std::nullopt).at(0).limits.text(), "");
}

}  // namespace
}  // namespace lastbit::testing
