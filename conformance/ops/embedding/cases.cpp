// The cases of the embedding operations. The rows that are added up are the table's in the forward
// pass, and dy's in the others.
#include "conformance/formula/variety.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/generate/segments.hpp"
#include "conformance/ops/embedding/embedding.hpp"

namespace lastbit {
namespace {

using namespace need;
using namespace segments;

// The row that an entry names.
using Picks = Index (*)(Random&, Index entry, Index rows);

// The last row and the first come early.
Index anywhere(Random& random, Index entry, Index rows) {
  return entry % 16 == 0 ? rows - 1 : entry % 16 == 5 ? 0 : random.integer(0, rows - 1);
}
Index mostly_hot(Random& random, Index entry, Index rows) {
  return random.chance(0.85) ? (rows / 2 + entry % 7 / 5) % rows : random.integer(0, rows - 1);
}
Index in_runs(Random&, Index entry, Index rows) { return entry / 3 % rows; }
Index one_in_four(Random& random, Index, Index rows) {
  return std::min(random.integer(0, rows / 4) * 4 + 1, rows - 1);
}

enum class Values : std::uint8_t {
  ordinary,
  exact,       // small integers, whose sums are exact in f32 and not in 16 bits
  one_sign,    // whose roundings do not cancel
  cancelling,  // large ones that sum past f16's range on the way
  tiny,        // at and below the format's normal range
  non_finite
};

struct Plan {
  Need rows;
  Need width;
  Need bags;
  Need entries;
  Segments lengths = varied;
  Picks picks = anywhere;
  Values values = Values::ordinary;
  Params chosen;
  bool spoils_unused = false;  // rows that no entry names hold NaNs and other odd values
};

double drawn(Random& random, const Format& format, Values values, Index row, Index column) {
  switch (values) {
    case Values::exact:
      return static_cast<double>(random.integer(column % 2 == 0 ? 1 : -15, 15));
    case Values::one_sign:
      return random.uniform(1, 2);
    case Values::cancelling:
      return row % 3 == 2   ? static_cast<double>(random.integer(1, 7))
             : row % 3 == 0 ? 49152
                            : -49152;
    case Values::tiny:
      return random.uniform(-2, 2) * format.min_normal();
    case Values::non_finite:
      if (row % 5 == 1 && column % 4 != 3)
        return std::array{not_a_number, infinity, -infinity}[(column + row / 5) % 3];
      break;
    case Values::ordinary:
      break;
  }
  return random.bell();
}

class Draft {
 public:
  Draft(Random& random, std::string_view op, DType dtype, const Form& form, const Plan& plan)
      : random_(random),
        dtype_(dtype),
        form_(form),
        plan_(plan),
        rows_(form.size("R")),
        width_(form.size("D")),
        used_(rows_) {
    add_bags();
    if (op == "embedding_bag") {
      dtype == DType::u8 ? add_codes() : add_rows("table", dtype, rows_, plan.values);
    } else {
      add_rows("dy", form.text("dy_type") == "own" ? dtype : format_named(form.text("dy_type")),
               form.size("B"), plan.values);
      add_rows("table", dtype, rows_,
               plan.values == Values::one_sign || plan.values == Values::exact ? plan.values
                                                                               : Values::ordinary);
    }
    if (op == "embedding_bag_update") add_state();
    if (plan.spoils_unused) spoil_unused();
  }

  Tensors inputs;

 private:
  void add_bags() {
    const std::string& types = form_.text("index_type");
    const Index entries = form_.size("L");
    inputs["offsets"] =
        offsets_for(random_, types == "i64" || types == "i32_and_i64" ? DType::i64 : DType::i32,
                    plan_.lengths, form_.size("B"), entries);
    const Tensor& offsets = inputs["offsets"];
    // Besides scattered ones, the first entry and all of the second bag are pruned.
    const auto is_pruned = [&](Index entry) {
      return form_.has("pruned") &&
             (entry == 0 || random_.chance(0.2) ||
              (offsets.size() > 3 && entry >= offsets.index_at(1) && entry < offsets.index_at(2)));
    };
    const Tensor& indices = inputs["indices"] =
        tabulate(types == "i64" ? DType::i64 : DType::i32, {entries}, [&](Index entry) {
          if (is_pruned(entry)) return -1.0;
          const Index row = plan_.picks(random_, entry, rows_);
          used_[row] = true;
          return static_cast<double>(row);
        });
    if (!form_.has("weights")) return;
    inputs["weights"] = tabulate(DType::f32, {entries}, [&](Index entry) {
      if (indices.at(entry) < 0 && plan_.spoils_unused) return not_a_number;
      if (plan_.values == Values::exact || plan_.values == Values::cancelling)
        return entry % 5 == 4 ? 2.0 : 1.0;
      return plan_.values == Values::one_sign ? random_.uniform(0.5, 1.5)
             : entry % 11 == 7                ? 0
                                              : random_.bell();
    });
  }

