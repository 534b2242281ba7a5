// Walks a formula row by row, and applies each primitive's rule.
#include "conformance/formula/bound.hpp"

#include <utility>

#include "conformance/formula/attend_rule.hpp"
#include "conformance/formula/rules.hpp"
#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

// The rules of a formula's nodes under one arithmetic.
struct Rules {
  Arithmetic arithmetic;
  std::vector<BoundRow> of_node;

  Rules(const Formula& formula, const Arithmetic& own, Allowances* allowances = nullptr)
      : arithmetic(own) {
    for (const Node& node : formula.nodes()) {
      Site site = {arithmetic, formula, node};
      for (const Formula::Output& output : formula.outputs())
        if (allowances != nullptr && !output.exact && output.node == std::ssize(of_node))
          site.allowance = &allowances->at(output.name);
      of_node.push_back(
          std::visit([&](const auto& kind) { return rule(kind, site); }, node.primitive));
    }
  }
  Rules(const Rules&) = delete;
};

bool only_moves(const Primitive& kind) {
  using namespace primitive;
  return std::holds_alternative<Arrange>(kind) || std::holds_alternative<Pick>(kind) ||
         std::holds_alternative<Negate>(kind) || std::holds_alternative<Finite>(kind) ||
         std::holds_alternative<Storable>(kind) || std::holds_alternative<Choose>(kind);
}

// The first node whose rule differs for the bias test, or the number of nodes.
int first_leaning(const Formula& formula) {
  const auto found = std::ranges::find_if(formula.nodes(), [](const Node& node) {
    return std::holds_alternative<primitive::Storable>(node.primitive) ||
           std::holds_alternative<primitive::Softmax>(node.primitive);
  });
  return static_cast<int>(found - formula.nodes().begin());
}

// Holds one row of every node's errors. Each thread has its own.
class Walker {
 public:
  // Without an estimator no rule may read values.
  Walker(const Formula& formula, const Estimator* estimator)
      : formula_(formula), estimator_(estimator), is_kept_(formula.nodes().size()) {
    for (const Node& node : formula.nodes()) {
      const auto position = static_cast<int>(rows_.size());
      rows_.push_back({estimator != nullptr ? estimator->of(position).centres.data() : nullptr,
                       errors_.emplace_back(node.width).data(), node.width});
      std::vector<Bounded>& own = arguments_.emplace_back();
      for (const int argument : node.arguments) own.push_back(rows_[argument]);
    }
  }

  // An output's own overflow is left to the judge, so it is visited before that is looked for.
  // The nodes before `first` keep their errors.
  template <class Visit>
  void walk(const Rules& rules, Index row, Visit visit, int first = 0) {
    for (int node = first; node < std::ssize(rows_); ++node) {
      if (is_kept_[node]) continue;
      is_kept_[node] = estimator_ != nullptr && estimator_->is_shared(node) &&
                       std::ranges::count(formula_.outputs(), node, &Formula::Output::node) == 0;
      const Bounded own = rows_[node];
      rules.of_node[node](row, arguments_[node], own);
      for (const Formula::Output& output : formula_.outputs())
        if (output.node == node && !output.exact) visit(output, own);
      if (node + 1 == std::ssize(rows_) || only_moves(formula_.nodes()[node].primitive)) continue;
      each(own.size, [own, most = rules.arithmetic.compute.max](Index i) {
        own.errors[i] = finite_size(own.values[i]) + own.errors[i] > most ? excused : own.errors[i];
      });
    }
  }

  Bounded of(int node) const { return rows_[node]; }
  std::span<const Bounded> arguments_of(Index node) const { return arguments_[node]; }

 private:
  const Formula& formula_;
  const Estimator* estimator_;
  std::vector<bool> is_kept_;  // from one row to the next
  std::vector<std::vector<double>> errors_;
  std::vector<Bounded> rows_;
  std::vector<std::vector<Bounded>> arguments_;
};

void store(const Formula& formula, Index row, Bounded from, std::vector<double>& to) {
  if (formula.is_contiguous()) {
    std::copy_n(from.errors, from.size, to.begin() + row * from.size);
    return;
  }
  for (Index i = 0; i < from.size; ++i) to[formula.flat_of(row, i, from.size)] = from.errors[i];
}

void store_bounds(const Formula& formula, Index row, Bounded from, Allowance& to) {
  store(formula, row, from, to.bound);
  if (greatest_of({from.errors, from.errors + from.size}) < INFINITY) return;
  for (Index i = 0; i < from.size; ++i)
    if (!is_finite(from.errors[i])) {
      const Index flat = formula.flat_of(row, i, from.size);
      to.bound[flat] = 0;
      to.rules[flat] = Rule::excused;
    }
}

