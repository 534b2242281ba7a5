#include "conformance/ops/fp8_gemm/designs.hpp"

#include "conformance/generate/rows.hpp"

namespace lastbit::gemm_designs {
namespace {

template <class Draw>
void fill_operands(GemmDraft& draft, Draw draw) {
  for (Row* values : {&draft.a, &draft.b})
    for (double& value : *values) value = draw();
}

void multiply_all(std::vector<double>& values, double factor) {
  for (double& value : values) value *= factor;
}

void every_value(Random& random, const Format& format, Index depth, Index first, Row& own,
                 Row& scales, Row& other) {
  // The patterns that decoders get wrong come early, for a kernel that takes few rows. The first
  // is an ordinary one, since its scale may serve every row.
  std::vector<int> patterns = {0x38, 0x7F, 0x01, 0x7E, 0x78, 0x7C, 0x80,
                               0x07, 0xFF, 0x7B, 0x83, 0xFC, 0x08};
  for (int pattern = 0; pattern < 256; ++pattern)
    if (std::ranges::count(patterns, pattern) == 0) patterns.push_back(pattern);
  for (double& value : other) value = random.pick<double>({1, -1, 1.5, -1.75, 0.75});
  for (Index row = 0; row < std::ssize(scales); ++row) {
    const double value = format.decode(patterns[(first + row) % 256]);
    own[row * depth + row * 37 % depth] = value;
    if (std::isfinite(value) && value != 0)
      scales[row] = std::ldexp(scales[row], -std::ilogb(value));
  }
}

// A row's faint terms are small multiples of one power of two, so they add up exactly.
void fill_with_outliers(Random& random, const Format& format, Index depth, Index first, Row& own,
                        Row& other) {
  const auto is_outlier = [&, period = std::max<Index>(depth / 4, 2)](Index flat) {
    return flat % depth % period == 1;
  };
  const int rung = (format.fraction_bits - format.min_exponent) / 4;
  for (Index flat = 0; flat < std::ssize(own); ++flat)
    own[flat] = is_outlier(flat)
                    ? format.max
                    : std::ldexp(static_cast<double>(random.integer(1, 3)) * format.min_subnormal(),
                                 static_cast<int>((first + flat / depth) % 4) * rung);
  for (Index flat = 0; flat < std::ssize(other); ++flat)
    other[flat] = !is_outlier(flat)       ? static_cast<double>(random.integer(1, 2))
                  : flat / depth % 2 == 0 ? 0
                                          : random.either_sign(0x1p-5);
}

}  // namespace

void random_values(Random& random, GemmDraft& draft) {
  fill_operands(draft, [&] { return random.bell(); });
}

void wide_range(Random& random, GemmDraft& draft) {
  fill_operands(draft, [&] { return random.either_sign(random.in_binades(-9, 6)); });
  multiply_all(draft.a_scale, 0x1p-6);
}

void exact_sums(Random& random, GemmDraft& draft) {
  // sum|a*b| stays below 2^14, and the sum mostly below 2^8, where bf16 still tells integers apart.
  const std::uint64_t largest = draft.size.k <= 300 ? 3 : 1;
  // One draw gives eight values.
  std::uint64_t bits = 0;
  Index drawn = 0;
  fill_operands(draft, [&] {
    bits = drawn++ % 8 == 0 ? random.bits() : bits >> 8;
    return static_cast<double>(1 + ((bits >> 1 & 0x7F) * largest >> 7)) *
           (1 - 2 * static_cast<double>(bits & 1));
  });
  // In a longer sum the rows take turns, so that each term still counts in one of them.
  const Index turns = (draft.size.k + 16382) / 16383;
  for (Index row = 0; turns > 1 && row < draft.size.m; ++row)
    for (Index k = 0; k < draft.size.k; ++k)
      if ((k + draft.first_row + row) % turns != 0) draft.a_at(row, k) = 0;
}

void rounding(Random& random, GemmDraft& draft) {
  fill_operands(draft, [&] { return static_cast<double>(random.integer(1, 7)); });
  // Sixteen terms keep the sum exact, and inside f16's range, at any K.
  for (Index flat = 0; flat < std::ssize(draft.a); ++flat)
    if (flat % draft.size.k >= 16) draft.a[flat] = 0;
  for (Index row = 0; row < draft.size.m; ++row)
    draft.a_scale[row] *= row % 4 == 0 ? -0.125 : 0.125;
}

void lone_terms(Random& random, GemmDraft& draft) {
  for (double& value : draft.a) value = static_cast<double>(random.integer(-1, 1));
  for (double& value : draft.b)
    value = random.either_sign(static_cast<double>(random.integer(1, 7)));
  for (Index row = 0; row < draft.size.m; ++row)
    draft.a_at(row, draft.size.k - 1 - (draft.first_row + row) % draft.size.k) = 192;
}

void cancellation_ladder(Random& random, GemmDraft& draft) {
  // In units of the small product 2^-12, the large one is 2^8 to 2^22 and the rest add up to about
  // 2^10 at most. So f32 adds all of it exactly, and E is at most two units.
  const Index last = draft.size.k - 1;
  const double density = std::min(1.0, 900.0 / static_cast<double>(draft.size.k));
  for (double& value : draft.a) value = random.chance(density) ? 0x1p-6 : 0;
  for (double& value : draft.b) value = random.chance(0.9) ? 0x1p-6 : 0x1p-5;
  for (Index row = 0; row < draft.size.m; ++row) {
    const int rung = 22 - static_cast<int>((draft.first_row + row) * 2 % 15);
    draft.a_at(row, 0) = std::ldexp(1, rung - 12 - 3);
    draft.a_at(row, last) = -draft.a_at(row, 0);
  }
  for (Index column = 0; column < draft.size.n; ++column)
    draft.b_at(column, 0) = draft.b_at(column, last) = column % 2 == 0 ? 8 : -8;
  multiply_all(draft.a_scale, 16);
}

void large_then_small(Random& random, GemmDraft& draft) {
  for (double& value : draft.a) value = random.pick<double>({0.875, 0.75, 0.625});
  for (double& value : draft.b) value = random.pick<double>({0.25, 0.375});
  for (Index row = 0; row < draft.size.m; ++row)
    draft.a_at(row, 0) = std::ldexp(1, 7 - static_cast<int>((draft.first_row + row) % 6));
  for (Index column = 0; column < draft.size.n; ++column) draft.b_at(column, 0) = 128;
  multiply_all(draft.a_scale, 0x1p-6);
}

void outlier_channels(Random& random, GemmDraft& draft) {
  fill_with_outliers(random, draft.a_format, draft.size.k, draft.first_row, draft.a, draft.b);
}

void outlier_weights(Random& random, GemmDraft& draft) {
  fill_with_outliers(random, draft.b_format, draft.size.k, draft.first_column, draft.b, draft.a);
}

void one_sign(Random& random, GemmDraft& draft) {
  fill_operands(draft, [&] { return random.uniform(0.5, 2); });
  for (Index row = 1; row < draft.size.m; row += 2)
    for (Index k = 0; k < draft.size.k; ++k) draft.a_at(row, k) *= -1;
  multiply_all(draft.a_scale, 0x1p-6);
}

void every_a_value(Random& random, GemmDraft& draft) {
  every_value(random, draft.a_format, draft.size.k, draft.first_row, draft.a, draft.a_scale,
              draft.b);
}

void every_b_value(Random& random, GemmDraft& draft) {
  every_value(random, draft.b_format, draft.size.k, draft.first_column, draft.b, draft.b_scale,
              draft.a);
}

void largest_values(Random& random, GemmDraft& draft) {
  for (double& value : draft.a) value = draft.a_format.max * (random.chance(0.9) ? 1 : 0.5);
  for (double& value : draft.b) value = draft.b_format.max * (random.chance(0.9) ? 1 : -1);
  const double sum = static_cast<double>(draft.size.k) * draft.a_format.max * draft.b_format.max;
  const double target = draft.out_format.dtype == DType::f16 ? 65504 : 0x1p110;
  for (Index row = 0; row < draft.size.m; ++row)
    draft.a_scale[row] *= (row % 2 == 0 ? target : -target) / sum;
}

void tiny_results(Random& random, GemmDraft& draft) {
  fill_operands(draft, [&] { return random.either_sign(random.in_binades(-1, 1)); });
  for (Index row = 0; row < draft.size.m; ++row)
    draft.a_scale[row] *= std::ldexp(1, -50 - static_cast<int>((draft.first_row + row) % 12));
  multiply_all(draft.b_scale, draft.out_format.dtype == DType::f16 ? 0x1p33 : 0x1p-45);
}

void opposed_scales(Random& random, GemmDraft& draft) {
  // |sum| <= 12, so the sum times a_scale is below 2^127, but a times a_scale is above 2^128.
  for (Index flat = 0; flat < std::ssize(draft.a); ++flat)
    draft.a[flat] = flat % draft.size.k < 4 ? random.either_sign(192) : 0;
  for (double& value : draft.b) value = random.either_sign(0x1p-6);
  for (double& scale : draft.a_scale) scale = random.uniform(1, 2) * 0x1p121;
  multiply_all(draft.b_scale, 0x1p-119);
}

void cancelling_bias(Random& random, GemmDraft& draft) {
  for (double& value : draft.a) value = static_cast<double>(random.integer(-2, 2));
  for (double& value : draft.b) value = static_cast<double>(random.integer(-2, 2));
  std::ranges::fill(draft.a_scale, draft.a_scale[0]);
  for (Index row = 0; row < draft.size.m; ++row) draft.a_at(row, 0) = 64;
  for (Index column = 0; column < draft.size.n; ++column) {
    draft.b_at(column, 0) = 32;
    draft.bias[column] = -2048 * draft.a_scale[0] * draft.b_scale[column];
  }
}

void ties_and_zeros(Random& random, GemmDraft& draft) {
  std::ranges::fill(draft.a_scale, 1);
  std::ranges::fill(draft.b_scale, 0.5);
  fill_operands(draft, [&] { return random.either_sign(0); });
  for (Index row = 0; row < draft.size.m; ++row) {
    if ((draft.first_row + row) % 9 == 0) continue;
    if ((draft.first_row + row) % 9 == 8) draft.a_scale[row] = 0;
    draft.a_at(row, 0) = draft.out_format.dtype == DType::f16 ? 128 : 16;
    draft.a_at(row, 1) = static_cast<double>(random.integer(-7, 7));
  }
  for (Index column = 0; column < draft.size.n; ++column) {
    draft.b_at(column, 0) = 16;
    draft.b_at(column, 1) = static_cast<double>(column % 4);
  }
}

void non_finite(Random& random, GemmDraft& draft) {
  exact_sums(random, draft);
  const Index last = draft.size.k - 1;
  const bool infinite = draft.a_format.has_infinity();
  for (Index row = 0; row < draft.size.m; ++row) {
    const Index kind = draft.first_row + row;
    // A kernel that skips zeros would lose b's NaNs.
    if (kind == 0) draft.a_at(row, 0) = 0;
    if (kind == 1) draft.a_at(row, 0) = not_a_number;
    if (kind == 3) draft.a_at(row, last) = -not_a_number;
    if (kind == 5 && infinite) draft.a_at(row, 0) = infinity;
    if (kind == 6 && infinite) {
      draft.a_at(row, 1) = infinity;
      draft.a_at(row, last) = -infinity;
    }
    if (kind == 8) draft.a_scale[row] = not_a_number;
  }
  draft.b_at(0, last) = 0;
  draft.b_at(2, 0) = -not_a_number;
  draft.b_at(7, last) = not_a_number;
  if (infinite) draft.b_at(4, 0) = 0;
  if (draft.b_format.has_infinity()) draft.b_at(9, 2) = -infinity;
}

}  // namespace lastbit::gemm_designs
