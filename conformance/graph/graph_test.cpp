#include "conformance/fuzz/readers.hpp"
#include "conformance/graph/graph_file.hpp"
#include "conformance/io/case_file.hpp"
#include "conformance/model/json.hpp"
#include "conformance/run/check.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

const Path samples = Path(LASTBIT_SOURCE_DIR) / "data/samples/formula-v1";

Json view(Index node, const Shape& shape, const Shape& strides) {
  return {{"node", node}, {"shape", shape}, {"strides", strides}};
}

// Builds a formula of square matrices, each of whose nodes takes the one before.
class Chain {
 public:
  Chain(Index side, DType type) : side_(side), type_(type) { last_ = input("x"); }

  Chain& then(const std::string& step, Json options = Json::object()) {
    options["arguments"].push_back(view(last_, {side_ * side_}, {1}));
    last_ = add(step, std::move(options));
    return *this;
  }

  Chain& times_weights() {
    const Index weights = input(fmt::format("w{}", inputs_.size()));
    last_ = add(
        "product",
        {{"arguments", {view(last_, {side_ * side_}, {1}), view(weights, {side_ * side_}, {1})}}});
    return *this;
  }

  Json json() const {
    const Json y = {
        {"name", "y"}, {"type", name_of(type_)}, {"shape", {side_, side_}}, {"node", last_}};
    return {{"version", 1}, {"inputs", specs_}, {"nodes", nodes_}, {"outputs", Json::array({y})}};
  }

  Case problem() const { return make_case("formula", inputs_, {{"formula", dump(json())}}); }

 private:
  Index add(const std::string& step, Json node) {
    node.update({{"step", step}, {"rows", side_}, {"width", side_}});
    nodes_.push_back(std::move(node));
    return static_cast<Index>(nodes_.size()) - 1;
  }

  Index input(const std::string& name) {
    Random random(1, name);
    const double scale = inputs_.empty() ? 1 : 1 / std::sqrt(static_cast<double>(side_));
    inputs_[name] = tabulate(type_, {side_, side_}, [&](Index) { return scale * random.bell(); });
    specs_.push_back({{"name", name}, {"type", name_of(type_)}, {"shape", {side_, side_}}});
    return add("input", {{"name", name}});
  }

  Index side_;
  DType type_;
  Index last_ = 0;
  Tensors inputs_;
  Json specs_ = Json::array();
  Json nodes_ = Json::array();
};

// x times each weight in turn, in floats, with each result rounded to x's format.
std::vector<double> in_floats(const Case& problem) {
  const Tensor& x = problem.input("x");
  const Index side = x.extent(0);
  std::vector<double> values = x.values();
  for (const auto& [name, weights] : problem.inputs) {
    if (name == "x") continue;
    const std::vector<double> w = weights.values();
    const std::vector<double> before = values;
    for (Index i = 0; i < side * side; ++i) {
      float sum = 0;
      for (Index k = 0; k < side; ++k)
        sum += static_cast<float>(before[i / side * side + k] * w[i % side * side + k]);
      values[i] = x.format().round(double{sum});
    }
  }
  return values;
}

