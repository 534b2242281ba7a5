#include "reference/formula/truth.hpp"

#include <deque>
#include <numeric>

#include "reference/exact/parallel.hpp"
#include "reference/exact/truth_builder.hpp"
#include "reference/formula/definition.hpp"
#include "reference/formula/estimator.hpp"

namespace lastbit {
namespace {

// Moves the elements from the order of the formula's rows to the tensor's own.
TrueTensor in_tensor_order(const Formula& formula, Index width, const TrueTensor& by_row) {
  TrueTensor truth = by_row;
  const auto moved = [&](Index i) { return formula.flat_of(i / width, i % width, width); };
  for (Index i = 0; i < by_row.rounded.size(); ++i) {
    const Index flat = moved(i);
    truth.rounded.set_bits(flat, by_row.rounded.bits(i));
    truth.offset[flat] = by_row.offset[i];
    truth.radius[flat] = by_row.radius[i];
  }
  std::ranges::transform(by_row.undecided, truth.undecided.begin(), moved);
  std::ranges::sort(truth.undecided);
  return truth;
}

// Without an estimator every element is open.
void round_row(const Formula& formula, Index row, const Estimator* estimator,
               std::span<TruthBuilder* const> outputs) {
  std::map<mpfr_prec_t, Definition> definitions;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    TruthBuilder& y = *outputs[i];
    const int node = formula.outputs()[i].node;
    const Index width = formula.nodes()[node].width;
    const bool in_runs = estimator != nullptr && y.format().dtype != DType::f64;
    std::vector<Index> open(in_runs ? 0 : width);
    std::iota(open.begin(), open.end(), 0);
    if (estimator != nullptr) {
      const Balls& balls = estimator->of(node);
      if (in_runs) y.set_run(row * width, balls.centres, balls.radii, open);
      std::erase_if(open, [&](Index column) {
        const auto [centre, radius] = balls.view()[column];
        if (is_finite(centre) || radius != 0)
          return y.try_set(
              row * width + column,
              {.head = centre, .error = radius, .known_sign = estimator->sign_at(node, column)});
        y.set(row * width + column, TrueValue{centre});
        return true;
      });
    }
    for (const Index column : open)
      y.set(row * width + column, round_real(
                                      [&](mpfr_prec_t bits) {
                                        return definitions.try_emplace(bits, formula, row, bits)
                                            .first->second.at(node, column);
                                      },
                                      y.format()));
  }
}

class Truths {
 public:
  Truths(const Formula& formula, std::span<const OutputType> types) : formula_(formula) {
    for (const auto& [dtype, shape] : types)
      outputs_.push_back(&builders_.emplace_back(dtype, shape));
  }

  bool is_empty() const {
    return std::ranges::all_of(builders_, [](const TruthBuilder& y) { return y.size() == 0; });
  }

  std::span<TruthBuilder* const> outputs() const { return outputs_; }

  std::vector<TrueTensor> finish() && {
    std::vector<TrueTensor> truths;
    for (std::size_t i = 0; i < builders_.size(); ++i) {
      TrueTensor& truth = truths.emplace_back(std::move(builders_[i]).finish());
      if (!formula_.is_contiguous())
        truth =
            in_tensor_order(formula_, formula_.nodes()[formula_.outputs()[i].node].width, truth);
    }
    return truths;
  }

 private:
  const Formula& formula_;
  std::deque<TruthBuilder> builders_;
  std::vector<TruthBuilder*> outputs_;
};

}  // namespace

std::vector<TrueTensor> truths_of(const Formula& formula, std::span<const OutputType> types) {
  Truths truths(formula, types);
  if (truths.is_empty()) return std::move(truths).finish();
  const std::vector<EstimateRow> rules = estimates_of(formula);
  for_each_block(formula.rows(), formula.rows_in_a_task(), [&](Index first, Index end) {
    Estimator estimator(formula, rules);
    for (Index row = first; row < end; ++row) {
      estimator.evaluate(row);
      round_row(formula, row, &estimator, truths.outputs());
    }
  });
  return std::move(truths).finish();
}

void round_rows(const Formula& formula, std::span<const Index> rows,
                std::span<TruthBuilder* const> outputs) {
  if (rows.empty()) return;
  const std::vector<EstimateRow> rules = estimates_of(formula);
  for_each_block(std::ssize(rows), 8, [&](Index first, Index end) {
    Estimator estimator(formula, rules);
    for (const Index row : rows.subspan(first, end - first)) {
      estimator.evaluate(row);
      round_row(formula, row, &estimator, outputs);
    }
  });
}

std::vector<TrueTensor> truths_by_definition(const Formula& formula,
                                             std::span<const OutputType> types) {
  Truths truths(formula, types);
  for_each_index(truths.is_empty() ? 0 : formula.rows(),
                 [&](Index row) { round_row(formula, row, nullptr, truths.outputs()); });
  return std::move(truths).finish();
}

}  // namespace lastbit
