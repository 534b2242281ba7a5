#include "conformance/judge/pieces.hpp"

#include <fmt/core.h>

#include <set>

#include "conformance/operation/axes.hpp"

namespace lastbit {

Pieces::Pieces(const Case& problem, std::optional<Index> most_elements) : problem_(problem) {
  const Operation& operation = operation_named(problem.op);
  const Shape shape = operation.outputs(problem).front().shape;
  cutting_ =
      operation.cutting != nullptr ? operation.cutting(problem) : Cutting{Shape(shape.size(), 0)};
  cutting_.most_elements = most_elements.value_or(cutting_.most_elements);
  regions_ = regions_of(shape, cutting_);
}

void Pieces::for_each(const std::function<void(const Piece&)>& visit) {
  if (count() == 1) return visit({problem_, truth(), regions_.front()});
  for (const Region& region : regions_) {
    Case piece = {problem_.id, problem_.op, problem_.params,
                  operation_named(problem_.op).inputs_for(problem_, region)};
    if (cutting_.restate != nullptr) cutting_.restate(problem_, region, piece);
    visit({piece, truth_of(piece), region});
  }
}

const Truth& Pieces::truth() {
  if (!truth_) truth_ = truth_of(problem_);
  return *truth_;
}

Tensors rounded_truth(Pieces pieces) {
  Tensors outputs;
  for (const OutputSpec& spec : outputs_of(pieces.problem()))
    outputs[spec.name] = Tensor(spec.dtype, spec.shape);
  const BoundAxes bound = bound_axes(pieces.problem());
  std::set<std::pair<std::string, Shape>> done;
  pieces.for_each([&](const Piece& piece) {
    for (const auto& [name, truth] : piece.truth) {
      const Region region = region_of(bound, first_output(piece.problem.op), piece.region, name);
      if (!done.emplace(name, region.first).second) continue;
      for (const std::vector<Index>* open : {&truth.undecided, &truth.unrounded})
        if (!open->empty())
          throw std::range_error(
              fmt::format("{}{} is undecided at the precision limit", name,
                          to_string(region.place(unravel(open->front(), truth.rounded.shape())))));
      paste(truth.rounded, region, outputs[name]);
    }
  });
  return outputs;
}

}  // namespace lastbit
