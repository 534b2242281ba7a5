#include "reference/formula/lanes.hpp"

#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/formula/lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/exact/elementary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

// Each addition's error is kept, so only the sum of those errors is rounded.
Estimate sum_in_lanes(std::span<const double> values) {
  const Index size = std::ssize(values);
  Lanes sum = all(0);
  Lanes lost = all(0);
  Lanes lost_size = all(0);
  for (Index i = 0; i < size; i += lane_count) {
    const Pair next = two_sum(sum, load_some(&values[i], size - i));
    sum = next.head;
    lost = lost + next.tail;
    lost_size = lost_size + hn::Abs(next.tail);
  }
  double total = 0;
  double rest = sum_of(lost);
  double rest_size = sum_of(lost_size);
  for (Index lane = 0; lane < lane_count; ++lane) {
    const double part = lane_of(sum, lane);
    const double error = error_of_sum(total, part);
    total += part;
    rest += error;
    rest_size += std::abs(error);
  }
  return Estimate{total} + Estimate{rest, static_cast<double>(size + 32) * 0x1p-52 * rest_size};
}

double rounded_sum_in_lanes(std::span<const double> values) {
  const Index size = std::ssize(values);
  std::array<Lanes, 4> sums = {all(0), all(0), all(0), all(0)};
  Index i = 0;
  for (; i + 4 * lane_count <= size; i += 4 * lane_count)
#pragma GCC unroll 4
    for (Index j = 0; j < 4; ++j) sums[j] = sums[j] + load(&values[i + j * lane_count]);
  for (; i < size; i += lane_count) sums[0] = sums[0] + load_some(&values[i], size - i);
  return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

double greatest_in_lanes(std::span<const double> values) {
  Lanes greatest = all(-INFINITY);
  Mask numbers = greatest == greatest;  // NOLINT(misc-redundant-expression)
  for (Index i = 0; i < std::ssize(values); i += lane_count) {
    const Lanes next = load_some(&values[i], std::ssize(values) - i, -INFINITY);
    numbers = hn::And(numbers, next <= all(INFINITY));
    greatest = hn::Max(greatest, next);
  }
  return hn::AllTrue(tag, numbers) ? max_of(greatest) : NAN;
}

Profile profile_in_lanes(std::span<const double> values) {
  const Lanes zero = all(0);
  const Lanes infinity = all(INFINITY);
  Lanes squares = zero;
  Lanes sum = zero;
  Lanes largest = zero;
  Lanes finest = infinity;
  Lanes coarsest = zero;
  Lanes bits = zero;
  for (Index i = 0; i < std::ssize(values); i += lane_count) {
    const Index count = std::min(lane_count, std::ssize(values) - i);
    Lanes size = hn::Abs(load_some(&values[i], count));
    size = hn::IfThenElseZero(size < infinity, size);
    const Lanes cleared =
        hn::BitCast(tag, as_integers(size) & (as_integers(size) - hn::Set(integer_tag, 1)));
    const Lanes lowest = hn::IfThenElse(
        size == zero, infinity, hn::IfThenElse(size == binade_of(size), size, size - cleared));
    squares = hn::MulAdd(size, size, squares);
    sum = sum + size;
    largest = hn::Max(largest, size);
    finest = hn::Min(finest, lowest);
    coarsest = hn::Max(coarsest, hn::IfThenElseZero(hn::FirstN(tag, count), lowest));
    bits = hn::Or(bits, size);
  }
  std::uint64_t fraction = std::uint64_t{1} << 52;
  for (Index lane = 0; lane < lane_count; ++lane)
    fraction |= std::bit_cast<std::uint64_t>(lane_of(bits, lane));
  return {sum_of(squares),        sum_of(sum),      max_of(largest),
          -max_of(zero - finest), max_of(coarsest), 53 - std::countr_zero(fraction)};
}

void exponentiate_lanes(std::span<double> values) {
  const Series& constants = series();
  const Index size = std::ssize(values);
  for (Index i = 0; i < size; i += lane_count) {
    const Lanes x = load_some(&values[i], size - i);
    const Mask vanishes = x < all(least_exponent);
    const auto [fraction, exponent] =
        exponential(Single{hn::IfThenZeroElse(vanishes, x)}, constants);
    store_some(hn::IfThenZeroElse(vanishes, fraction.head * two_to_the(exponent)), &values[i],
               size - i);
  }
}

double log_1_plus_in_lanes(double x) {
  return hn::GetLane(logarithm(Single{all(1 + x)}, Single{all(x)}, series()).head);
}

// With x = n + r for an integer n, sin(pi x) = (-1)^n sin(pi r). With x = n + 1/2 + r, that is
// -cos(pi x). Two roundings of r add 2 u to the series' 16 u.
void waves_in_lanes(double position, std::span<const double> heads, std::span<const double> tails,
                    bool cosine, double* out) {
  const Series& constants = series();
  const Index size = std::ssize(heads);
  const Lanes shift = all(cosine ? 0.5 : 0);
  for (Index i = 0; i < size; i += lane_count) {
    const Pair x = two_product(all(position), load_some(&heads[i], size - i));
    const Lanes tail = hn::MulAdd(all(position), load_some(&tails[i], size - i), x.tail);
    const Lanes whole = nearest_integer(x.head - shift);
    const Single rest = {((x.head - whole) - shift) + tail};
    const Lanes value = (rest * polynomial(rest * rest, constants.sin_pi, Single::sin_terms)).head;
    const Mask even = whole * all(0.5) == nearest_integer(whole * all(0.5));
    store_some(value * hn::IfThenElse(even, all(cosine ? -1 : 1), all(cosine ? 1 : -1)), out + i,
               size - i);
  }
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(sum_in_lanes);
HWY_EXPORT(rounded_sum_in_lanes);
HWY_EXPORT(greatest_in_lanes);
HWY_EXPORT(profile_in_lanes);
HWY_EXPORT(exponentiate_lanes);
HWY_EXPORT(log_1_plus_in_lanes);
HWY_EXPORT(waves_in_lanes);

Estimate sum_of(std::span<const double> values) {
  return HWY_DYNAMIC_DISPATCH(sum_in_lanes)(values);
}

double rounded_sum_of(std::span<const double> values) {
  return HWY_DYNAMIC_DISPATCH(rounded_sum_in_lanes)(values);
}

double greatest_of(std::span<const double> values) {
  return HWY_DYNAMIC_DISPATCH(greatest_in_lanes)(values);
}

Profile profile_of(std::span<const double> values) {
  return HWY_DYNAMIC_DISPATCH(profile_in_lanes)(values);
}

void exponentiate(std::span<double> values) { HWY_DYNAMIC_DISPATCH(exponentiate_lanes)(values); }

double log_1_plus(double x) { return HWY_DYNAMIC_DISPATCH(log_1_plus_in_lanes)(x); }

void waves(double position, std::span<const double> heads, std::span<const double> tails,
           bool cosine, double* out) {
  HWY_DYNAMIC_DISPATCH(waves_in_lanes)(position, heads, tails, cosine, out);
}

}  // namespace lastbit
#endif
