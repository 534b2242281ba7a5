#include <Eigen/Core>

#include "reference/exact/product.hpp"

namespace lastbit {
namespace {

template <class T>
void multiply_by_eigen(MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> c,
                       ProductOptions options) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  using Input = Eigen::Map<const Matrix, Eigen::Unaligned, Stride>;
  const Input left(a.data, a.rows, a.columns, Stride(a.stride));
  const Input right(b.data, b.rows, b.columns, Stride(b.stride));
  Eigen::Map<Matrix, Eigen::Unaligned, Stride> result(c.data, c.rows, c.columns, Stride(c.stride));
  if (!options.accumulate) result.setZero();
  // Without noalias(), Eigen finishes the product before it adds that to c.
  if (options.transpose_b)
    result += left * right.transpose();
  else
    result += left * right;
}

}  // namespace

void multiply_portably(MatrixView<const double> a, MatrixView<const double> b, MatrixView<double> c,
                       ProductOptions options) {
  multiply_by_eigen(a, b, c, options);
}

void multiply_portably(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> c,
                       ProductOptions options) {
  multiply_by_eigen(a, b, c, options);
}

}  // namespace lastbit
