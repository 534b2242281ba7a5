// Vectors of doubles, and their error-free sums and products. Highway compiles this once for each
// instruction set, hence the guard that toggles.
#if defined(LASTBIT_EXACT_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LASTBIT_EXACT_LANES_INL
#undef LASTBIT_EXACT_LANES_INL
#else
#define LASTBIT_EXACT_LANES_INL
#endif

#include <hwy/highway.h>

#include <cstring>
#include <vector>

#include "reference/core/tensor.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<double>;
inline constexpr Tag tag;
inline constexpr hn::RebindToSigned<Tag> integer_tag;
inline constexpr hn::Rebind<float, Tag> float_tag;
using Lanes = hn::Vec<Tag>;
using Integers = hn::Vec<hn::RebindToSigned<Tag>>;
using Mask = hn::Mask<Tag>;
inline constexpr Index lane_count = hn::MaxLanes(tag);

HWY_INLINE Lanes all(double value) { return hn::Set(tag, value); }
HWY_INLINE Lanes load(const double* from) { return hn::LoadU(tag, from); }
HWY_INLINE void store(Lanes lanes, double* to) { hn::StoreU(lanes, tag, to); }
HWY_INLINE Integers as_integers(Lanes lanes) { return hn::BitCast(integer_tag, lanes); }

template <class Vector>
HWY_INLINE double sum_of(Vector lanes) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<Vector>(), lanes));
}
template <class Vector>
HWY_INLINE double max_of(Vector lanes) {
  return hn::GetLane(hn::MaxOfLanes(hn::DFromV<Vector>(), lanes));
}

// For count <= lane_count. The usual, full copy has a constant size and so needs no call.
template <class T>
HWY_INLINE void copy_some(const T* from, void* to, Index count) {
  if (count == lane_count)
    std::memcpy(to, from, lane_count * sizeof(T));
  else
    std::memcpy(to, from, count * sizeof(T));
}

// These two serve floats as well.
template <class T>
HWY_INLINE auto load_some(const T* from, Index count, std::type_identity_t<T> filler = 0) {
  constexpr hn::ScalableTag<T> own_tag;
  T lanes[hn::MaxLanes(own_tag)];
  if (count >= std::ssize(lanes)) return hn::LoadU(own_tag, from);
  hn::StoreU(hn::Set(own_tag, filler), own_tag, lanes);
  std::copy_n(from, count, lanes);
  return hn::LoadU(own_tag, lanes);
}

template <class T>
HWY_INLINE void store_some(hn::Vec<hn::ScalableTag<T>> value, T* to, Index count) {
  constexpr hn::ScalableTag<T> own_tag;
  T lanes[hn::MaxLanes(own_tag)];
  if (count >= std::ssize(lanes)) return hn::StoreU(value, own_tag, to);
  hn::StoreU(value, own_tag, lanes);
  std::copy_n(lanes, count, to);
}

HWY_INLINE double lane_of(Lanes value, Index lane) {
  double lanes[lane_count];
  store(value, lanes);
  return lanes[lane];
}

HWY_INLINE void append_false_lanes(Mask mask, Index first, Index count, std::vector<Index>& out) {
  const Lanes flags = hn::IfThenElseZero(mask, all(1));
  for (Index lane = 0; lane < count; ++lane)
    if (lane_of(flags, lane) == 0) out.push_back(first + lane);
}

// The largest power of two that is at most |x|, for a normal x.
HWY_INLINE Lanes binade_of(Lanes x) {
  return hn::And(x, all(std::numeric_limits<double>::infinity()));
}

// For a power of two in [2^-1022, 2^1022].
HWY_INLINE Lanes reciprocal_of_power(Lanes power) {
  return hn::BitCast(tag, as_integers(all(0x1p1023)) - as_integers(power));
}

// The unevaluated sum head + tail.
struct Pair {
  Lanes head;
  Lanes tail;
};

// Exact unless it overflows (Knuth).
HWY_INLINE Pair two_sum(Lanes a, Lanes b) {
  const Lanes sum = a + b;
  const Lanes b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

// The same, for |a| >= |b| (Dekker).
HWY_INLINE Pair ordered_two_sum(Lanes a, Lanes b) {
  const Lanes sum = a + b;
  return {sum, b - (sum - a)};
}

// Exact, but for an underflow of a few times 2^-1074. An overflow on the way, which factors below
// 2^995 with a finite product cannot cause, leaves a part that is not finite.
HWY_INLINE Pair two_product(Lanes a, Lanes b) {
  const Lanes product = a * b;
#if HWY_NATIVE_FMA
  return {product, hn::MulSub(a, b, product)};
#else
  // Veltkamp's split into halves whose products are exact.
  const Lanes a_scaled = a * all(0x1p27 + 1);
  const Lanes b_scaled = b * all(0x1p27 + 1);
  const Lanes a_high = a_scaled - (a_scaled - a);
  const Lanes b_high = b_scaled - (b_scaled - b);
  const Lanes a_low = a - a_high;
  const Lanes b_low = b - b_high;
  return {product,
          (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low};
#endif
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