  void add_rows(const char* name, DType type, Index rows, Values values) {
    inputs[name] = tabulate(type, {rows, width_}, [&](Index flat) {
      return drawn(random_, format_of(type), values, flat / width_, flat % width_);
    });
  }

  // Some rows have a bias that dwarfs their range, and some a range of nothing.
  void add_codes() {
    const Index most = (Index{1} << std::get<Index>(form_.option("bits"))) - 1;
    inputs["table"] = tabulate(DType::u8, {rows_, width_}, [&](Index flat) {
      return static_cast<double>(flat % 9 == 0 ? most : random_.integer(0, most));
    });
    const DType type = format_named(form_.text("scale_type"));
    const bool exact = plan_.values == Values::exact || plan_.values == Values::cancelling;
    const double size = plan_.values == Values::tiny ? 0x1p-14 : 1;
    inputs["table_scale"] = tabulate(type, {rows_}, [&](Index row) {
      return exact           ? 1
             : row % 13 == 6 ? 0
                             : size * random_.uniform(1, 4) / static_cast<double>(most);
    });
    inputs["table_bias"] = tabulate(type, {rows_}, [&](Index row) {
      return plan_.values == Values::ordinary
                 ? (row % 7 == 3 ? 30 : -1) + random_.bell() / 4
                 : drawn(random_, format_of(DType::f16), plan_.values, row, 0);
    });
  }

  // A table as small as its steps, so that its rounding hides none of their errors.
  void add_state() {
    Tensor& table = inputs["table"];
    const double rate = std::get<double>(form_.option("learning_rate"));
    for (Index flat = 0; flat < table.size(); ++flat)
      table.set(flat, table.at(flat) * rate * (flat / width_ % 4 == 0 ? 8 : 1));
    if (form_.text("optimizer") == "sgd") return;
    inputs["momentum"] = tabulate(DType::f32, {rows_}, [&](Index row) {
      return row % 3 == 0 ? 0 : random_.in_binades(-6, 4);
    });
  }

  void spoil_unused() {
    Tensor& tensor = inputs[dtype_ == DType::u8 ? "table_scale" : "table"];
    const Index width = dtype_ == DType::u8 ? 1 : width_;
    const std::array odd = {not_a_number, tensor.format().max, infinity,
                            tensor.format().min_subnormal(), 1.0};
    for (Index flat = 0; flat < tensor.size(); ++flat)
      if (!used_[flat / width]) tensor.set(flat, odd[flat % odd.size()]);
  }

  Random& random_;
  DType dtype_;
  const Form& form_;
  const Plan& plan_;
  Index rows_;
  Index width_;
  std::vector<bool> used_;
};

class Designer {
 public:
  explicit Designer(Suite& suite) : suite_(suite), forward_(suite.op() == "embedding_bag") {
    for (const ParamSpec& spec : operation_named(suite.op()).params)
      options_[std::string(spec.name)] = spec.values();
    options_["index_type"] = one_of({"i64", "i32", "i32_and_i64"});
    options_["weights"] = options_["pruned"] = one_of({"none", "given"});
    if (!forward_)
      options_["dy_type"] =
          one_of(suite.dtype() == DType::f32 ? Names{"own", "f16", "bf16"} : Names{"own", "f32"});
    if (suite.dtype() != DType::u8) return;
    options_["bits"] = {Index{8}, Index{4}, Index{2}};
    options_["scale_type"] = one_of({"f16", "f32"});
  }

  void design() && {
    const Plan plain = {between(1, 16, 256), between(1, 64, 256), between(1, 8, 64),
                        between(1, 32, 256), equal};
    suite_.plain(needs_of(plain, options_), builder(plain));
    add_values();
    add_bags();
    add_sizes();
  }

