#pragma once

#include <functional>
#include <memory>

#include "reference/exact/product.hpp"

// The primitive that sums the products of two matrices' rows, and the parts of it that its truth
// and its bound share.

namespace lastbit {

// A row of an operand, in the group that uses it.
struct OperandRow {
  Index group;
  Index row;
};

// One matrix, or one for each group if it has three axes.
struct Operand {
  const Tensor* values;
  const Tensor* scale = nullptr;  // one for each block
  const Tensor* zero = nullptr;   // likewise; it is taken from the values first
  std::array<Index, 2> block = {1, 1};
  // Multiplies the finished sum. Each group has one, or one for each row.
  const Tensor* factor = nullptr;

  Index rows() const { return values->extent(-2); }
  Index all_rows() const { return (values->rank() == 3 ? values->extent(0) : 1) * rows(); }
  // Among those.
  Index position_of(OperandRow at) const {
    return (values->rank() == 3 ? at.group * rows() : 0) + at.row;
  }
  // Whether the scale changes along a row, and so must be applied inside the sum.
  bool is_scaled_inside() const { return scale != nullptr && scale->extent(-1) > 1; }
  // The scale otherwise, and the factor. Each is 1 where there is none.
  double row_scale(OperandRow at) const;
  double row_factor(OperandRow at) const;
  // Where the row's first scale lies.
  Index first_block(OperandRow at) const;

  // These give `out.size()` elements of a row, from `first` on.
  void read_values(OperandRow at, Index first, std::span<double> out) const;
  // The scales or the zeros, one for each element.
  void spread(const Tensor& by_block, OperandRow at, Index first, std::span<double> out) const;
  // What is multiplied inside the sum. It is exact.
  void read_terms(OperandRow at, Index first, std::span<double> out) const;
};

namespace primitive {

// (a * b^T) * the row scales and factors + bias.
struct Product {
  // The rows of a that use one group's b.
  struct Segment {
    Index group;
    Index first;
    Index end;
  };

  Operand a;
  Operand b;
  const Tensor* bias = nullptr;
  // Ascending. A row that none of them has is padding, and is zero.
  std::vector<Segment> segments;
  bool writes_padding = true;
  // Whether an infinite factor counts as NaN, as an infinite scale does, and a kernel may let a
  // product of factors underflow. The FP8 GEMMs allow neither.
  bool has_wild_factors = true;

  Index depth() const { return a.values->extent(-1); }
  // Of a row of the result. Null for padding.
  const Segment* segment_of(Index row) const;
  OperandRow row_of_a(const Segment& segment, Index row) const {
    return {segment.group, row - a.position_of({segment.group, 0})};
  }
  // The row's scale times its factor, which is exact.
  double outer_scale(const Operand& operand, OperandRow at) const;
  double bias_at(OperandRow of_b) const {
    return bias != nullptr ? bias->at(of_b.group * b.rows() + of_b.row) : 0;
  }
};

}  // namespace primitive

// Calls `visit`, on several threads, with each row of a and then of b that some segment uses.
void for_each_used_row(const primitive::Product& product,
                       const std::function<void(const Operand&, OperandRow)>& visit);

// The type in which products are formed and added up.
enum class SumType : std::uint8_t {
  f64,
  f32,
  bf16_pairs  // as f32, but faster, with each factor rounded away from zero to bf16
};

using ReadRow = std::function<void(const Operand&, OperandRow, Index first, std::span<double>)>;

// The sums of products of the rows that `read` gives, in the order of the result's elements. Runs
// of `run` terms are added up in that type, and their sums in double; in f64 the runs are apart
// only if they have at most 256 terms. Padding is left unset.
std::unique_ptr<double[]> sum_products(const primitive::Product& product, const ReadRow& read,
                                       SumType type, Index run);

}  // namespace lastbit
