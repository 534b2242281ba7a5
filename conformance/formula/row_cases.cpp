// The cases of an operation that works along rows: some for every formula, and some for each of its
// primitives.
#include <fmt/format.h>

#include "conformance/formula/operation.hpp"
#include "conformance/formula/row_inputs.hpp"
#include "conformance/formula/variety.hpp"

namespace lastbit {
namespace {

using namespace row_designs;
using namespace need;

struct Plan {
  RowDesign design;
  Need rows;
  Need length;
};

class Designer {
 public:
  explicit Designer(Suite& suite)
      : suite_(suite),
        operation_(operation_named(suite.op())),
        options_(row_options(operation_, suite.dtype())) {}

  void add_all() {
    using namespace primitive;
    suite_.plain(needs_of({nullptr, between(1, 2, 16), between(1, 128, 256)}, options_),
                 builder(small_integers));
    const Case sample = smallest_case();
    const Formula formula = operation_.formula(sample);
    const bool sums = formula.has<Softmax>() || formula.has<Normalise>() || formula.has<Cumsum>();
    telling_ = formula.has<Softmax>()     ? heavy_score
               : formula.has<Normalise>() ? heavy_square
               : formula.has<Cumsum>()    ? small_integers
                                          : random_values;
    // A head is short, whatever the model.
    longest_ = formula.has<Wave>() ? 512 : unbounded;
    add_options();
    add_sizes();
    add_values();
    if (sums) add_sums();
    if (formula.has<Softmax>()) add_scores();
    if (formula.has<Normalise>()) add_norms();
    if (formula.has<Activation>()) add_activations();
    if (formula.has<Cumsum>()) add_running_sums();
  }

 private:
  Builder builder(RowDesign design) const {
    return [design, op = suite_.op(), dtype = suite_.dtype()](Random& random, const Form& form) {
      return row_inputs(random, operation_named(op), dtype, form, design);
    };
  }

  // The first axis counts the rows, and any before the last repeat them.
  Needs needs_of(const Plan& plan, Options options) const {
    Needs needs = {.options = std::move(options)};
    const std::vector<AxisSpec>& axes = operation_.signature->axes;
    for (const AxisSpec& axis : axes)
      needs.sizes[std::string(axis.name)] =
          &axis == &axes.back()    ? plan.length
          : &axis == &axes.front() ? plan.rows
          : plan.design == nullptr ? between(1, 2, 8)
          : plan.rows.wanted > 4096
              ? 1
              : std::array{3, 1, 8, 2, 33}[(plan.rows.wanted + plan.length.wanted) % 5];
    return needs;
  }

  Case smallest_case() const {
    Form form;
    for (const AxisSpec& axis : operation_.signature->axes) form.sizes[std::string(axis.name)] = 2;
    for (const auto& [name, values] : options_) form.options[name] = values[0];
    if (operation_.legalise != nullptr) operation_.legalise(suite_.dtype(), form);
    Random random(0, "");
    Case sample = {.op = std::string(suite_.op()), .inputs = builder(random_values)(random, form)};
    complete(sample);
    return sample;
  }

  void add(std::string_view variant, const Plan& plan, Options options, Traits traits = {}) {
    if (plan.length.wanted <= longest_)
      suite_.add(variant, {}, needs_of(plan, std::move(options)), builder(plan.design), traits);
  }

  // With options that the case's name decides.
  void once(std::string_view variant, const Plan& plan, Traits traits = {}) {
    const std::string key = fmt::format("{} {} {}", name_of(suite_.dtype()), design_, variant);
    add(variant, plan, preferring(options_, drawn_from(options_, key)), traits);
  }

  // With the defaults, and then with other options.
  void varied(std::string_view variant, const Plan& plan, Traits traits = {}) {
    add(variant, plan, options_, traits);
    for (const int turn : {2, 3, 4, 5}) {
      if (turn > 3) traits.tier = Tier::standard;
      once(joined(variant, std::to_string(turn)), plan, traits);
    }
  }

  // Kernels have other paths for ragged rows, and for rows that no block holds.
  void everywhere(Plan plan) {
    varied("", plan);
    plan.rows.splits = false;
    plan.rows.wanted = std::min<Index>(plan.rows.wanted, 26);
    plan.length.wanted = 333;
    once("in_ragged_rows", plan);
    plan.length.wanted = 4352;
    once("in_long_rows", plan);
    plan.length.wanted = 33001;
    once("in_longer_rows", plan, {.tier = Tier::standard});
  }

  void start(std::string_view design, std::string_view fault) {
    suite_.design(design_ = design, fault);
  }