 private:
  static Needs needs_of(const Plan& plan, Options options) {
    return {{{"R", plan.rows}, {"D", plan.width}, {"B", plan.bags}, {"L", plan.entries}},
            std::move(options)};
  }

  Builder builder(const Plan& plan) const {
    return [plan, op = suite_.op(), dtype = suite_.dtype()](Random& random, const Form& form) {
      return Draft(random, op, dtype, form, plan).inputs;
    };
  }

  // The options that the plan leaves open vary from case to case. Rows are pruned only if it says
  // so.
  void once(std::string_view variant, const Plan& plan, Traits traits = {}) {
    Params chosen = drawn_from(options_, std::to_string(++turn_));
    chosen["pruned"] = no_input;
    if (chosen["mode"] == ParamValue("mean") && turn_ % 3 != 0) chosen["weights"] = no_input;
    for (const auto& [name, value] : plan.chosen)
      if (options_.contains(name) && std::ranges::count(options_[name], value) > 0)
        chosen[name] = value;
    Needs needs = needs_of(plan, preferring(options_, chosen));
    needs.options["pruned"].resize(1);
    suite_.add(variant, {}, std::move(needs), builder(plan), traits);
  }

  // A kernel has a path for each mode, for weights, and for each width of code or optimizer.
  void each_path(std::string_view variant, Plan plan, Traits traits = {}) {
    const char* const own = options_.contains("optimizer") ? "optimizer" : "bits";
    for (const auto& [name, mode, weights] : {std::array{"", "sum", "none"},
                                              {"weighted", "sum", "given"},
                                              {"of_means", "mean", "none"},
                                              {"of_weighted_means", "mean", "given"}})
      for (const ParamValue& value :
           options_.contains(own) ? options_[own] : std::vector<ParamValue>(1)) {
        plan.chosen["mode"] = mode;
        plan.chosen["weights"] = weights;
        plan.chosen[own] = value;
        once(joined(variant, name), plan, traits);
      }
  }

  void add_values() {
    const Params wide = {{"out_dtype", "f32"}, {"mode", "sum"}, {"optimizer", "sgd"}};
    suite_.design("random", "gross errors on ordinary values");
    each_path("", {100, 64, 16, 160}, {.ordinary = true});
    once("of_hot_rows", {40, 128, 64, 1200, varied, mostly_hot, Values::ordinary, wide},
         {.repeated = true, .ordinary = true});
    suite_.design("short_sums", "weights, scales or quotients that lose bits on the way");
    each_path("", {200,
                   16,
                   48,
                   100,
                   varied,
                   anywhere,
                   Values::ordinary,
                   {{"out_dtype", "f32"}, {"dy_type", "own"}}});
    suite_.design("narrow_sums", "sums that are kept in a narrow format");
    for (const char* out : {"f32", "f16", "bf16"})
      once(out, {30,
                 16,
                 300,
                 at_least(512, 3000),
                 forward_ ? one_long : varied,
                 mostly_hot,
                 Values::exact,
                 {{"out_dtype", out}, {"mode", "sum"}}});
    once("of_one_sign", {30,
                         16,
                         300,
                         at_least(512, 3000),
                         forward_ ? one_long : varied,
                         mostly_hot,
                         Values::one_sign,
                         {{"mode", "mean"}, {"weights", "none"}}});
    once("that_cancel", {at_least(3, 6), 16, 12, 108, equal, in_runs, Values::cancelling, wide});
    suite_.design("rounding", "an output that is truncated");
    for (const char* out : {"f16", "bf16"})
      once(out, {600,
                 16,
                 512,
                 1500,
                 varied,
                 anywhere,
                 Values::one_sign,
                 {{"out_dtype", out}, {"mode", "sum"}, {"weights", "given"}}});
    suite_.design("subnormals", "small values that are flushed");
    once("", {20, 16, 8, 40, varied, anywhere, Values::tiny, wide});
    once("of_a_step", {20,
                       16,
                       8,
                       40,
                       varied,
                       anywhere,
                       Values::tiny,
                       {{"optimizer", "rowwise_adagrad"}, {"eps", 1e-8}}});
    suite_.design("non_finite", "a NaN or an infinity that is lost, or reaches another row");
    for (const char* out : {"f32", "f16", "bf16"})
      once(out, {40,
                 16,
                 24,
                 60,
                 varied,
                 anywhere,
                 Values::non_finite,
                 {{"weights", "none"}, {"optimizer", "sgd"}, {"out_dtype", out}}});
    suite_.design("unused_rows",
                  "a row that no entry names, and that is read, changed or left unwritten");
    each_path("",
              {at_least(4, 45), 16, 6, 20, many_empty, one_in_four, Values::ordinary, {}, true});
    suite_.design("second_call", "sums that are not cleared from one call to the next");
    once("", {60, 32, 12, 90}, {.second_call = true});
    once("of_hot_rows", {60, 32, 12, 400, many_empty, mostly_hot}, {.second_call = true});
  }

