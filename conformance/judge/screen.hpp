#pragma once

#include <span>

#include "conformance/model/result.hpp"

namespace lastbit {

// The judge's fast path. It settles the elements that are finite and set no record, if they are
// clearly inside their bound and informative, or clearly outside it. The rest go to the plain rule.
struct Screen {
  const Format& format;
  bool keeps_sign = false;
  double extra_bound = 0;  // added to each element's
  // An error up to absolute + relative * max(|rounded|, the smallest normal) is informative.
  double informative_absolute = 0;
  double informative_relative = 0;
  // The records so far.
  double max_ulp = 0;
  double bound_used = 0;
  // A wrong element is settled only if it is off by less than this.
  double unreported_ulp = 0;
};

// A run of elements. The number in each array is a multiple of `screen_step`.
struct ScreenedRun {
  std::span<const double> got;
  const double* rounded;
  const double* offsets;  // as in TrueTensor
  const double* bounds;
};
inline constexpr Index screen_step = 8;

using Histogram = decltype(Statistics::histogram);

// Counts each settled element in `histogram`, and writes the digit of its bin to `levels`, or
// `ErrorMap::wrong`. Any other gets `ErrorMap::empty` there, and its position is appended to
// `open`.
void screen_run(const Screen& screen, const ScreenedRun& run, char* levels, Histogram& histogram,
                std::vector<Index>& open);

struct Energy {
  Wide sum_of_squares = 0;
  Index count = 0;
};
// Of the finite values.
Energy energy_of(std::span<const double> values, const Format& format);

}  // namespace lastbit
