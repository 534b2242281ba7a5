#include "conformance/generate/segments.hpp"

#include "conformance/generate/suite.hpp"

namespace lastbit {

double segments::equal(Random&, Index, Index) { return 1; }

double segments::varied(Random& random, Index, Index) {
  const double root = random.uniform(0.2, 1);
  return root * root;
}

double segments::many_empty(Random& random, Index segment, Index count) {
  return segment == 0 || segment == count - 1 || segment % 5 >= 3 ? 0
                                                                  : varied(random, segment, count);
}

double segments::one_long(Random&, Index segment, Index count) {
  return segment == count / 2 ? 300 * static_cast<double>(count) : 1;
}

double segments::rising(Random&, Index segment, Index) { return static_cast<double>(segment + 1); }

double segments::edges(Random&, Index segment, Index) {
  return std::array<double, 12>{1, 33, 2, 64, 31, 3, 129, 32, 65, 257, 2, 63}[segment % 12];
}

Tensor offsets_for(Random& random, DType dtype, Segments shares, Index count, Index length) {
  std::vector<double> ends = {0};
  for (Index segment = 0; segment < count; ++segment)
    ends.push_back(ends.back() + shares(random, segment, count));
  if (ends.back() == 0) ends.back() = 1;
  return tabulate(dtype, {count + 1}, [&](Index i) {
    return std::rint(ends[i] / ends.back() * static_cast<double>(length));
  });
}

}  // namespace lastbit
