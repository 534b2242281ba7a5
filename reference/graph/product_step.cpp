#include "reference/formula/each.hpp"
#include "reference/formula/lanes.hpp"
#include "reference/graph/steps.hpp"

namespace lastbit {

void ProductRows::measure() {
  // It covers the roundings in a sum of squares, and the squares that underflow.
  const auto norm_of = [](const Profile& profile) {
    return std::max(std::sqrt(profile.squares), profile.largest < 0x1p-400 ? profile.sum : 0) *
           (1 + 0x1p-20);
  };
  is_exact = !(greatest_of(terms.radii) > 0);
  lines.resize(rows);
  for (Index row = 0; row < rows; ++row) {
    const Profile profile = profile_of(std::span(terms.centres).subspan(row * depth, depth));
    const auto radii = std::span(terms.radii).subspan(row * depth, depth);
    const double of_radii = is_exact                        ? 0
                            : greatest_of(radii) < INFINITY ? norm_of(profile_of(radii))
                                                            : INFINITY;
    lines[row] = {norm_of(profile), of_radii, profile.finest};
  }
}

void multiply_centres(const ProductTile& tile) {
  const auto matrix = [](const ProductRows& own) {
    return MatrixView<const double>{own.terms.centres.data(), own.rows, own.depth};
  };
  if (tile.a.depth > 0)
    multiply(matrix(tile.a), matrix(tile.b), tile.centres, {.transpose_b = true});
}

// By Cauchy and Schwarz, sum|a b| is at most the product of the norms. The sum is exact if that is
// below 2^53 of the terms' common step.
void set_radii_by_norms(const ProductTile& tile) {
  const double share = static_cast<double>(tile.a.depth + 2) * roundoff;
  for (Index row = 0; row < tile.a.rows; ++row)
    each(tile.b.rows, [share, a = tile.a.lines[row], columns = tile.b.lines.data(),
                       centres = tile.centres.row(row), radii = tile.radii.row(row)](Index i) {
      const ProductRows::Line b = columns[i];
      const double size = a.norm * b.norm;
      const double step = a.finest * b.finest;
      const double own = size < step * 0x1p52 && step > 0x1p-1000 ? 0 : share * size + 0x1p-1000;
      const double radius =
          (own + a.norm_of_radii * (b.norm + b.norm_of_radii) + a.norm * b.norm_of_radii) * upward;
      radii[i] = !(radius + size < INFINITY) ? INFINITY : is_finite(centres[i]) ? radius : 0;
    });
}

}  // namespace lastbit
