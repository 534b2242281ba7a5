// The expected errors of sums: their bounds, with the running sums in place of the terms' sizes.
#include "conformance/formula/attend_rule.hpp"
#include "conformance/formula/bound.hpp"
#include "conformance/formula/product_model.hpp"
#include "conformance/generate/rows.hpp"
#include "conformance/operation/running_sums.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"

namespace lastbit {
namespace {

using primitive::Product;

Row products_of(const Row& a, const Row& b) {
  Row terms(a.size());
  std::ranges::transform(a, b, terms.begin(), std::multiplies<>());
  return terms;
}

// One row of an operand.
struct Factors {
  const Operand& operand;
  OperandRow at;
  Side side;
  Row terms;
  Row magnitudes;

  Factors(const ProductModel& model, const Operand& own, OperandRow row)
      : operand(own),
        at(row),
        side(model.side_of(own, row)),
        terms(model.product.depth()),
        magnitudes(terms.size()) {
    operand.read_terms(at, 0, terms);
    model.read_magnitudes(operand, at, 0, magnitudes);
  }
};

// Equal values round alike, so narrowing's losses are worked out, and not left to chance.
double lost_to_narrowing(const ProductModel& model, const Factors& own, const Row& other) {
  if (own.side.roundoff == 0) return 0;
  const Narrowing& narrowing = model.narrowing_of(own.operand).value();
  const double row_scale = narrowing.after_scaling ? own.operand.row_scale(own.at) : 1;
  const double factor = narrowing.after_scaling ? own.operand.row_factor(own.at) : 1;
  double most = own.side.roundoff * norm_of(products_of(own.magnitudes, other));
  Row lost(other.size());
  for (const double outer : {row_scale, row_scale * factor})
    for (const bool nearest : {true, false}) {
      for (std::size_t k = 0; k < lost.size(); ++k) {
        const double value = own.terms[k] * outer;
        const double step = narrowing.step_at(value);
        lost[k] =
            (nearest ? std::remainder(value, step) : std::fmod(value, step)) / outer * other[k];
      }
      most = std::max(most, reach_of(lost));
    }
  return most;
}

double expected_at(const ProductModel& model, Index row, Index column) {
  const Product& product = model.product;
  const Product::Segment& segment = *product.segment_of(row);
  const Factors a(model, product.a, product.row_of_a(segment, row));
  const Factors b(model, product.b, {segment.group, column});
  const Row terms = products_of(a.terms, b.terms);
  double reach = reach_of(terms);
  double narrowed = lost_to_narrowing(model, a, b.terms) + lost_to_narrowing(model, b, a.terms);
  // A kernel may add up a*b and a*zero apart, and may round a scaled zero once for its whole block.
  if (product.b.zero != nullptr) {
    Operand unshifted = product.b;
    unshifted.zero = nullptr;
    Row shifts(terms.size());
    unshifted.read_terms(b.at, 0, shifts);
    std::ranges::transform(shifts, b.terms, shifts.begin(), std::minus<>());
    const double of_shifts = reach_of(products_of(a.terms, shifts));
    reach += 2 * of_shifts;
    narrowed += b.side.roundoff * of_shifts;
  }
  const double largest = profile_of(products_of(a.magnitudes, b.magnitudes)).largest;
  const double bias = std::abs(product.bias_at(b.at));
  const ProductModel::Constants& constants = model.constants;
  return constants.error(a.side, b.side,
                         model.adder.expected_error(terms, reach, largest) + narrowed, reach,
                         bias) +
         (model.adder.is_narrow() ? 0 : constants.factor * bias);
}

// The norm of n terms is at least the sum of their sizes over sqrt(n). A narrow adder loses far
// less than that share of its bound, so each of its suspects is walked.
RowGuess guess_for(Index terms, const Adder& adder, double share_of_size) {
  const double share = 1 / std::sqrt(static_cast<double>(std::max<Index>(terms, 1)));
  return {.spread = share / share_of_size, .least = adder.is_narrow() ? 0 : share / 2};
}

// Both the roundings and the terms may cancel.
RowGuess guess_for_bags(const Arithmetic& arithmetic, Index entries) {
  const auto terms = static_cast<double>(2 * entries + 4);
  return {.spread = 1 / (terms * std::sqrt(terms) * arithmetic.u_a), .least = 0.25 / terms};
}

struct Walked {
  Formula formula;
  Arithmetic arithmetic;
};

std::optional<ExpectedError> expected_error_of(const std::shared_ptr<const Walked>& walked,
                                               const Node& node) {
  RowGuess guess;
  std::function<double(Index row, Index column)> at;
  if (const auto* product = std::get_if<Product>(&node.primitive)) {
    const ProductModel model(*product, walked->arithmetic);
    guess = guess_for(product->depth(), model.adder,
                      model.constants.factor + model.constants.of_result);
    at = std::bind_front(expected_at, model);
  } else if (const auto* bag = std::get_if<primitive::Bag>(&node.primitive)) {
    guess = guess_for_bags(walked->arithmetic, bag->most_entries);
    at = [bag, &arithmetic = walked->arithmetic](Index row, Index column) {
      return expected_of_bag(*bag, arithmetic, row, column);
    };
  } else if (std::holds_alternative<primitive::Cumsum>(node.primitive)) {
    const Adder adder = walked->arithmetic.plain_adder();
    guess = guess_for(node.width, adder, adder.error_factor(node.width + 1));
    at = [adder, &formula = walked->formula, &node](Index row, Index column) {
      const std::vector<EstimateRow> rules = estimates_of(formula);
      Estimator estimator(formula, rules);
      estimator.evaluate(row);
      const auto terms = std::span(estimator.of(node.arguments[0]).centres).first(column + 1);
      return adder.expected_error(terms, reach_of(terms), 0);
    };
  } else {
    return std::nullopt;
  }
  return ExpectedError{[guess](Index) { return guess; },
                       [walked, at, width = node.width](std::span<const Index> flats) {
                         Row errors;
                         for (const Index flat : flats)
                           errors.push_back(std::apply(at, walked->formula.place_of(flat, width)));
                         return errors;
                       }};
}

// The length of the longest sum of a softmax, a norm or a bag, or 0 if the formula has none.
Index reduced_length(const Formula& formula) {
  Index length = 0;
  for (const Node& node : formula.nodes())
    if (const auto* bag = std::get_if<primitive::Bag>(&node.primitive))
      length = std::max(length, bag->most_entries);
    else if (std::holds_alternative<primitive::Softmax>(node.primitive) ||
             std::holds_alternative<primitive::Normalise>(node.primitive))
      length = std::max(length, node.width);
  return length;
}

// The rules themselves give it, since they know which of their terms are long sums.
ExpectedError by_the_rules(const std::shared_ptr<const Walked>& walked, int node, Index length) {
  const auto terms = static_cast<double>(length);
  const RowGuess guess = walked->formula.has<primitive::Bag>()
                             ? guess_for_bags(walked->arithmetic, length)
                             : RowGuess{.spread = 1 / (terms * walked->arithmetic.u_a),
                                        .least = 0.25 / std::sqrt(terms)};
  return {[guess](Index) { return guess; },
          [walked, node](std::span<const Index> flats) {
            Arithmetic arithmetic = walked->arithmetic;
            arithmetic.for_expected = true;
            return errors_at(walked->formula, arithmetic, node, flats);
          }};
}

}  // namespace

ExpectedErrors expected_errors_of(Formula formula, const Contract& contract, DType input,
                                  DType output) {
  const Arithmetic arithmetic(contract, input, output, own_compute(formula, contract));
  const auto walked = std::make_shared<const Walked>(Walked{std::move(formula), arithmetic});
  const std::vector<Node>& nodes = walked->formula.nodes();
  const auto is_input = [&](int node) {
    return std::holds_alternative<primitive::Input>(nodes[node].primitive);
  };
  ExpectedErrors errors;
  for (const auto& [name, node, exact] : walked->formula.outputs()) {
    if (!exact && std::holds_alternative<primitive::Attend>(nodes[node].primitive))
      errors[name] = expect_attend({walked->arithmetic, walked->formula, nodes[node]}, walked);
    if (const Index length = reduced_length(walked->formula); !exact && length > 0)
      errors[name] = by_the_rules(walked, node, length);
    // Terms that carry errors of their own are held to the bound alone.
    if (exact || !std::ranges::all_of(nodes[node].arguments, is_input)) continue;
    if (std::optional<ExpectedError> error = expected_error_of(walked, nodes[node]))
      errors[name] = std::move(*error);
  }
  return errors;
}

}  // namespace lastbit
