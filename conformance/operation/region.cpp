#include "conformance/operation/region.hpp"

#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

Shape shape_in(const Tensor& whole, const Region& region) {
  return {region.shape.begin(), region.shape.begin() + whole.rank()};
}

// Calls `copy` with the byte offsets, in the piece and the whole, and the size of each unbroken
// run.
template <class Copy>
void for_each_run(const Tensor& whole, const Region& region, Copy copy) {
  Shape outer = shape_in(whole, region);
  if (element_count(outer) == 0) return;
  Index bytes = size_of(whole.dtype());
  for (int axis = whole.rank(); axis-- > 0;) {
    bytes *= std::exchange(outer[axis], 1);
    if (region.shape[axis] != whole.extent(axis)) break;
  }
  for (Index run = 0, runs = element_count(outer); run < runs; ++run)
    copy(run * bytes,
         ravel(region.place(unravel(run, outer)), whole.shape()) * size_of(whole.dtype()), bytes);
}

struct Split {
  Index axis;
  Index run;
};

// Leading axes go first, since their pieces share no inputs. Squarish pieces then share the fewest.
std::optional<Split> split_of(const Shape& shape, const Cutting& cutting, Index alignment) {
  const Shape& runs = cutting.runs;
  std::optional<Split> best;
  for (Index axis = 0; axis < std::ssize(shape); ++axis) {
    if (runs[axis] == 0 || shape[axis] <= (cutting.whole_runs ? runs[axis] : 1)) continue;
    if (axis + 2 < std::ssize(shape)) return Split{axis, shape[axis] > runs[axis] ? runs[axis] : 1};
    const Index run = std::lcm(runs[axis], alignment);
    if (shape[axis] > run && (!best || shape[axis] > shape[best->axis])) best = {axis, run};
  }
  return best;
}

}  // namespace

Shape Region::place(Shape index) const {
  for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] += first[axis];
  return index;
}

Tensor cut(const Tensor& whole, const Region& region) {
  Tensor piece(whole.dtype(), shape_in(whole, region));
  for_each_run(whole, region, [&](Index in_piece, Index in_whole, Index bytes) {
    std::memcpy(&piece.bytes()[in_piece], &whole.bytes()[in_whole], bytes);
  });
  return piece;
}

void paste(const Tensor& piece, const Region& region, Tensor& whole) {
  for_each_run(whole, region, [&](Index in_piece, Index in_whole, Index bytes) {
    std::memcpy(&whole.bytes()[in_whole], &piece.bytes()[in_piece], bytes);
  });
}

Tensor cut_along(const Tensor& input, const Region& of_output,
                 const std::vector<SharedAxis>& axes) {
  Region own = Region::all_of(input.shape());
  for (const SharedAxis& axis : axes) {
    if (own.shape[axis.of_input] == 1) continue;
    own.first[axis.of_input] = of_output.first[axis.of_output];
    own.shape[axis.of_input] = of_output.shape[axis.of_output];
  }
  return cut(input, own);
}

std::vector<Region> regions_of(const Shape& output, const Cutting& cutting) {
  std::vector<Region> regions;
  std::vector<Region> waiting = {Region::all_of(output)};
  while (!waiting.empty()) {
    Region region = std::move(waiting.back());
    waiting.pop_back();
    std::optional<Split> split = split_of(region.shape, cutting, region_alignment);
    // A few very long rows are cut anywhere.
    if (!split && element_count(region.shape) > Cutting().most_elements / 16)
      split = split_of(region.shape, cutting, 1);
    if (!split || element_count(region.shape) <= cutting.most_elements) {
      regions.push_back(std::move(region));
      continue;
    }
    const Index half = divide_up(region.shape[split->axis], 2 * split->run) * split->run;
    Region later = region;
    later.first[split->axis] += half;
    later.shape[split->axis] -= half;
    region.shape[split->axis] = half;
    waiting.insert(waiting.end(), {later, region});
  }
  return regions;
}

}  // namespace lastbit
