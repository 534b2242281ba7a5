// The fast path sums exactly, in double. Within a band (below) each value is an integer of under 18
// bits times one power of two, so a product has under 36 bits and any sum of 2^17 products has
// under 53. Proved; any order.
#include "reference/ops/fp8_gemm/fp8_gemm.hpp"

#include <algorithm>
#include <cmath>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/product.hpp"
#include "reference/exact/truth_builder.hpp"
#include "reference/ops/fp8_gemm/counts.hpp"
#include "reference/ops/fp8_gemm/definition.hpp"
#include "reference/ops/fp8_gemm/scaling.hpp"

namespace lastbit {
namespace {

constexpr Index exact_depth = Index{1} << 17;
// Up to here the tails of Tile::add_exactly are exact: they are multiples of 2^-34, and gather at
// most 2^12 rounding errors of at most 2^5 each.
constexpr Index max_depth = Index{1} << 27;
constexpr Index tile_rows = 1024;
constexpr Index tile_columns = 512;
constexpr Index decoded_depth = 256;

// What each pattern contributes to one product of matrices.
struct Band {
  PatternTable<double> values{};
  std::optional<Counts> counts;
};

// Smaller products do not repay the passes over their operands.
bool repays_counts(const GemmProblem& problem) {
  return std::min(problem.m(), problem.n()) >= 128 && problem.k() >= 256 &&
         problem.k() <= exact_depth;
}

struct Operand {
  Patterns patterns;
  Band whole;
  // These add up to the finite values. The wide formats need one below 1 and one from 1 up.
  std::vector<Band> bands;
  bool has_nonfinite = false;

  Operand(const Tensor& tensor, bool with_counts) : patterns(patterns_of(tensor)) {
    const PatternTable<Index> census = census_of(patterns);
    const Format& format = tensor.format();
    const bool wide = format.max / format.min_subnormal() >= 0x1p18;
    std::array<PatternTable<double>, 2> split{};
    for (int pattern = 0; pattern < 256; ++pattern) {
      const double value = whole.values[pattern] = format.decode(pattern);
      if (census[pattern] == 0) continue;
      if (std::isfinite(value))
        split[wide && std::abs(value) < 1 ? 1 : 0][pattern] = value;
      else
        has_nonfinite = true;
    }
    for (const PatternTable<double>& values : split)
      if (values != PatternTable<double>{})
        bands.push_back(
            {values, with_counts ? Counts::of(patterns, values, census) : std::nullopt});
  }

  // For an operand of at most one band.
  const Band& only_band() const { return has_nonfinite || bands.empty() ? whole : bands[0]; }
};

struct TilePlace {
  Index group;
  Index row;
  Index column;
  Index height;
  Index width;
};

class Tile {
 public:
  Tile(const GemmProblem& problem, const Operand& a, const Operand& b, TilePlace place)
      : problem_(problem), a_(a), b_(b), place_(place) {}

  void sum() {
    const Index depth = problem_.k();
    // With one band each, IEEE arithmetic also gets every NaN and infinity right.
    if (depth <= exact_depth && a_.bands.size() <= 1 && b_.bands.size() <= 1) {
      heads_ = product(a_.only_band(), b_.only_band(), 0, depth);
      return;
    }
    heads_.resize(place_.height * place_.width);
    tails_.resize(heads_.size());
    for (Index k = 0; k < depth; k += exact_depth)
      for (const Band& a_band : a_.bands)
        for (const Band& b_band : b_.bands)
          add_exactly(product(a_band, b_band, k, std::min(depth, k + exact_depth)));
    if (!a_.has_nonfinite && !b_.has_nonfinite) return;
    const std::vector<double> unsplit = product(a_.whole, b_.whole, 0, depth);
    for (std::size_t i = 0; i < unsplit.size(); ++i)
      if (!std::isfinite(unsplit[i])) heads_[i] = unsplit[i];
  }

