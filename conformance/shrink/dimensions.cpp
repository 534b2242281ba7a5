#include "conformance/shrink/dimensions.hpp"

#include "conformance/operation/axes.hpp"

namespace lastbit {
namespace {

// The inputs' axes that are the bound axis at `position`.
void gather(const Case& problem, const BoundAxes& bound, int position, Index factor,
            Dimension& dimension) {
  for (const auto& [name, tensor] : problem.inputs)
    for (int axis = 0; axis < tensor.rank(); ++axis)
      if (bound.tensors.at(name)[axis] == position) dimension.axes.push_back({name, axis, factor});
}

Dimension along(const Case& problem, const BoundAxes& bound, int position) {
  const auto& [spec, extent] = bound.axes[position];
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
  for (const InputSpec& input : operation_named(problem.op).signature->inputs)
    if (input.counts == spec->name) dimension.counts.push_back(input.name);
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
  const std::vector<AxisSpec>& specs = operation_named(problem.op).signature->axes;
  std::vector<Dimension> dimensions;
  for (int position = 0; position < std::ssize(bound.axes); ++position)
    if (std::ranges::count(specs, bound.axes[position].spec->name, &AxisSpec::multiple_of) == 0)
      dimensions.push_back(along(problem, bound, position));
  return dimensions;
}

Case without(const Case& problem, const Dimension& dimension, Index first, Index end) {
  Case smaller = problem;
  for (const auto& [name, axis, factor] : dimension.axes)
    smaller.inputs[name] = cut(problem.input(name), axis, first * factor, end * factor);
  for (auto& [name, tensor] : smaller.inputs)
    for (Index i = 0; std::ranges::count(dimension.counts, name) > 0 && i < tensor.size(); ++i) {
      const auto count = static_cast<Index>(tensor.at(i));
      tensor.set(i, static_cast<double>(count - (std::clamp(count, first, end) - first)));
    }
  return smaller;
}

}  // namespace lastbit
