// With a = A + r and b = B + s, where A and B are the multiples: a*b = A*B + r*b + A*s. A multiple
// is its value cut toward zero, so these three have the product's sign and last place, and no
// partial sum exceeds sum|a*b|. Proved.
#include "reference/ops/fp8_gemm/counts.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "reference/core/memory.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/ops/fp8_gemm/shorts.hpp"

namespace lastbit {
namespace {

// By Cauchy and Schwarz, the products of two runs with such norms add up to under 2^31.
constexpr double largest_count_norm = 46000;
// A remainder's product costs about as much as 40 products of counts save.
constexpr Index values_per_remainder = 96;
// The remainders meet this many of the other operand's rows at a time.
constexpr Index panel_rows = 16;

// A remainder, and the place in a panel of the factors that it meets.
struct Term {
  // GCC would unroll a counted loop over the terms, and then not vectorise it.
  static constexpr std::int32_t end_of_row = -1;

  std::int32_t place;
  float value;
};

// Writes `panel_rows` factors for each of those columns, repeating the last row if there are fewer.
void fill_panel(Patterns patterns, std::span<const std::int32_t> columns,
                const PatternTable<double>& factors, double* __restrict panel) {
  // More rows at once, a power of two apart, would evict one another from the cache.
  constexpr Index together = 8;
  for (Index first = 0; first < panel_rows; first += together) {
    std::array<const std::byte*, together> rows;
    for (Index j = 0; j < together; ++j)
      rows[j] = patterns.row(std::min(first + j, patterns.rows - 1));
    double* to = panel + first;
    for (const std::int32_t k : columns) {
#pragma GCC unroll 8
      for (Index j = 0; j < together; ++j) to[j] = factors[static_cast<int>(rows[j][k])];
      to += panel_rows;
    }
  }
}

// Each row of `parts` gets the sums of that row's terms times the panel.
LASTBIT_VECTORISED void multiply_panel(const Term* term, Index rows, const double* panel,
                                       double* parts) {
  for (Index i = 0; i < rows; ++i, ++term) {
    std::array<double, panel_rows> sums = {};
    for (; term->place != Term::end_of_row; ++term) {
      const double* const factors = panel + term->place * panel_rows;
      const double value = term->value;
      for (Index j = 0; j < panel_rows; ++j) sums[j] += value * factors[j];
    }
    std::ranges::copy(sums, parts + i * panel_rows);
  }
}

LASTBIT_VECTORISED void add_rows(const double* parts, MatrixView<double> sums) {
  for (Index i = 0; i < sums.rows; ++i) {
    if (i + 8 < sums.rows)
      for (Index j = 0; j < sums.columns; j += 8) __builtin_prefetch(sums.row(i + 8) + j, 1);
    for (Index j = 0; j < sums.columns; ++j) sums.row(i)[j] += parts[i * panel_rows + j];
  }
}

LASTBIT_VECTORISED void add_columns(const double* __restrict parts, MatrixView<double> sums) {
  // These rows of `parts` stay in the first cache.
  constexpr Index together = 128;
  for (Index first = 0; first < sums.columns; first += together)
    for (Index j = 0; j < sums.rows; ++j) {
      double* __restrict const to = sums.row(j);
      for (Index i = first, end = std::min(first + together, sums.columns); i < end; ++i)
        to[i] += parts[i * panel_rows + j];
    }
}

LASTBIT_VECTORISED void scale(MatrixView<double> sums, double factor) {
  for (Index i = 0; i < sums.rows; ++i)
    for (double& sum : std::span(sums.row(i), sums.columns)) sum *= factor;
}

// A pattern that does not occur has a count of 0, though its negative may have another.
ShortDecoder decoder_of(const PatternTable<std::int16_t>& counts) {
  std::array<std::uint16_t, 128> sizes;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    sizes[i] = std::max<int>(counts[i], -counts[i + sizes.size()]);
  return {sizes, true};
}

}  // namespace

Counts::Counts(Patterns patterns, const PatternTable<double>& values, double unit)
    : patterns_(patterns), unit_(unit), values_(values) {
  for (std::size_t pattern = 0; pattern < values.size(); ++pattern) {
    counts_[pattern] = static_cast<std::int16_t>(values[pattern] / unit);
    multiples_[pattern] = counts_[pattern] * unit;
  }
}

std::optional<Counts> Counts::of(Patterns patterns, const PatternTable<double>& values,
                                 const PatternTable<Index>& census) {
  if (!has_fast_shorts() || patterns.columns > INT32_MAX) return std::nullopt;
  PatternTable<float> sizes;
  std::ranges::transform(values, sizes.begin(),
                         [](double value) { return static_cast<float>(std::abs(value)); });
  const double least_unit = std::max(largest_norm(patterns, sizes) / largest_count_norm,
                                     std::ranges::max(sizes) / double{INT16_MAX});
  Counts counts(patterns, values, least_unit > 0 ? std::ldexp(2.0, std::ilogb(least_unit)) : 1);
  Index remainders = 0;
  for (std::size_t pattern = 0; pattern < values.size(); ++pattern)
    if (counts.multiples_[pattern] != values[pattern]) remainders += census[pattern];
  if (remainders * values_per_remainder > patterns.rows * patterns.columns) return std::nullopt;
  counts.remainders_.resize(patterns.rows);
  if (remainders > 0) counts.collect_remainders();
  return counts;
}

void Counts::collect_remainders() {
  PatternTable<bool> has_one;
  std::ranges::transform(values_, multiples_, has_one.begin(), std::not_equal_to());
  for_each_block(patterns_.rows, 128, [&, has_one](Index first, Index end) {
    for (Index row = first; row < end; ++row) {
      const std::span patterns(patterns_.row(row), patterns_.columns);
      const auto next = [&](auto from) {
        return std::find_if(from, patterns.end(),
                            [&](std::byte pattern) { return has_one[static_cast<int>(pattern)]; });
      };
      for (auto found = next(patterns.begin()); found != patterns.end(); found = next(found + 1)) {
        const int pattern = static_cast<int>(*found);
        remainders_[row].push_back({static_cast<std::int32_t>(found - patterns.begin()),
                                    static_cast<float>(values_[pattern] - multiples_[pattern])});
      }
    }
  });
}

// Each factor that some remainder needs is decoded once, into a panel where vectors can reach it.
template <class Add>
void Counts::add_remainders(Index first_row, Index rows, Patterns others,
                            const PatternTable<double>& factors, Add add) const {
  const auto own = std::span(remainders_).subspan(first_row, rows);
  std::vector<std::int32_t> places(others.columns);
  for (const std::vector<Remainder>& row : own)
    for (const Remainder& remainder : row) places[remainder.k] = 1;
  std::vector<std::int32_t> needed;
  for (std::int32_t k = 0; k < others.columns; ++k)
    if (std::exchange(places[k], static_cast<std::int32_t>(needed.size())) != 0)
      needed.push_back(k);
  if (needed.empty()) return;
  std::vector<Term> terms;
  for (const std::vector<Remainder>& row : own) {
    for (const auto [k, value] : row) terms.push_back({places[k], value});
    terms.push_back({Term::end_of_row, 0});
  }

  const auto panel = uninitialised_array<double>(needed.size() * panel_rows);
  const auto parts = uninitialised_array<double>(rows * panel_rows);
  for (Index first = 0; first < others.rows; first += panel_rows) {
    const Index count = std::min(panel_rows, others.rows - first);
    fill_panel(others.block(first, 0, count, others.columns), needed, factors, panel.get());
    multiply_panel(terms.data(), rows, panel.get(), parts.get());
    add(parts.get(), first, count);
  }
}

void Counts::multiply(const Counts& a, Index first_row, const Counts& b, Index first_column,
                      MatrixView<double> sums) {
  const Index depth = a.patterns_.columns;
  const auto pairs = uninitialised_array<float>((sums.rows + sums.columns) * short_run / 2);
  float* const left = pairs.get();
  float* const right = left + sums.rows * short_run / 2;
  const ShortDecoder decode_a = decoder_of(a.counts_);
  const ShortDecoder decode_b = decoder_of(b.counts_);
  for (Index k = 0; k < depth; k += short_run) {
    const Index run = std::min(short_run, depth - k);
    const Index words = divide_up(run, 2);
    decode_a(a.patterns_.block(first_row, k, sums.rows, run), left, 2 * words);
    decode_b(b.patterns_.block(first_column, k, sums.columns, run), right, 2 * words);
    multiply_short_pairs({left, sums.rows, words}, {right, sums.columns, words}, sums,
                         {.transpose_b = true, .accumulate = k > 0});
  }
  scale(sums, a.unit_ * b.unit_);
  a.add_remainders(first_row, sums.rows, b.patterns_.block(first_column, 0, sums.columns, depth),
                   b.values_, [=](const double* parts, Index first, Index count) {
                     add_rows(parts, sums.block(0, first, sums.rows, count));
                   });
  b.add_remainders(first_column, sums.columns, a.patterns_.block(first_row, 0, sums.rows, depth),
                   a.multiples_, [=](const double* parts, Index first, Index count) {
                     add_columns(parts, sums.block(first, 0, count, sums.columns));
                   });
}

}  // namespace lastbit