  void write(TruthBuilder& y) const {
    const auto [group, first_row, first_column, height, width] = place_;
    std::vector<double> scales(width);
    std::vector<double> biases(width);
    for (Index j = 0; j < width; ++j) {
      scales[j] = problem_.column_scale(group, first_column + j);
      biases[j] = problem_.column_bias(group, first_column + j);
    }
    std::vector<double> centres(width);
    std::vector<double> errors(width);
    std::vector<Index> open;
    for (Index i = 0; i < height; ++i) {
      const UnscaledRow row{std::span(heads_).subspan(i * width, width),
                            tails_.empty() ? nullptr : &tails_[i * width],
                            problem_.row_scale(group, first_row + i), scales.data(), biases.data()};
      const Index first = (group * problem_.m() + first_row + i) * problem_.n() + first_column;
      scale_row(row, centres.data(), errors.data());
      open.clear();
      y.set_run(first, centres, errors, open);
      for (const Index j : open)
        if (!y.try_set(first + j, {.head = centres[j], .error = errors[j]}))
          y.set(first + j, scale_exactly(row, j, y.format()));
    }
  }

 private:
  static TrueValue scale_exactly(const UnscaledRow& row, Index j, const Format& format) {
    const GemmEpilogue epilogue{row.row_scale * row.column_scales[j], row.biases[j]};
    if (!std::isfinite(row.heads[j])) return epilogue.apply_nonfinite(row.heads[j]);
    return epilogue.apply(Rational(row.heads[j]) + (row.tails != nullptr ? row.tails[j] : 0),
                          format);
  }

  std::vector<double> product(const Band& a_band, const Band& b_band, Index first_k,
                              Index end_k) const {
    const auto [group, row, column, height, width] = place_;
    std::vector<double> sums = zeroed_vector<double>(height * width);
    const Index a_row = group * problem_.m() + row;
    const Index b_row = group * problem_.n() + column;
    if (a_band.counts && b_band.counts) {
      Counts::multiply(*a_band.counts, a_row, *b_band.counts, b_row, {sums.data(), height, width});
      return sums;
    }
    const Index most_depth = std::min(decoded_depth, end_k - first_k);
    const auto values = uninitialised_array<double>((height + width) * most_depth);
    double* a_values = values.get();
    double* b_values = a_values + height * most_depth;
    for (Index k = first_k; k < end_k; k += decoded_depth) {
      const Index depth = std::min(decoded_depth, end_k - k);
      decode(a_.patterns.block(a_row, k, height, depth), a_band.values, a_values, depth);
      decode(b_.patterns.block(b_row, k, width, depth), b_band.values, b_values, depth);
      multiply({a_values, height, depth}, {b_values, width, depth}, {sums.data(), height, width},
               {.transpose_b = true, .accumulate = true});
    }
    return sums;
  }

  void add_exactly(const std::vector<double>& terms) {
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const double sum = heads_[i] + terms[i];
      const double term_part = sum - heads_[i];
      tails_[i] += (heads_[i] - (sum - term_part)) + (terms[i] - term_part);
      heads_[i] = sum;
    }
  }

  const GemmProblem& problem_;
  const Operand& a_;
  const Operand& b_;
  TilePlace place_;
  std::vector<double> heads_;
  std::vector<double> tails_;
};

}  // namespace

TrueTensor fp8_gemm(const GemmProblem& problem) {
  const Shape shape = validate(problem);
  if (problem.k() > max_depth) return fp8_gemm_by_definition(problem);
  TruthBuilder y(problem.out_dtype, shape);
  const Operand a(problem.a, repays_counts(problem));
  const Operand b(problem.b, repays_counts(problem));
  const Index down = divide_up(problem.m(), tile_rows);
  const Index across = divide_up(problem.n(), tile_columns);
  for_each_index(problem.groups() * down * across, [&](Index index) {
    const Index group = index / across / down;
    const Index row = index / across % down * tile_rows;
    const Index column = index % across * tile_columns;
    const Index height = std::min(tile_rows, problem.valid_rows(group) - row);
    if (height <= 0) return;
    Tile tile(problem, a, b,
              {group, row, column, height, std::min(tile_columns, problem.n() - column)});
    tile.sum();
    tile.write(y);
  });
  return std::move(y).finish();
}

}  // namespace lastbit
