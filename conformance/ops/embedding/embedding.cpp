// An embedding bag, its gradients and its fused update, as formulas.
#include "conformance/ops/embedding/embedding.hpp"

#include <numeric>
#include <ranges>

#include "conformance/formula/bound.hpp"
#include "conformance/formula/operation.hpp"
#include "conformance/operation/axes.hpp"

namespace lastbit {
namespace {

using primitive::Bag;

// The first piece of a case has these besides, to work out all of dweights. The others leave it.
constexpr const char* whole_table = "the whole table";
constexpr const char* whole_indices = "all indices";
constexpr const char* later_piece = "a later piece";

class Bags {
 public:
  explicit Bags(const Case& problem)
      : indices_(problem.input("indices")),
        offsets_(problem.input("offsets")),
        weights_(problem.optional_input("weights")),
        mean_(problem.param<std::string>("mode") == "mean") {}

  Index count() const { return offsets_.size() - 1; }
  Index first(Index bag) const { return offsets_.index_at(bag); }
  Index divisor(Index bag) const { return mean_ ? first(bag + 1) - first(bag) : 1; }
  Index row(Index entry) const { return indices_.index_at(entry); }
  double weight(Index entry) const { return weights_ != nullptr ? weights_->at(entry) : 1; }
  bool is_mean() const { return mean_; }

  Index bag_of(Index entry) const {
    return *std::ranges::partition_point(std::views::iota(Index{0}, count()),
                                         [&](Index bag) { return first(bag + 1) <= entry; });
  }

 private:
  const Tensor& indices_;
  const Tensor& offsets_;
  const Tensor* weights_;
  bool mean_;
};

void check_codes(const Case& problem) {
  const Tensor& table = problem.input("table");
  const Index bits = problem.param<Index>("bits");
  if (bits != 8 && bits != 4 && bits != 2)
    reject("parameter 'bits' must be 8, 4 or 2, not {}", bits);
  if (table.dtype() != DType::u8) {
    if (bits != 8)
      reject("parameter 'bits' is for a u8 table, and tensor 'table' is {}",
             name_of(table.dtype()));
    if (problem.inputs.contains("table_scale"))
      reject("tensor 'table_scale' is for a u8 table, and tensor 'table' is {}",
             name_of(table.dtype()));
    return;
  }
  if (!problem.inputs.contains("table_scale"))
    reject("tensor 'table_scale' is missing; a u8 table needs it");
  for (Index flat = 0; bits < 8 && flat < table.size(); ++flat)
    if (std::to_integer<int>(table.bytes()[flat]) >> bits != 0)
      reject("table{} is {}, which is no code of {} bits; give one code in each byte",
             to_string(unravel(flat, table.shape())), table.at(flat), bits);
}

Formula pooled(const Case& problem) {
  const Bags bags(problem);
  Index longest = 0;
  for (Index bag = 0; bag < bags.count(); ++bag)
    longest = std::max(longest, bags.first(bag + 1) - bags.first(bag));
  const auto entries_of = [bags](Index bag, std::vector<Bag::Entry>& entries) {
    entries.clear();
    for (Index entry = bags.first(bag), end = bags.first(bag + 1), divisor = bags.divisor(bag);
         entry < end; ++entry)
      if (const Index row = bags.row(entry); row >= 0)
        entries.push_back({row, bags.weight(entry), divisor});
  };
  const Bag sums = {&problem.input("table"), entries_of, longest,
                    problem.optional_input("table_scale"), problem.optional_input("table_bias")};
  Formula formula(bags.count());
  formula.output("y", formula.add(sums, sums.width()));
  return formula;
}

// The entries in the order of the rows that they name.
struct Uses {
  std::vector<Index> starts;
  std::vector<Bag::Entry> entries;

