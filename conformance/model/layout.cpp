#include "conformance/model/layout.hpp"

#include <numeric>

namespace lastbit {

Layout layout_of(const Case& problem, Layout layout, std::string_view tensor) {
  if (layout != Layout::mixed) return layout;
  const auto found = problem.layouts.find(tensor);
  return found == problem.layouts.end() ? Layout::contiguous : found->second;
}

Shape strides_for(const Shape& shape, Layout layout) {
  // The axes, from the one that varies fastest.
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (layout == Layout::transposed) std::ranges::reverse(order);
  if (layout == Layout::interleaved && order.size() >= 3) std::swap(order[1], order[2]);
  Shape strides(shape.size());
  Index stride = 1;
  for (const std::size_t axis : order) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
    if (layout == Layout::padded) stride += 3;
    if (layout == Layout::pitched && axis == order[0]) stride = (stride + 31) / 16 * 16;
  }
  return strides;
}

}  // namespace lastbit
