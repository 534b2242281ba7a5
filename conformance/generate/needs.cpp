#include "conformance/generate/needs.hpp"

#include <cstring>

namespace lastbit {

Need need::between(Index least, Index wanted, Index most) {
  Need need = wanted;
  need.least = least;
  need.most = most;
  return need;
}

Need need::at_least(Index least, Index wanted) { return between(least, wanted, unbounded); }

Need need::exactly(Index length) { return between(length, length, length); }

Need need::edge(Index wanted) {
  Need need = wanted;
  need.at_edge = true;
  return need;
}

Need need::tries(Index wanted) {
  Need need = wanted;
  need.splits = true;
  return need;
}

std::vector<ParamValue> one_of(const Names& names) {
  std::vector<ParamValue> values;
  values.reserve(names.size());
  for (const std::string_view name : names) values.emplace_back(std::string(name));
  return values;
}

Tensor recycled(Random& random, DType dtype, const Shape& shape,
                const std::function<double()>& draw) {
  constexpr Index drawn = 1 << 15;
  // A prime, so that no two rows of a usual length are alike.
  constexpr Index run = 61;
  Tensor tensor(dtype, shape);
  for (Index flat = 0; flat < std::min(tensor.size(), drawn); ++flat) tensor.set(flat, draw());
  const Index bytes = size_of(dtype);
  for (Index flat = drawn; flat < tensor.size(); flat += run)
    std::memcpy(&tensor.bytes()[flat * bytes],
                &tensor.bytes()[random.integer(0, drawn - run) * bytes],
                std::min(run, tensor.size() - flat) * bytes);
  return tensor;
}

Tensor constant(DType dtype, const Shape& shape, double value) {
  Tensor tensor(dtype, shape);
  if (tensor.size() > 0) tensor.set(0, value);
  const std::span<std::byte> bytes = tensor.bytes();
  for (std::size_t done = size_of(dtype); done < bytes.size(); done *= 2)
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  return tensor;
}

}  // namespace lastbit
