#include "reference/graph/view.hpp"

namespace lastbit {

Index NodeView::position(Index flat) const {
  Index at = offset;
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
    at += flat % shape[axis] * strides[axis];
  return at;
}

bool NodeView::is_whole(Index node_size) const {
  const NodeView own = merged();
  return own.shape == Shape{node_size} && own.offset == 0 &&
         (node_size <= 1 || own.strides[0] == 1);
}

NodeView NodeView::merged() const {
  if (size() <= 1) return {node, {size()}, {1}, offset};
  NodeView own = {.node = node, .offset = offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!own.shape.empty() && own.strides.back() == shape[axis] * strides[axis]) {
      own.shape.back() *= shape[axis];
      own.strides.back() = strides[axis];
    } else {
      own.shape.push_back(shape[axis]);
      own.strides.push_back(strides[axis]);
    }
  }
  return own;
}

}  // namespace lastbit
