#pragma once

#include <span>
#include <vector>

#include "reference/exact/product.hpp"
#include "reference/exact/series.hpp"
#include "reference/exact/true_value.hpp"

// One query's weights and their gradients, with every feature of attention and a proved error. One
// analysis serves doubles and double-doubles.

namespace lastbit {

// Numbers as head + tail, each within its error. In doubles the tails are unused. There is room for
// a vector past the last.
struct EnclosedTerms {
  static constexpr Index padding = 16;

  std::vector<double> heads;
  std::vector<double> tails;
  std::vector<double> errors;

  explicit EnclosedTerms(Index count) : heads(count + padding), tails(heads), errors(heads) {}
};

struct SoftmaxRow {
  // In double-doubles, weights and gradients carry this power of two, to stay clear of underflow.
  static constexpr int precise_exponent = 450;

  SoftmaxRow(Index capacity, bool in_double_doubles, Constant own_scale, double own_softcap)
      : precise(in_double_doubles),
        scale(own_scale),
        softcap(own_softcap),
        biases(capacity + EnclosedTerms::padding),
        shifts(biases),
        p(capacity),
        z(capacity),
        slopes(capacity) {}

  // Turns the dot products in `p`, each within `dot_error`, into weights. Their errors also cover
  // that many roundings in a later sum. It returns false if no bound applies.
  bool weigh(double dot_error, Index roundings);
  // Turns the products dy * v in `z` into p (g - d) c, in the same way.
  void differentiate(double dot_error, Index roundings);

  bool precise;
  Constant scale;
  double softcap;  // 0 for none
  Index count = 0;
  std::vector<double> biases;  // -inf hides a key
  std::vector<double> shifts;  // a second bias
  EnclosedTerms p;
  EnclosedTerms z;
  Ball lse;

  // What weigh() leaves for differentiate().
  EnclosedTerms slopes;
  double weight_error = 0;  // relative, as is the next
  double slope_error = 0;
  Index leader = 0;
};

// out[j] = line * column j, in double-doubles. The columns are followed by EnclosedTerms::padding
// zeros. Each errs by at most precise_dot_error(line.size()) of sum|a * b|, and by 2^-1000.
void precise_dots(std::span<const double> line, MatrixView<const double> columns,
                  EnclosedTerms& out);
inline double precise_dot_error(Index terms) {
  const double first_order = static_cast<double>(terms + 3) * 0x1p-53;
  return 1.01 * first_order * first_order;
}

// Adds factors[i] times the line to the sums from `first` on, and its error to theirs. It works in
// whole vectors, and adds zeros past the line's end.
void add_precisely(const EnclosedTerms& factors, Index i, std::span<const double> line,
                   EnclosedTerms& sums, Index first);

}  // namespace lastbit
