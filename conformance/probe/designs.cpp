#include "conformance/probe/designs.hpp"

#include <algorithm>
#include <cmath>

namespace lastbit::probe {
namespace {

// The exponents of products.
constexpr int top = 14;
constexpr int bottom = -12;

// x * y * 2^exponent, with the exponent shared between the operands.
Term term(Index position, int exponent, double x = 1, double y = 1) {
  return {position, std::ldexp(x, exponent >> 1), std::ldexp(y, exponent - (exponent >> 1))};
}

}  // namespace

Dots Designer::leading() const {
  // The square of the least significand above 1 reaches deepest below its exponent.
  const double fine = 1 + std::ldexp(1, -fraction_bits());
  Dots dots;
  const auto add = [&](std::vector<Term> terms) {
    dots.push_back({short_length, std::move(terms)});
  };
  for (int exponent = top - 4; exponent >= bottom; --exponent) {
    // What is left when the large terms cancel shows the bits kept in alignment.
    add({term(0, top), term(1, top, -1), term(4, exponent, fine, fine)});
    add({term(0, top), term(1, exponent, -fine, fine), term(4, top, -1)});
    add({term(0, exponent, 1.25, 1.5), term(2, top), term(3, top, -1)});
    // Without cancellation, the result's width and rounding show.
    add({term(0, top), term(1, exponent, 1.75)});
    add({term(0, top, -1), term(2, exponent, -1.5)});
    // A carry lengthens the sum, so that its rounding shows even if alignment keeps as few bits.
    add({term(0, top - 1, 1.75, 1.75), term(1, top - 1, 1.75, 1.75), term(5, exponent, 1.75)});
  }
  // Too large for f16.
  add({term(0, top), term(1, top), term(2, top), term(3, top, 1.5)});
  return dots;
}

Dots Designer::block_edges() const {
  const double fine = 1 + std::ldexp(1, -fraction_bits());
  Dots dots;
  for (Index edge = 4; edge < short_length; edge *= 2)
    for (const Index position : {edge - 2, edge - 1, edge})
      dots.push_back(
          {short_length, {term(0, top), term(1, top, -1), term(position, bottom, fine, fine)}});
  // An f16 output holds this sum, but an f16 accumulator has overflowed before the last block.
  dots.push_back({short_length,
                  {term(0, top), term(1, top), term(2, top), term(3, top, 1.5),
                   term(short_length - 1, top, -1)}});
  return dots;
}

double Designer::random_significand() {
  return 1 + std::ldexp(below(Index{1} << fraction_bits()), -fraction_bits());
}

std::vector<Index> Designer::random_positions(Index first, Index end, Index count) {
  std::vector<Index> positions;
  for (Index position = first; position < end; ++position)
    if (below(end - position) < count - std::ssize(positions)) positions.push_back(position);
  return positions;
}

// A few terms of any size, between two large ones that cancel.
Dot Designer::scattered(Index length) {
  const Index span = std::min(length, Index{8} << below(10));
  const Index first = below(length - span + 1);
  const std::vector<Index> positions = random_positions(first, first + span, 3 + below(6));
  const int largest = top - 2 - static_cast<int>(below(4));
  Dot dot{length, {}};
  for (const Index position : positions) {
    const int exponent = bottom + static_cast<int>(below(largest - 4 - bottom));
    dot.terms.push_back(
        term(position, exponent, random_sign() * random_significand(), random_significand()));
  }
  const double x = random_sign() * random_significand();
  const double y = random_significand();
  dot.terms.front() = term(positions.front(), largest, x, y);
  dot.terms.back() = term(positions.back(), largest, -x, y);
  return dot;
}

// If it cancels, the second half takes back the first in another order, and leaves rounding alone.
Dot Designer::dense(Index length, bool cancels) {
  const double sign = random_sign();
  Dot dot{length, {}};
  for (Index position = 0; position < length; ++position) {
    const int exponent = bottom + static_cast<int>(below(16));
    dot.terms.push_back(
        term(position, exponent, sign * random_significand(), random_significand()));
  }
  if (!cancels) return dot;
  const Index half = length / 2;
  const Index shift = below(half);
  for (Index position = half; position < length; ++position) {
    const Term& twin = dot.terms[(position + shift) % half];
    dot.terms[position] = {position, -twin.a, twin.b};
  }
  return dot;
}

Dots Designer::random(Index length, int count) {
  // The cheap ones come first, to refute most hypotheses.
  Dots dots;
  dots.reserve(count);
  for (int i = 0; i < count; ++i)
    dots.push_back(i < count * 3 / 4 ? scattered(length) : dense(length, i % 2 == 0));
  return dots;
}

Dots Designer::exact_in_f32(Index length, int count) {
  // In units of 2^bottom the positive terms total less than 2^24, and so do the negative ones.
  Dots dots;
  for (int i = 0; i < count; ++i) {
    Dot& dot = dots.emplace_back(length);
    for (const Index position : random_positions(0, length, Index{4} << below(6)))
      dot.terms.push_back(term(position, bottom, random_sign()));
    const Index size = std::ssize(dot.terms);
    const Index first = below(size);
    Term& large = dot.terms[first];
    Term& opposite = dot.terms[(first + 1 + below(size - 1)) % size];
    large = term(large.position, bottom + 23, 1.5);
    opposite = term(opposite.position, bottom + 23, -1.5);
  }
  return dots;
}

Dots Designer::subnormal() const {
  // A unit aligns a subnormal as the least normal number, so a wide format's must not lie far
  // below.
  const bool fp8 = is_fp8(format_.dtype);
  const double small = fp8 ? format_.min_subnormal() : format_.min_normal() / 8;
  const double factor = fp8 ? 1 : 1 / format_.min_normal();
  Dots dots = {{short_length, {{0, small, factor}}}, {short_length, {{0, factor, small}}}};
  if (format_.min_normal() < 0x1p-64) dots.push_back({short_length, {{0, 0x1p-64, 0x1p-64}}});
  return dots;
}

Dots Designer::last_bit(int bits) {
  // Alternating bits, so that two narrow parts cannot hold the operand between them.
  const double rest = std::ldexp(std::floor(std::ldexp(4.0 / 3, bits - 1)), 1 - bits);
  const double whole = rest + std::ldexp(1, -bits);
  return {{short_length, {{0, whole, 1}, {1, -rest, 1}}},
          {short_length, {{0, 1, whole}, {1, 1, -rest}}}};
}

}  // namespace lastbit::probe
