#pragma once

#include "reference/core/tensor.hpp"

namespace lastbit {

// Some elements of a node, in the row-major order of `shape`. Strides may be zero or negative, and
// may overlap, so one view serves for a transpose, a broadcast or a convolution's windows.
struct NodeView {
  Index node = 0;
  Shape shape;
  Shape strides;
  Index offset = 0;

  Index size() const { return element_count(shape); }
  // Where in the node the view's element `flat` lies.
  Index position(Index flat) const;
  // Whether it is all of a node of that size, in order.
  bool is_whole(Index node_size) const;
  // The same elements in as few axes as possible, and at least one.
  NodeView merged() const;

  // Calls visit(done, position, length) for each run along the last axis that the elements from
  // `first` to `first + count` make up. `done` elements come before it. The view must be merged.
  template <class Visit>
  void for_each_run(Index first, Index count, Visit visit) const {
    if (count == 0) return;
    Shape place = unravel(first, shape);
    const std::size_t last = shape.size() - 1;
    Index at = position(first);
    for (Index done = 0; done < count;) {
      const Index length = std::min(shape[last] - place[last], count - done);
      visit(done, at, length);
      done += length;
      at += length * strides[last];
      place[last] += length;
      for (std::size_t axis = last; axis > 0 && place[axis] == shape[axis]; --axis) {
        at += strides[axis - 1] - shape[axis] * strides[axis];
        place[axis] = 0;
        ++place[axis - 1];
      }
    }
  }
};

}  // namespace lastbit
