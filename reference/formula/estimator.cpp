#include "reference/formula/estimator.hpp"

namespace lastbit {
namespace {

// Whether a node's row follows from its arguments' rows alone.
bool ignores_its_row(const Node& node) {
  using namespace primitive;
  if (const auto* input = std::get_if<Input>(&node.primitive))
    return input->tensor->size() == node.width;
  return std::holds_alternative<Constant>(node.primitive) ||
         std::holds_alternative<Finite>(node.primitive) ||
         std::holds_alternative<Add>(node.primitive);
}

}  // namespace

std::vector<EstimateRow> estimates_of(const Formula& formula) {
  std::vector<EstimateRow> rules;
  for (const Node& node : formula.nodes())
    rules.push_back(
        std::visit([&](const auto& kind) { return estimate(kind, node.width); }, node.primitive));
  return rules;
}

Estimator::Estimator(const Formula& formula, const std::vector<EstimateRow>& rules)
    : formula_(formula), rules_(rules), rows_(rules.size()), arguments_(rules.size()) {
  for (std::size_t i = 0; i < rules.size(); ++i) {
    const Node& node = formula.nodes()[i];
    for (const int argument : node.arguments) arguments_[i].push_back(views_[argument]);
    shared_.push_back(ignores_its_row(node) &&
                      std::ranges::all_of(node.arguments, [&](int own) { return is_shared(own); }));
    const bool copies = std::holds_alternative<primitive::Storable>(node.primitive);
    if (!copies) rows_[i] = {std::vector<double>(node.width), std::vector<double>(node.width)};
    views_.push_back(copies ? arguments_[i][0] : &rows_[i]);
  }
}

void Estimator::evaluate(Index row) {
  for (std::size_t i = 0; i < rules_.size(); ++i)
    if (row_ < 0 || !shared_[i]) rules_[i](row, arguments_[i], rows_[i]);
  row_ = row;
}

int Estimator::sign_at(int node, Index column) const {
  using namespace primitive;
  const auto [centre, radius] = of(node).view()[column];
  if (std::abs(centre) > radius) return centre > 0 ? 1 : -1;
  if (radius == 0 || !is_finite(centre + radius)) return 0;
  const auto& [kind, width, arguments] = formula_.nodes()[node];
  // The ball is not exact, so the weight is not 0, and is not the only one in its row.
  if (const auto* softmax = std::get_if<Softmax>(&kind)) return softmax->logarithm ? -1 : 1;
  if (const auto* pick = std::get_if<Pick>(&kind))
    return sign_at(arguments[0], pick->column_of(row_));
  if (std::holds_alternative<Negate>(kind)) return -sign_at(arguments[0], column);
  if (std::holds_alternative<Multiply>(kind))
    return sign_at(arguments[0], column) * sign_at(arguments[1], column);
  const bool keeps_sign = std::holds_alternative<Activation>(kind) ||
                          std::holds_alternative<Storable>(kind) ||
                          std::holds_alternative<Finite>(kind);
  return keeps_sign ? sign_at(arguments[0], column) : 0;
}

}  // namespace lastbit
