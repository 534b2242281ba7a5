// The inputs that decide one element of a formula's output, as text.
#include <fmt/format.h>

#include "conformance/formula/operation.hpp"
#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

// The first few items of that many, and the last.
std::string abridged(Index count, std::string_view separator,
                     const std::function<std::string(Index)>& item) {
  constexpr Index shown = 8;
  std::vector<std::string> items;
  items.reserve(shown + 2);
  for (Index i = 0; i < std::min(count, shown); ++i) items.push_back(item(i));
  if (count > shown + 1) items.emplace_back("...");
  if (count > shown) items.push_back(item(count - 1));
  return fmt::format("{}", fmt::join(items, separator));
}

std::string explain_product(const primitive::Product& product, Index row, Index column) {
  const primitive::Product::Segment* segment = product.segment_of(row);
  if (segment == nullptr) return "this row is padding\n";
  const OperandRow of_a = product.row_of_a(*segment, row);
  const OperandRow of_b = {segment->group, column};
  Row a(product.depth());
  Row b(product.depth());
  product.a.read_terms(of_a, 0, a);
  product.b.read_terms(of_b, 0, b);
  Wide sum = 0;
  Wide magnitude = 0;
  for (Index k = 0; k < product.depth(); ++k) {
    sum += Wide{a[k]} * b[k];
    magnitude += std::abs(Wide{a[k]} * b[k]);
  }
  const bool inside = product.a.is_scaled_inside() || product.b.is_scaled_inside();
  return fmt::format(
      "{} products{}: {}\nsum(a*b) = {}, sum|a*b| = {}\n"
      "the sum is scaled by {} for a and by {} for b; bias = {}; group {}\n",
      a.size(), inside ? ", with their blocks' scales" : "",
      abridged(product.depth(), " + ", [&](Index k) { return fmt::format("{}*{}", a[k], b[k]); }),
      static_cast<double>(sum), static_cast<double>(magnitude),
      product.outer_scale(product.a, of_a), product.outer_scale(product.b, of_b),
      product.bias_at(of_b), segment->group);
}

std::string explain_bag(const primitive::Bag& bag, Index row, Index column) {
  std::vector<primitive::Bag::Entry> entries;
  bag.entries_of(row, entries);
  return fmt::format(
      "{} terms: {}\n", entries.size(), abridged(std::ssize(entries), " + ", [&](Index i) {
        const auto [line, weight, divisor] = entries[i];
        const double stored = bag.table->at(line * bag.width() + column);
        return fmt::format(
            "{}*{}{} (row {})", weight,
            bag.scale != nullptr ? stored * bag.scale->at(line) + bag.bias->at(line) : stored,
            divisor == 1 ? "" : fmt::format("/{}", divisor), line);
      }));
}

std::string explain_input(std::string_view name, const Row& values, Index column) {
  const Index count = std::ssize(values);
  if (count == 1) return fmt::format("{} = {}\n", name, values[0]);
  return fmt::format("{}, {} values: {}{}\n", name, count,
                     abridged(count, ", ", [&](Index i) { return fmt::format("{}", values[i]); }),
                     column < count ? fmt::format("; {} at {}", values[column], column) : "");
}

}  // namespace

std::string by_formula::explain(const Case& problem, std::string_view output, Index flat) {
  return explain_in(operation_named(problem.op).formula(problem), problem, output, flat);
}

std::string explain_in(const Formula& formula, const Case& problem, std::string_view output,
                       Index flat) {
  const int own = std::ranges::find(formula.outputs(), output, &Formula::Output::name)->node;
  const auto [row, column] = formula.place_of(flat, formula.nodes()[own].width);
  std::string text;
  for (const Node& node : formula.nodes()) {
    if (const auto* product = std::get_if<primitive::Product>(&node.primitive))
      text += explain_product(*product, row, column);
    if (const auto* pick = std::get_if<primitive::Pick>(&node.primitive))
      text += pick->column_of(row) < 0 ? "this row is ignored\n"
                                       : fmt::format("column {} is taken\n", pick->column_of(row));
    if (const auto* bag = std::get_if<primitive::Bag>(&node.primitive))
      text += explain_bag(*bag, row, column);
    if (const auto* table = std::get_if<primitive::Tabulated>(&node.primitive)) {
      Row values(node.width);
      table->fill(row, values);
      text += explain_input(table->name, values, column);
    }
    const auto* input = std::get_if<primitive::Input>(&node.primitive);
    if (input == nullptr) continue;
    Row values(node.width);
    read_row(*input, row, values);
    for (const auto& [name, tensor] : problem.inputs)
      if (&tensor == input->tensor) text += explain_input(name, values, column);
  }
  return text;
}

}  // namespace lastbit