  void add_bags() {
    suite_.design("duplicates", "repeated indices that are dropped, raced or stepped one by one");
    each_path("", {12, 16, 40, 300, varied, mostly_hot, Values::exact, {{"out_dtype", "f32"}}});
    once("in_runs", {64, 32, 16, 160, varied, in_runs});
    once(
        "of_one_row",
        {1, 16, 33, 1100, varied, anywhere, Values::exact, {{"out_dtype", "f32"}, {"mode", "sum"}}},
        {.repeated = true});
    suite_.design("empty_bags", "an empty bag that is left unwritten, or whose mean is NaN");
    each_path("", {20, 16, at_least(3, 23), 40, many_empty});
    suite_.design("bag_lengths",
                  "the tail of a bag that is dropped, or an entry of the next that is taken");
    each_path("",
              {300, 16, 12, edges_length, edges, anywhere, Values::exact, {{"out_dtype", "f32"}}});
    suite_.design("long_bags",
                  "a very long bag or a very hot row that is cut short, or counted in 16 bits");
    const Params sums = {{"out_dtype", "f32"}, {"mode", "sum"}, {"dy_type", "own"}};
    once("", {50, 8, 5, at_least(1025, 4500), one_long, mostly_hot, Values::exact, sums});
    once("past_16_bits",
         {3, 4, 3, at_least(65537, 140000), one_long, mostly_hot, Values::exact, sums});
    once("of_means", {50,
                      4,
                      3,
                      at_least(65537, 70000),
                      one_long,
                      anywhere,
                      Values::exact,
                      {{"out_dtype", "f32"}, {"mode", "mean"}, {"weights", "none"}}});
    suite_.design("pruned_rows",
                  "an index of -1 that is read, ends its bag, or does not count in its length");
    each_path("", {at_least(4, 40),
                   16,
                   12,
                   100,
                   varied,
                   one_in_four,
                   Values::ordinary,
                   {{"pruned", "given"}},
                   true});
    once("of_long_bags",
         {300, 16, 12, edges_length, edges, anywhere, Values::ordinary, {{"pruned", "given"}}});
  }

  void add_sizes() {
    suite_.design("row_widths", "the tail of a row that is dropped, or a wrong mean over it");
    for (const Index width : {1, 3, 4, 20, 33, 100, 128, 132, 260, 1028})
      once(std::to_string(width), {9,
                                   edge(width),
                                   4,
                                   14,
                                   varied,
                                   anywhere,
                                   Values::ordinary,
                                   {{"optimizer", "rowwise_adagrad"}}});
    suite_.design("many_rows", "an index held in 16 bits, or more rows or bags than a grid holds");
    once("", {at_least(65537, 70000), 4, 16, 200});
    once("of_bags", {300, 4, at_least(65537, 66000), at_least(65537, 70000)});
    suite_.design("no_entries", "outputs that are left unwritten when there are no indices");
    once("", {5, 16, 3, 0}, {.empty = true});
    once("or_bags", {5, 16, 0, 0}, {.empty = true});
    suite_.design(large_offsets, large_offsets_fault);
    for (const auto& [type, rows] : {std::pair("i64", 41), {"i32", 40}})
      once(type,
           {at_least(5, rows),
            at_least(4, 128),
            16,
            160,
            varied,
            anywhere,
            Values::ordinary,
            {{"index_type", type}}},
           at_large_offsets);
  }

  Suite& suite_;
  const bool forward_;
  Options options_;
  // Each format starts at another turn, so that between them the formats try more combinations.
  int turn_ = 1000 * static_cast<int>(suite_.dtype());
};

}  // namespace

void design_embedding_bags(Suite& suite) { Designer(suite).design(); }

}  // namespace lastbit
