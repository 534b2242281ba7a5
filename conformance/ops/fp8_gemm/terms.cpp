#include "conformance/ops/fp8_gemm/terms.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "reference/core/memory.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// The level of zero. Two of them still add up inside a byte.
constexpr std::uint8_t no_bits = 120;
constexpr Index rows_per_task = 256;

std::uint8_t least_of(const std::uint8_t* levels, Index count) {
  std::uint8_t least = no_bits;
  for (Index k = 0; k < count; ++k) least = std::min(least, levels[k]);
  return least;
}

LASTBIT_VECTORISED void lower(std::span<std::uint8_t> least, std::uint8_t own,
                              const std::uint8_t* others) {
  for (std::size_t i = 0; i < least.size(); ++i)
    least[i] = std::min(least[i], static_cast<std::uint8_t>(own + others[i]));
}

}  // namespace

LowestBits::Levels::Levels(const Magnitudes& operand)
    : values(zeroed_vector<std::uint8_t>(operand.patterns.rows * operand.patterns.columns)),
      least_of_row(operand.patterns.rows) {
  std::array<std::uint8_t, 256> level_of = {};
  for (std::size_t pattern = 0; pattern < level_of.size(); ++pattern)
    level_of[pattern] = operand.of_pattern[pattern] == 0
                            ? no_bits
                            : std::countr_zero(static_cast<std::uint64_t>(
                                  std::ldexp(std::abs(operand.format.decode(pattern)), offset)));
  for_each_block(operand.patterns.rows, rows_per_task, [&, level_of](Index first, Index end) {
    const Index depth = operand.patterns.columns;
    for (Index row = first; row < end; ++row) {
      const std::byte* from = operand.patterns.row(row);
      std::uint8_t* to = values.data() + row * depth;
#pragma GCC unroll 8
      for (Index k = 0; k < depth; ++k) to[k] = level_of[static_cast<int>(from[k])];
      least_of_row[row] = least_of(to, depth);
    }
  });
}

LowestBits::LowestBits(const Magnitudes& a, const Magnitudes& b)
    : depth_(a.patterns.columns),
      columns_(b.patterns.rows),
      a_(a),
      b_(b),
      b_transposed_(zeroed_vector<std::uint8_t>(b_.values.size())),
      samples_(depth_ >= Index{sizeof(Sample)} ? a.patterns.rows : 0) {
  for_each_block(std::ssize(samples_), rows_per_task, [&](Index first, Index end) {
    for (Index row = first; row < end; ++row) samples_[row] = sample_of(row);
  });
  for_each_block(columns_, rows_per_task, [&](Index first, Index end) {
    // Eight rows at a time give one store for each word, and few enough streams for the cache.
    constexpr Index together = 8;
    const Index depth = depth_;
    const Index columns = columns_;
    const std::uint8_t* const from = b_.values.data();
    std::uint8_t* const to = b_transposed_.data();
    for (Index start = 0; start < depth; start += together)
      for (Index column = first; column < end; column += together)
        for (Index k = start; k < std::min(depth, start + together); ++k) {
          std::array<std::uint8_t, together> word;
          if (column + together > end) {
            for (Index j = column; j < end; ++j) to[k * columns + j] = from[j * depth + k];
            continue;
          }
          for (Index j = 0; j < together; ++j) word[j] = from[(column + j) * depth + k];
          std::memcpy(to + k * columns + column, word.data(), together);
        }
  });
}

bool LowestBits::none_below(Index row, Index column, int level) const {
  if (a_.least_of_row[row] + b_.least_of_row[column] >= level) return true;
  constexpr Index step = 256;
  const std::uint8_t* left = &a_.values[row * depth_];
  const std::uint8_t* right = &b_.values[column * depth_];
  for (Index first = 0; first < depth_; first += step) {
    std::uint8_t least = 2 * no_bits;
    for (Index k = first, end = std::min(depth_, first + step); k < end; ++k)
      least = std::min(least, static_cast<std::uint8_t>(left[k] + right[k]));
    if (least < level) return false;
  }
  return true;
}

LowestBits::Sample LowestBits::sample_of(Index row) const {
  const Index step = divide_up(depth_, samples);
  const std::uint8_t* const own = a_.values.data() + row * depth_;
  Sample sample = {};
  for (Index first = 0; first < depth_; first += step) {
    const Index length = std::min(step, depth_ - first);
    const void* const least = std::memchr(own + first, least_of(own + first, length), length);
    sample[first / step] = static_cast<const std::uint8_t*>(least) - own;
  }
  return sample;
}

LowestBits::Run::Run(const LowestBits& bits, Index row, Index first_column, Index count)
    : bits_(bits), row_(row), first_column_(first_column), sampled_(count, 2 * no_bits) {
  if (bits.depth_ == 0) return;
  const Sample sample = bits.samples_.empty() ? bits.sample_of(row) : bits.samples_[row];
  const auto others = [&](Index k) {
    return &bits.b_transposed_[k * bits.columns_ + first_column];
  };
  // The rows are scattered and short, so the processor would not see them coming.
  for (const Index k : sample)
    for (Index i = 0; i < count; i += 64) __builtin_prefetch(others(k) + i);
  for (const Index k : sample) lower(sampled_, bits.a_.values[row * bits.depth_ + k], others(k));
}

bool LowestBits::Run::may_have_multiples(int exponent) const {
  std::uint8_t most = 0;
  for (const std::uint8_t level : sampled_) most = std::max(most, level);
  return most >= exponent + 2 * offset;
}

}  // namespace lastbit
