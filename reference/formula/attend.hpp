#pragma once

#include <functional>
#include <optional>

#include "reference/core/tensor.hpp"

// The primitives of attention. A row of the formula is a query, and a column of the scores a key.

namespace lastbit {

// The keys or the values that each row meets, as lines along a tensor's last axis. Grouped heads,
// pages and packed batches are all ways to number them.
struct Lines {
  const Tensor* tensor;
  // A negative number stands for a line of zeros, such as a sink's.
  std::function<Index(Index row, Index key)> line_of;
  // Multiplies each line, exactly. It may be null.
  std::function<double(Index line)> scale_of;

  Index width() const { return tensor->extent(-1); }
  void read(Index row, Index key, std::span<double> out) const;
  double at(Index row, Index key, Index column) const;
};

// The same lines for many rows. A small tensor is decoded once, and a large one at each use.
class DecodedLines {
 public:
  // The lines must outlive it.
  explicit DecodedLines(const Lines& lines);

  // The result may lie in `room`, which has a line's width.
  const double* of(Index row, Index key, std::span<double> room) const;

 private:
  const Lines& lines_;
  std::vector<double> whole_;
};

// How a row stands to a key. Contracts differ on what a key that is not visible may do.
enum class Sight : std::uint8_t {
  visible,
  masked,
  absent  // outside the stored keys
};

namespace primitive {

// Column j is the scale times the dot product of key j with that row of the queries. A line of
// zeros gives 0, whatever the query holds.
struct Scores {
  const Tensor* queries;
  Lines keys;
  std::optional<double> scale;  // by default the exact 1/sqrt(depth)

  Index depth() const { return keys.width(); }
  double rounded_scale() const;
  void read_query(Index row, std::span<double> out) const { queries->read(row * depth(), out); }
};

// The softmax of products + biases, its two arguments, over the visible keys, times the values. A
// score of -inf hides its key too, and a row that sees none is zero.
struct Attend {
  Lines values;
  std::function<void(Index row, std::span<Sight>)> sight;
  // Gives one column instead: the logarithm of the softmax's denominator.
  bool lse = false;
  // Whether a kernel may round the weights to its input's format, to feed a matrix unit.
  bool rounds_weights = true;
};

}  // namespace primitive
}  // namespace lastbit
