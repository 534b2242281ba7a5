#include "reference/exact/product.hpp"

#include <gtest/gtest.h>

#include "reference/testing.hpp"

namespace lastbit::testing {
namespace {

// Small integers make every order of summation exact. Each row has three elements to spare.
template <class T>
void expect_exact_product(Random& random, Index m, Index n, Index k, ProductOptions options) {
  const auto integers = [&](Index rows, Index columns) {
    std::vector<T> values(rows * (columns + 3));
    for (T& value : values) value = random.below(17) - 8;
    return values;
  };
  const Index b_rows = options.transpose_b ? n : k;
  const Index b_columns = options.transpose_b ? k : n;
  const std::vector<T> a_values = integers(m, k);
  const std::vector<T> b_values = integers(b_rows, b_columns);
  const std::vector<T> before = integers(m, n);
  const MatrixView<const T> a{a_values.data(), m, k, k + 3};
  const MatrixView<const T> b{b_values.data(), b_rows, b_columns, b_columns + 3};

  std::vector<T> expected = before;
  for (Index i = 0; i < m; ++i)
    for (Index j = 0; j < n; ++j) {
      T& sum = expected[i * (n + 3) + j];
      if (!options.accumulate) sum = 0;
      for (Index d = 0; d < k; ++d)
        sum += a.row(i)[d] * (options.transpose_b ? b.row(j)[d] : b.row(d)[j]);
    }
  on_each_instruction_set([&] {
    std::vector<T> c = before;
    multiply(a, b, {c.data(), m, n, n + 3}, options);
    EXPECT_TRUE(c == expected) << m << " x " << n << " x " << k;
  });
}

TEST(Product, MatchesPlainLoopsAtEveryKindOfEdge) {
  Random random(1);
  const std::vector<std::array<Index, 3>> sizes = {
      {0, 3, 2}, {3, 0, 2}, {3, 2, 0}, {1, 1, 1}, {13, 70, 260}, {7, 1100, 9}, {1030, 9, 2}};
  for (const auto& [m, n, k] : sizes)
    for (const bool transpose_b : {false, true})
      for (const bool accumulate : {false, true}) {
        expect_exact_product<double>(random, m, n, k, {transpose_b, accumulate});
        expect_exact_product<float>(random, m, n, k, {transpose_b, accumulate});
      }
}

TEST(Product, KeepsAllThatIsWithinReach) {
  Random random(2);
  constexpr Index rows = 14;
  constexpr Index size = 1100;
  constexpr Index origin = 5;
  std::vector<Index> ends(rows);
  for (Index i = 0; i < rows; ++i) ends[i] = i < 6 ? i : random.below(size + origin);
  std::vector<float> a(rows * size);
  for (Index i = 0; i < rows; ++i)
    std::fill_n(&a[i * size], std::max<Index>(ends[i] - origin, 0), 1);
  const std::vector<float> ones(size * size, 1);
  const Reach reach = {ends.data(), origin};
  on_each_instruction_set([&] {
    std::vector<float> c(rows * size, -1);
    multiply({a.data(), rows, size}, {ones.data(), size, size}, {c.data(), rows, size},
             {.nonzero_a = reach});
    for (Index i = 0; i < rows; ++i)
      EXPECT_EQ(c[i * size + 7], std::max<Index>(ends[i] - origin, 0));
    multiply({ones.data(), rows, 3}, {ones.data(), 3, size}, {c.data(), rows, size},
             {.wanted_c = reach});
    for (Index i = 0; i < rows; ++i)
      for (Index j = 0; j < ends[i] - origin; ++j) ASSERT_EQ(c[i * size + j], 3);
  });
}

TEST(Product, RefusesShapesThatDisagree) {
  const std::array<double, 6> in{};
  std::array<double, 4> out{};
  EXPECT_THROW(multiply({in.data(), 2, 3}, {in.data(), 2, 3}, {out.data(), 2, 2}),
               std::invalid_argument);
}

}  // namespace
}  // namespace lastbit::testing