void fill_bounds(const Formula& formula, Arithmetic arithmetic, Allowances& allowances) {
  const Formula::Output& first = formula.outputs().front();
  Allowance& y = allowances.at(first.name);
  y.tests_bias = !first.exact && arithmetic.output.fraction_bits < arithmetic.compute.fraction_bits;
  const Rules rules(formula, arithmetic, &allowances);
  std::optional<Rules> leans;
  const int leaning = first_leaning(formula);
  if (y.tests_bias && leaning <= first.node) {
    arithmetic.for_lean = true;
    leans.emplace(formula, arithmetic);
    y.lean = zeroed_vector<double>(y.bound.size());
  }
  // A product's rule and a bag's read their operands themselves, and their values are costly.
  const bool needs_values = formula.nodes().size() > 1 ||
                            !(formula.has<primitive::Product>() || formula.has<primitive::Bag>());
  const auto estimates = needs_values ? estimates_of(formula) : std::vector<EstimateRow>();
  for_each_block(formula.rows(), formula.rows_in_a_task(), [&](Index begin, Index end) {
    Estimator estimator(formula, estimates);
    Walker walker(formula, needs_values ? &estimator : nullptr);
    for (Index row = begin; row < end; ++row) {
      estimator.evaluate(row);
      walker.walk(rules, row, [&](const Formula::Output& output, Bounded own) {
        store_bounds(formula, row, own, allowances.at(output.name));
      });
      if (!leans) continue;
      walker.walk(
          *leans, row,
          [&](const Formula::Output& output, Bounded own) {
            if (&output == &first) store(formula, row, own, y.lean);
          },
          leaning);
    }
  });
}

void mark_padding(const primitive::Product& product, const Contract& contract, Allowance& y) {
  const Index width = product.b.rows();
  for (Index row = 0; !product.writes_padding && row * width < std::ssize(y.rules); ++row)
    if (product.segment_of(row) == nullptr)
      std::fill_n(&y.rules[row * width], width,
                  contract.gemm.ignores_padding ? Rule::ignored : Rule::untouched);
}

}  // namespace

void visit_arguments(const Site& site, std::span<const Index> rows,
                     const std::function<void(Index, std::span<const Bounded>)>& visit) {
  const Rules rules(site.formula, site.arithmetic);
  const std::vector<EstimateRow> estimates = estimates_of(site.formula);
  Estimator estimator(site.formula, estimates);
  Walker walker(site.formula, &estimator);
  for (const Index row : rows) {
    estimator.evaluate(row);
    walker.walk(rules, row, [](const Formula::Output&, Bounded) {});
    visit(row, walker.arguments_of(&site.node - site.formula.nodes().data()));
  }
}

std::vector<double> errors_at(const Formula& formula, const Arithmetic& arithmetic, int node,
                              std::span<const Index> flats) {
  const Rules rules(formula, arithmetic);
  const std::vector<EstimateRow> estimates = estimates_of(formula);
  Estimator estimator(formula, estimates);
  Walker walker(formula, &estimator);
  std::vector<double> errors;
  errors.reserve(flats.size());
  Index walked = -1;
  for (const Index flat : flats) {
    const auto [row, column] = formula.place_of(flat, formula.nodes()[node].width);
    if (std::exchange(walked, row) != row) {
      estimator.evaluate(row);
      walker.walk(rules, row, [](const Formula::Output&, Bounded) {});
    }
    errors.push_back(walker.of(node).errors[column]);
  }
  return errors;
}

Allowances allowances_of(const Formula& formula, const Contract& contract, DType input,
                         DType output) {
  Allowances allowances;
  bool has_bounds = false;
  for (const auto& [name, node, exact] : formula.outputs()) {
    Allowance& own = allowances[name];
    own.rules.resize(formula.rows() * formula.nodes()[node].width);
    if (exact || contract.exact || own.rules.empty()) continue;
    own.bound = zeroed_vector<double>(own.rules.size());
    own.vacuity = Vacuity::tenth_of_rms;
    has_bounds = true;
  }
  if (has_bounds)
    fill_bounds(formula, {contract, input, output, own_compute(formula, contract)}, allowances);
  for (const Formula::Output& own : formula.outputs())
    if (const auto* product = std::get_if<primitive::Product>(&formula.nodes()[own.node].primitive))
      mark_padding(*product, contract, allowances.at(own.name));
  return allowances;
}

}  // namespace lastbit
