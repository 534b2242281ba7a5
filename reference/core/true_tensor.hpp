#pragma once

#include <memory>
#include <vector>

#include "reference/core/tensor.hpp"

namespace lastbit {

// The exact value t of each element of one output: its correct rounding, and an enclosure.
//
// Let `anchor` be the rounded value, or the largest finite value of t's sign where a finite t
// overflows. Then t lies within `radius` of anchor + offset, both counted in ULP of the anchor.
// Where t itself is NaN or infinite both are 0; so an overflow is a non-finite rounded value with a
// nonzero offset, which has t's sign and may be infinite.
struct TrueTensor {
  // An enclosure is refined to this many ULP of t, so that reported errors have two good decimals.
  static constexpr double max_radius = 0x1p-8;

  Tensor rounded;
  std::vector<double> offset;  // may be empty when every t is representable
  std::vector<float> radius;   // may be empty when every offset is exact
  // Ascending positions whose rounding the precision limit left open. Their other entries mean
  // nothing.
  std::vector<Index> undecided;
  // Ascending positions that hold an estimate, whose rounding and radius are not certain. The
  // operation's bound is then about that estimate, and includes the estimate's own error.
  std::vector<Index> unrounded;
  // What the reference kept on its way, for the operation's bound to use. May be null.
  std::shared_ptr<const void> working;

  // The enclosure's centre: NaN or infinite where t is, or where t is too large for an offset.
  Wide value(Index flat) const;
  // value(), to double precision, of `out.size()` elements from `first` on.
  void read(Index first, std::span<double> out) const;
  // |t - value(flat)| is at most this, where the value is finite.
  Wide uncertainty(Index flat) const;
  // Whether t is known to be the rounded value itself.
  bool is_exact(Index flat) const;
};

}  // namespace lastbit