  Uses(const Bags& bags, Index rows) : starts(rows + 2) {
    const Index count = bags.first(bags.count());
    for (Index entry = 0; entry < count; ++entry)
      if (bags.row(entry) >= 0) ++starts[bags.row(entry) + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    entries.resize(starts.back());
    for (Index bag = 0; bag < bags.count(); ++bag)
      for (Index entry = bags.first(bag); entry < bags.first(bag + 1); ++entry)
        if (bags.row(entry) >= 0)
          entries[starts[bags.row(entry) + 1]++] = {bag, bags.weight(entry), bags.divisor(bag)};
  }

  Index of(Index row) const { return starts[row + 1] - starts[row]; }
};

Term gradient_in(Formula& formula, const Case& problem, const std::shared_ptr<const Uses>& uses) {
  Index most = 0;
  for (Index row = 0; row < formula.rows(); ++row) most = std::max(most, uses->of(row));
  const Bag sums = {.table = &problem.input("dy"),
                    .entries_of =
                        [uses](Index row, std::vector<Bag::Entry>& entries) {
                          entries.assign(uses->entries.begin() + uses->starts[row],
                                         uses->entries.begin() + uses->starts[row + 1]);
                        },
                    .most_entries = most,
                    .stores_quotients = Bags(problem).is_mean()};
  return formula.add(sums, sums.width());
}

Formula table_gradient(const Case& problem) {
  Formula formula(problem.input("table").extent(0));
  formula.output(
      "dtable",
      gradient_in(formula, problem, std::make_shared<const Uses>(Bags(problem), formula.rows())));
  return formula;
}

Formula weight_gradient(const Case& problem) {
  const Bags bags(problem);
  const bool is_piece = problem.inputs.contains(whole_table);
  const Tensor& table = problem.input(is_piece ? whole_table : "table");
  const Tensor& indices = problem.input(is_piece ? whole_indices : "indices");
  const auto is_used = [&indices, wanted = !problem.params.contains(later_piece)](Index entry) {
    return wanted && indices.index_at(entry) >= 0;
  };
  Formula formula(indices.size());
  const auto looked_up = [&](std::string_view name, const Tensor& tensor, auto row_of) {
    return formula.add(
        primitive::Tabulated{name,
                             [=, &tensor](Index entry, std::span<double> out) {
                               is_used(entry) ? tensor.read(row_of(entry) * std::ssize(out), out)
                                              : static_cast<void>(std::ranges::fill(out, 0));
                             }},
        table.extent(1));
  };
  const Term row =
      looked_up("table", table, [&indices](Index entry) { return indices.index_at(entry); });
  Term dy =
      looked_up("dy", problem.input("dy"), [bags](Index entry) { return bags.bag_of(entry); });
  const auto length = [bags](Index entry, std::span<double> out) {
    std::ranges::fill(out, static_cast<double>(bags.divisor(bags.bag_of(entry))));
  };
  if (bags.is_mean())
    dy = storable(dy / formula.add(primitive::Tabulated{"the bag's length", length}, dy.width()));
  const Term own = sum(row * dy);
  formula.output("dweights", formula.add(primitive::Choose{is_used}, 1,
                                         {own, formula.add(primitive::Constant{0}, 1)}));
  return formula;
}

bool is_adagrad(const Case& problem) { return problem.param<std::string>("optimizer") != "sgd"; }

void check_update(const Case& problem) {
  bound_axes(problem);
  number_from(problem, "learning_rate", 0);
  number_from(problem, "eps", 0);
  if (is_adagrad(problem) && !problem.inputs.contains("momentum"))
    reject("tensor 'momentum' is missing; rowwise_adagrad needs it");
  if (!is_adagrad(problem) && problem.inputs.contains("momentum"))
    reject("tensor 'momentum' is for the optimizer rowwise_adagrad, and this case has sgd");
}

Formula update(const Case& problem) {
  Formula formula(problem.input("table"));
  const auto uses = std::make_shared<const Uses>(Bags(problem), formula.rows());
  const auto if_named = [&](Term changed, Term kept) {
    return formula.add(primitive::Choose{[uses](Index row) { return uses->of(row) > 0; }},
                       kept.width(), {changed, kept});
  };
  const auto number = [&](double value) { return formula.add(primitive::Constant{value}, 1); };
  const Term g = gradient_in(formula, problem, uses);
  const Term table = formula.input(problem.input("table"));
  Term rate = number(problem.param<double>("learning_rate"));
  std::optional<Term> new_momentum;
  if (is_adagrad(problem)) {
    const Term old = formula.looked_up(problem.input("momentum"), 1, [](Index row) { return row; });
    const Term m = old + sum(finite(g) * g) / number(static_cast<double>(g.width()));
    rate = rate / (m.then(primitive::Root{}) + problem.param<double>("eps"));
    new_momentum = if_named(m, old);
  }
  formula.output("new_table", if_named(table - g * columns(rate, 0, g.width(), 0), table));
  if (new_momentum) formula.output("new_momentum", *new_momentum);
  return formula;
}

// Half a step more on each side admits both neighbours. It cannot lean.
Allowances allow_update(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances = by_formula::allow(problem, truth, contract);
  if (!contract.embedding.stochastic_update) return allowances;
  Allowance& own = allowances.at("new_table");
  const Tensor& rounded = truth.at("new_table").rounded;
  own.lean = own.bound;
  for (Index flat = 0; flat < std::ssize(own.bound); ++flat)
    if (const double most = std::abs(rounded.at(flat)) + own.bound[flat];
        own.bound[flat] > 0 && std::isfinite(most))
      own.bound[flat] += rounded.format().ulp(most) / 2;
  return allowances;
}

// The expected error takes the output to be rounded to nearest.
ExpectedErrors expect_update(const Case& problem, const Contract& contract) {
  ExpectedErrors errors = by_formula::expect(problem, contract);
  if (contract.embedding.stochastic_update) errors.erase("new_table");
  return errors;
}

Truth gradients(const Case& problem) {
  Truth truth = by_formula::truth(problem);
  if (problem.inputs.contains("weights")) truth.merge(truth_in(weight_gradient(problem), problem));
  return truth;
}

Allowances allow_gradients(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances = by_formula::allow(problem, truth, contract);
  if (!problem.inputs.contains("weights")) return allowances;
  allowances.merge(
      allowances_of(weight_gradient(problem), contract, problem.input("dy").dtype(), DType::f32));
  if (problem.params.contains(later_piece))
    std::ranges::fill(allowances.at("dweights").rules, Rule::ignored);
  return allowances;
}

Cutting cut_by_rows(const Case& problem) {
  const auto restate = [](const Case& whole, const Region& region, Case& piece) {
    if (region.first[0] > 0) {
      piece.params[later_piece] = true;
      return;
    }
    piece.inputs[whole_table] = whole.input("table");
    piece.inputs[whole_indices] = whole.input("indices");
  };
  return {.runs = {1, 0}, .restate = problem.inputs.contains("weights") ? +restate : nullptr};
}

// The odd bags name other rows.
Variation vary_bags(const Case& problem) {
  const Bags bags(problem);
  const Shape& shape = problem.input("table").shape();
  Case changed = problem;
  for (Index bag = 1; bag < bags.count(); bag += 2)
    for (Index entry = bags.first(bag); entry < bags.first(bag + 1) && shape[0] > 0; ++entry)
      changed.inputs["indices"].set(entry,
                                    static_cast<double>((bags.row(entry) + 1 + entry) % shape[0]));
  return {changed,
          [width = shape[1]](std::string_view, Index flat) { return flat / width % 2 == 0; }};
}

// The odd columns of dy change. Under Adagrad they move their whole row.
Variation vary_gradient(const Case& problem) {
  Case changed = problem;
  Tensor& dy = changed.inputs["dy"];
  const Index width = dy.extent(1);
  for (Index flat = 0; flat < dy.size(); ++flat)
    if (flat % width % 2 == 1) dy.set(flat, 1 - dy.at(flat) / 2);
  return {changed, [width, by_rows = problem.inputs.contains("momentum")](std::string_view output,
                                                                          Index flat) {
            return !by_rows && output != "dweights" && flat % width % 2 == 0;
          }};
}

// `more` are the inputs besides the bags.
Signature signature_with(std::vector<AxisSpec> axes, std::vector<DType> tables,
                         const std::vector<InputSpec>& more, std::vector<ResultSpec> outputs) {
  Signature signature = {
      std::move(axes),
      {{"table", "R D", std::move(tables)},
       {.name = "indices", .axes = "L", .types = types::counts(), .indexes = "R", .may_skip = true},
       {.name = "offsets",
        .axes = "B+1",
        .types = types::counts(),
        .counts = "L",
        .offsets = true,
        .divides = true},
       {.name = "weights", .axes = "L", .types = {DType::f32}, .optional = true}},
      std::move(outputs)};
  signature.inputs.insert(signature.inputs.end(), more.begin(), more.end());
  return signature;
}

Signature backward_signature(std::vector<InputSpec> more, std::vector<ResultSpec> outputs) {
  using enum AxisRole;
  more.insert(more.begin(), {"dy", "B D", types::activations()});
  return signature_with({{"R", independent}, {"D", reduced}, {"B", listed}, {"L", listed}},
                        types::activations(), more, std::move(outputs));
}

Operation bag_operation(Operation operation) {
  operation.params.insert(operation.params.begin(),
                          {"mode", ParamType::choice, "sum", {"sum", "mean"}});
  operation.family = "embedding_bag";
  operation.design = design_embedding_bags;
  operation.quick_limits = "R=..2100 B=..600 L=..5000";
  operation.spread_axis = "R";
  return from_formula(std::move(operation));
}

}  // namespace

Operation embedding_bag_operation() {
  using enum AxisRole;
  const std::vector<DType> scales = {DType::f16, DType::f32};
  static const Signature signature =
      signature_with({{"R", indexed}, {"D", independent}, {"B", listed}, {"L", reduced}},
                     {DType::f32, DType::f16, DType::bf16, DType::u8},
                     {{.name = "table_scale",
                       .axes = "R",
                       .types = scales,
                       .optional = true,
                       .needs = "table_bias"},
                      {.name = "table_bias",
                       .axes = "R",
                       .types = scales,
                       .optional = true,
                       .needs = "table_scale"}},
                     {{"y", "B D", "out_dtype"}});
  return bag_operation({.name = "embedding_bag",
                        .params = {{"out_dtype", ParamType::choice, "f32", {"f32", "f16", "bf16"}},
                                   {"bits", ParamType::integer, Index{8}}},
                        .vary = vary_bags,
                        .signature = &signature,
                        .check_params =
                            [](const Case& problem) {
                              bound_axes(problem);
                              check_codes(problem);
                            },
                        .formula = pooled});
}

Operation embedding_bag_backward_operation() {
  static const Signature signature = backward_signature(
      {}, {{"dtable", "R D", "table"},
           {.name = "dweights", .axes = "L", .type = "f32", .optional = true, .needs = "weights"}});
  Operation operation =
      bag_operation({.name = "embedding_bag_backward",
                     .truth = gradients,
                     .allow = allow_gradients,
                     .vary = vary_gradient,
                     .explain =
                         [](const Case& problem, std::string_view output, Index flat) {
                           return explain_in(output == "dtable" ? table_gradient(problem)
                                                                : weight_gradient(problem),
                                             problem, output, flat);
                         },
                     .signature = &signature,
                     .formula = table_gradient});
  operation.cutting = cut_by_rows;
  return operation;
}

Operation embedding_bag_update_operation() {
  static const Signature signature = backward_signature(
      {{.name = "momentum",
        .axes = "R",
        .types = {DType::f32},
        .optional = true,
        .range = {{0, INFINITY}}}},
      {{"new_table", "R D", "table"},
       {.name = "new_momentum", .axes = "R", .type = "momentum", .needs = "momentum"}});
  return bag_operation(
      {.name = "embedding_bag_update",
       .params = {{"optimizer", ParamType::choice, "sgd", {"sgd", "rowwise_adagrad"}},
                  {"learning_rate", ParamType::number, 0.01, {}, {0.7}},
                  {"eps", ParamType::number, 1e-8, {}, {0.25}}},
       .allow = allow_update,
       .vary = vary_gradient,
       .signature = &signature,
       .check_params = check_update,
       .expect = expect_update,
       .formula = update,
       .inputs_brought = [](std::string_view option, const ParamValue& value) {
         return option == "optimizer" && value != ParamValue("sgd") ? Names{"momentum"} : Names();
       }});
}

}  // namespace lastbit
