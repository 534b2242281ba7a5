#include "conformance/shrink/dimensions.hpp"

#include "conformance/operation/axes.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// The inputs' axes that are the bound axis at `position`.
void gather(const Case& problem, const BoundAxes& bound, int position, Index factor,
            Dimension& dimension) {
  for (const auto& [name, tensor] : problem.inputs)
    for (int axis = 0; axis < tensor.rank(); ++axis)
      if (const int own = bound.tensors.at(name)[axis];
          own == position || (own >= 0 && bound.axes[own].of == position))
        dimension.axes.push_back(
            {name, axis, factor, bound.axes[own].block, bound.axes[own].extra});
}

Dimension along(const Case& problem, const BoundAxes& bound, int position) {
  const AxisSpec* spec = bound.axes[position].spec;
  const Index extent = bound.axes[position].extent;
  Dimension dimension = {.extent = extent, .reduced = spec->role == AxisRole::reduced};
  // While several key heads are left, each goes with its query heads.
  if (const int shared = bound.find(spec->multiple_of);
      !spec->multiple_of.empty() && bound.axes[shared].extent > 1) {
    dimension.extent = bound.axes[shared].extent;
    gather(problem, bound, shared, 1, dimension);
    gather(problem, bound, position, extent / dimension.extent, dimension);
    return dimension;
  }
  gather(problem, bound, position, 1, dimension);
  const std::vector<int>& output = bound.tensors.at(first_output(problem.op));
  if (const auto found = std::ranges::find(output, position);
      found != output.end() && spec->role != AxisRole::sorted)
    dimension.output_axis = static_cast<int>(found - output.begin());
  for (const InputSpec& input : signature_of(problem).inputs)
    if (input.counts == spec->name || input.indexes == spec->name)
      dimension.counts.push_back(input.name);
  return dimension;
}

Tensor cut(const Tensor& tensor, int axis, Index first, Index end) {
  Shape shape = tensor.shape();
  const Index extent = shape[axis];
  shape[axis] -= end - first;
  Tensor result(tensor.dtype(), shape);
  if (result.size() == 0) return result;
  const Index step =
      element_count({shape.begin() + axis + 1, shape.end()}) * size_of(tensor.dtype());
  std::byte* to = result.bytes().data();
  for (Index at = 0; at < std::ssize(tensor.bytes()); at += extent * step) {
    const std::byte* from = tensor.bytes().data() + at;
    to = std::copy(from, from + first * step, to);
    to = std::copy(from + end * step, from + extent * step, to);
  }
  return result;
}

}  // namespace

std::vector<Dimension> dimensions_of(const Case& problem) {
  const BoundAxes bound = bound_axes(problem);
  const std::vector<AxisSpec>& specs = signature_of(problem).axes;
  std::vector<Dimension> dimensions;
  for (int position = 0; position < std::ssize(bound.axes); ++position)
    if (const AxisSpec* spec = bound.axes[position].spec;
        spec->role != AxisRole::derived && spec->set_by.empty() &&
        std::ranges::count(specs, spec->name, &AxisSpec::multiple_of) == 0)
      dimensions.push_back(along(problem, bound, position));
  return dimensions;
}

Case without(const Case& problem, const Dimension& dimension, Index first, Index end) {
  const Signature& signature = signature_of(problem);
  Case smaller = problem;
  // A segment takes its elements with it.
  for (const Dimension::Axis& axis : dimension.axes) {
    const InputSpec& spec = *signature.input(axis.tensor);
    if (!spec.divides && spec.squares.empty()) continue;
    const auto start_of = [&spec, &values = problem.input(axis.tensor)](Index segment) {
      if (spec.divides) return values.index_at(segment);
      Index start = 0;
      for (Index i = 0; i < segment; ++i) start += values.index_at(i) * values.index_at(i);
      return start;
    };
    const BoundAxes bound = bound_axes(smaller);
    smaller = without(smaller,
                      along(smaller, bound, bound.find(spec.divides ? spec.counts : spec.squares)),
                      start_of(first), start_of(end));
  }
  for (const auto& [name, axis, factor, block, extra] : dimension.axes) {
    if (block > 1 && block >= dimension.extent) continue;
    // As many blocks go as must. Where the cut is of whole blocks, they are the same ones.
    const Index gone =
        divide_up(dimension.extent, block) - divide_up(dimension.extent - (end - first), block);
    const Index start =
        std::min(divide_up(first, block), divide_up(dimension.extent, block) - gone);
    smaller.inputs[name] =
        cut(smaller.input(name), axis, extra + start * factor, extra + (start + gone) * factor);
  }
  for (auto& [name, tensor] : smaller.inputs)
    for (Index i = 0; std::ranges::count(dimension.counts, name) > 0 && i < tensor.size(); ++i) {
      const auto count = static_cast<Index>(tensor.at(i));
      const bool is_gone = signature.input(name)->may_skip && count >= first && count < end;
      tensor.set(
          i, is_gone ? -1 : static_cast<double>(count - (std::clamp(count, first, end) - first)));
    }
  return smaller;
}

}  // namespace lastbit