std::vector<double> scaled(std::vector<double> values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

TEST(Graph, ARoundingIsAllowedOnlyWhereTheFormulaHasOne) {
  const Case rounds = Chain(48, DType::bf16)
                          .times_weights()
                          .then("storable", {{"format", "bf16"}})
                          .times_weights()
                          .problem();
  const Case keeps = Chain(48, DType::bf16).times_weights().times_weights().problem();
  const std::vector<double> y = in_floats(rounds);
  EXPECT_EQ(outcome(judge_y(rounds, y)), "pass");
  EXPECT_EQ(outcome(judge_y(rounds, y, shipped_contract("fused"))), "accuracy");
  EXPECT_EQ(outcome(judge_y(keeps, y)), "accuracy");
}

TEST(Graph, PastTheProvedBoundTheExpectedErrorDecides) {
  Chain chain(96, DType::bf16);
  for (int layer = 0; layer < 5; ++layer)
    chain.times_weights().then("storable", {{"format", "bf16"}});
  const Case problem = chain.problem();
  const std::vector<double> y = in_floats(problem);
  const Result sound = judge_y(problem, y);
  EXPECT_EQ(outcome(sound), "pass");
  EXPECT_THAT(sound.notes, ElementsAre(HasSubstr("rests on the expected error")));
  for (const double factor : {0.0, 1.05})
    EXPECT_TRUE(judge_y(problem, scaled(y, factor)).has(Kind::excess_error)) << factor;
}

TEST(Graph, ItsTruthHasTheBitsOfTheBuiltInOperation) {
  for (const auto& [step, op] :
       {std::pair("softmax", "softmax"), {"gelu", "gelu"}, {"cumsum", "cumsum"}}) {
    const Case problem = Chain(37, DType::f16).then(step).problem();
    const TrueTensor truth = truth_of(problem).at("y");
    EXPECT_THAT(truth.unrounded, IsEmpty()) << step;
    EXPECT_EQ(truth.rounded, truth_of(make_case(op, problem.inputs)).at("y").rounded) << step;
  }
}

TEST(Graph, ExactIsUndecidedWhereDoublesCannotRound) {
  const Case problem = Chain(4, DType::f64).then("exp").problem();
  const std::vector<double> y = truth_of(problem).at("y").rounded.values();
  EXPECT_EQ(outcome(judge_y(problem, y)), "pass");
  EXPECT_EQ(outcome(judge_y(problem, scaled(y, 1 + 1e-13))), "accuracy");
  EXPECT_EQ(outcome(judge_y(problem, y, shipped_contract("exact"))), "incomplete");
}

TEST(GraphFile, AFaultIsNamed) {
  const std::vector<std::tuple<std::string, Json, std::string>> faults = {
      {"/version", 2, "has version 2"},
      {"/nodes/1/step", "exq", "exq"},
      {"/nodes/1/arguments/0/node", 1, "no earlier node"},
      {"/nodes/1/arguments/0/offset", 1, "reaches outside"},
      {"/nodes/1/width", 5, "do not fit"},
      {"/nodes/1/rows", Index{1} << 29, "more than 2^30 elements"},
      {"/nodes/1/step", "storable", "needs a float format"},
      {"/nodes/0/name", "z", "no input of that size"},
      {"/inputs/0/axes", {"*", "x.1"}, "an axis is named"},
      {"/outputs/0/node", 0, "no computed node"}};
  for (const auto& [place, value, words] : faults) {
    Json json = Chain(4, DType::f32).then("exp").json();
    json[Json::json_pointer(place)] = value;
    EXPECT_THAT(refusal([&] { const StoredGraph graph(dump(json)); }), HasSubstr(words));
  }
  Chain deep(1, DType::f32);
  for (Index i = 0; i < Graph::most_depth; ++i) deep.then("negate");
  EXPECT_THAT(refusal([&] { deep.problem(); }), HasSubstr("steps in series"));
}

// The samples are never rewritten: every later release must read them so.
TEST(GraphFile, Version1IsStillRead) {
  const Path file = samples / "formula-case.safetensors";
  const Report report = check_files(file, file, {}, shipped_contract("default"), 1);
  EXPECT_EQ(outcome(report.results.at(0)), "false_nan");
  EXPECT_TRUE(fuzz::feed(fuzz::formula_sample, read_text(samples / fuzz::formula_sample, 1 << 20)));
}

// A short, seeded stand-in for conformance/fuzz/run.
TEST(GraphFile, AChangedSampleIsJudgedOrRefused) {
  const Json sample = Json::parse(read_text(samples / fuzz::formula_sample, 1 << 20));
  const Json leaves = sample.flatten();
  Random random(1, "formula");
  std::map<bool, int> outcomes;
  for (int trial = 0; trial < 1500; ++trial) {
    Json changed = sample;
    const auto leaf = std::next(leaves.begin(), random.integer(0, std::ssize(leaves) - 1));
    const Json number = random.chance(0.1) ? INT64_MAX : random.integer(-1, 9);
    changed[Json::json_pointer(leaf.key())] =
        leaf->is_string() ? Json(step_names[random.integer(0, step_names.size() - 1)]) : number;
    ++outcomes[fuzz::feed(fuzz::formula_sample, dump(changed))];
  }
  EXPECT_GT(std::min(outcomes[false], outcomes[true]), 100);
}

}  // namespace
}  // namespace lastbit::testing