  void add_options() {
    start("random", "gross errors on ordinary values");
    varied("", {random_values, 32, 128}, {.repeated = true, .ordinary = true});
    add("long", {random_values, 4, 4096}, options_, {.repeated = true, .ordinary = true});

    start("options", "a parameter or an input that is ignored, alone or beside another");
    std::vector<Options> combinations = {options_};
    for (const auto& [name, values] : options_) {
      if (name == "rank" || name == "indices") continue;
      std::vector<Options> more;
      for (const Options& others : combinations)
        for (const ParamValue& value :
             std::span(values).first(values[0] == no_input ? 2 : values.size()))
          more.emplace_back(others)[name] = value == values[0] || values[0] != no_input
                                                ? std::vector{value}
                                                : std::vector(values.begin() + 1, values.end());
      combinations = std::move(more);
    }
    for (std::size_t i = 0; i < combinations.size(); ++i)
      add(std::to_string(i + 1), {random_values, 21, 96}, combinations[i]);

    start("types", "a tensor that is read with the wrong type or rank");
    for (const auto& [name, values] : options_) {
      if (std::ranges::count(operation_.params, name, &ParamSpec::name) > 0) continue;
      for (const ParamValue& value : std::span(values).subspan(1)) {
        Options options = options_;
        options[name] = {value};
        add(joined(name, std::get<std::string>(value)), {random_values, 30, 40}, options);
      }
    }
  }

  void add_sizes() {
    start("size", "a size just below, at or just above the edge of a vector, a warp or a block");
    const std::vector<Index> counts = {3, 1, 5, 17, 4, 9, 33, 7, 65, 6, 129};
    std::size_t turn = 0;
    for (const Index length : {1,   2,   3,    7,    8,    15,   17,   31,   32,   33,   63,
                               64,  65,  80,   127,  129,  192,  255,  256,  257,  511,  512,
                               768, 513, 1023, 1024, 1025, 2048, 2050, 4097, 5120, 8192, 8194})
      once(std::to_string(length),
           {telling_, edge(std::min(counts[turn++ % counts.size()], 3 + 16384 / length)),
            edge(length)});
    start("long_rows", "a row that is longer than a block, or than a 16-bit index reaches");
    for (const Index length : {11008, 16386, 32768, 50257, 131078})
      once(std::to_string(length), {telling_, 3, at_least(2048, length)});
    start("many_rows", "a row's position held in 16 bits, or more rows than a grid has blocks");
    once("", {random_values, at_least(2049, 65700), 4});
    once("of_whole_tiles", {random_values, at_least(257, 1153), 64});
    start("second_call", "state that is kept from one call to the next");
    varied("", {random_values, 9, 80}, {.second_call = true});
    once("of_long_rows", {random_values, 3, 9000}, {.second_call = true});
    start("no_rows", "a launch of no blocks");
    add("", {random_values, 0, 16}, options_, {.empty = true});
    add("or_columns", {random_values, 3, 0}, options_, {.empty = true});
  }

  void add_values() {
    start("output_rounding", "outputs that are truncated");
    varied("", {random_values, 256, 24});
    start("every_binade", "values that underflow or overflow on the way");
    everywhere({every_binade, tries(48), 32});
    start("non_finite", "a NaN or an infinity that is lost, or that spreads");
    everywhere({non_finite, tries(26), 32});
    start("constant_rows", "zeros, and rows whose errors all go one way");
    everywhere({row_designs::constant, tries(8), 48});
  }

  void add_sums() {
    start("lone_terms", "an element that a row's sum leaves out, or counts twice");
    varied("", {telling_, tries(120), 80});
    start("long_sums_of_one_sign", "a sum that is kept in 16 bits, or overflows them");
    varied("", {one_sign, 3, at_least(256, 2304)});
    add("past_f16", {row_designs::constant, 2, at_least(65536, 70016)}, options_);
  }

  void add_scores() {
    start("shifted_scores", "a maximum that is missing, wrong, or starts from a finite value");
    everywhere({shifted_scores, tries(10), 64});
    start("hidden_scores", "a NaN from a tile or a lane that has only -inf");
    everywhere({hidden_scores, tries(24), at_least(2, 160)});
    start("rising_scores", "a running sum that is not rescaled when the maximum rises");
    everywhere({rising_scores, tries(6), at_least(8, 640)});
    start("peaked_scores", "a sum, or its logarithm, that is rounded to 16 bits");
    everywhere({peaked_scores, tries(48), at_least(2, 2)});
  }

  void add_norms() {
    start("large_mean", "a variance that is taken as mean(x^2) - mean^2");
    everywhere({large_mean, 56, 12});
    // In a shorter row, f32 adds bf16's squares exactly.
    varied("in_lone_steps", {lone_step, 24, 776});
    start("near_eps", "an eps that is missing, misplaced or rounded");
    everywhere({near_eps, tries(14), 32});
    start("large_squares", "squares, or their sum, that overflow a 16-bit format");
    everywhere({large_squares, tries(8), 64});
    start("short_rows", "a mean over n - 1, and roundings that a long sum's bound would hide");
    varied("", {random_values, 400, 6});
  }

  void add_activations() {
    start("sweep", "the wrong curve, or a coarse approximation of it");
    everywhere({sweep, tries(24), 128});
    start("every_pattern", "a single value, or a far tail, that goes wrong");
    varied("", {every_pattern, 512, 256}, {.fixed = true});
  }

  void add_running_sums() {
    start("cancellation", "a total, or a carry between blocks, that is kept in 16 bits");
    everywhere({cancelling, tries(12), at_least(4, 96)});
  }

  Suite& suite_;
  const Operation& operation_;
  const Options options_;
  // Rows in which any one element that is dropped shows.
  RowDesign telling_ = nullptr;
  Index longest_ = 0;
  std::string_view design_;
};

}  // namespace

void by_formula::design(Suite& suite) { Designer(suite).add_all(); }

}  // namespace lastbit
