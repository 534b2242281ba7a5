#include "conformance/judge/screen.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/judge/error_map.hpp"
#include "reference/core/true_tensor.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conformance/judge/screen.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/exact/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

static_assert(screen_step % lane_count == 0);

HWY_INLINE Mask all_of(Mask first, Mask second, Mask third) {
  return hn::And(first, hn::And(second, third));
}

constexpr Index chunk_length = 512;
constexpr std::int32_t unsettled = -1;
// Added to the count of a wrong element, which stops short of it.
constexpr std::int32_t wrong_flag = 1 << 24;

// Errors are counted in ULP of the rounded value. Below 2^20 of them, double keeps the count to
// 2^-32, and the plain rule's t, of 64 bits, keeps it to 2^(fraction_bits - 63). `blur` covers
// both, and every comparison leaves that much room, so the plain rule would agree. Proved.
//
// Writes each error in half ULP, rounded up, with 0 for the rounded value itself, and with
// `wrong_flag` added if it is outside its bound; or `unsettled`.
HWY_NOINLINE void count_half_ulps(const Screen& screen, const ScreenedRun& run,
                                  std::int32_t* half_ulps) {
  const Format& format = screen.format;
  const Lanes zero = all(0);
  const Lanes blur = all(std::max(0x1p-30, std::ldexp(1.0, format.fraction_bits - 61)));
  // Keeps an f64's ULP, and its reciprocal, normal.
  const Lanes least = all(format.bits() == 64 ? 0x1p-900 : 0);
  const Lanes first_binade = hn::Max(all(format.min_normal()), least);
  const Lanes relative_ulp = all(2 * format.unit_roundoff());
  const Lanes largest = all(format.max);
  const Lanes max_ulp = all(screen.max_ulp);
  const Lanes bound_used = all(screen.bound_used * (1 - 0x1p-30));
  const Lanes extra_bound = all(screen.extra_bound);
  const Lanes informative_absolute = all(screen.informative_absolute);
  const Lanes informative_relative = all(screen.informative_relative);
  const bool keeps_sign = screen.keeps_sign;
  const bool settles_wrong = screen.unreported_ulp > 0;
  const auto [got, rounded, offsets, bounds] = run;

  for (Index i = 0; i < std::ssize(got); i += lane_count) {
    // The processor's own prefetching stops at each page, and is idle while we compute.
    __builtin_prefetch(offsets + i + chunk_length);
    __builtin_prefetch(bounds + i + chunk_length);
    const Lanes y = load(&got[i]);
    const Lanes right = load(rounded + i);
    const Lanes offset = load(offsets + i);
    const Lanes size = hn::Abs(right);
    const Lanes binade = hn::Max(binade_of(size), first_binade);
    const Lanes unit = binade * relative_ulp;
    const Lanes per_unit = reciprocal_of_power(unit);
    const Lanes error = hn::Abs((y - right) * per_unit - offset);
    const Mask exact = offset == zero;
    const Lanes room = hn::IfThenZeroElse(exact, blur);
    // Just below a power of two, t's own ULP is half the size.
    const Mask halved =
        all_of(size == binade, binade > first_binade, hn::CopySign(offset, right) != offset);
    const Lanes ulp = hn::IfThenElse(halved, error + error, error);

    Mask settled = all_of(hn::Max(size, hn::Abs(y)) <= largest, ulp + room <= max_ulp,
                          hn::Or(size >= least, hn::And(exact, y == right)));
    Lanes counted = zero;
    if (const Mask differs = hn::And(settled, y != right); !hn::AllFalse(tag, differs)) {
      const Lanes bound = (load(bounds + i) + extra_bound) * per_unit;
      const Lanes y_binade = hn::Max(binade_of(y), first_binade);
      const Lanes half_step = y_binade * relative_ulp * per_unit * all(0.5);
      // From a power of two, the step toward t may be the smaller one.
      const Lanes least_half_step =
          hn::IfThenElse(hn::Abs(y) == y_binade, half_step * all(0.5), half_step);
      const Lanes twice = ulp + ulp;
      const Mask near_an_edge = hn::Abs(twice - hn::Round(twice)) < room * all(4);
      const Lanes informative =
          hn::MulAdd(informative_relative, hn::Max(size, first_binade), informative_absolute);
      Mask inside =
          hn::And(all_of(error < all(0x1p20), hn::Abs(y) >= least, error * unit < informative),
                  all_of(hn::Not(near_an_edge), error + blur - least_half_step < bound,
                         error + blur - half_step < bound_used * bound));
      if (keeps_sign) inside = all_of(inside, size > zero, hn::CopySign(y, right) == y);
      counted = hn::IfThenElseZero(differs, hn::Ceil(twice));
      if (settles_wrong) {
        // These errors have no limit, so their room grows with them.
        const Lanes slack = hn::MulAdd(ulp, all(0x1p-30), blur);
        const Mask outside =
            hn::And(all_of(differs, hn::Abs(y) >= least,
                           hn::Or(error > all(0x1p20), hn::Not(near_an_edge))),
                    all_of(error - slack - half_step > bound + all(2 * TrueTensor::max_radius),
                           ulp + slack < all(std::min(screen.unreported_ulp, screen.max_ulp)),
                           hn::Or(bound == zero, error + slack - half_step < bound_used * bound)));
        counted = hn::IfThenElse(outside, hn::Min(counted, all(wrong_flag - 1)) + all(wrong_flag),
                                 counted);
        inside = hn::Or(inside, outside);
      }
      settled = hn::AndNot(hn::AndNot(inside, differs), settled);
    }
    const hn::Rebind<std::int32_t, Tag> count_tag;
    hn::StoreU(hn::DemoteTo(count_tag, hn::IfThenElse(settled, counted, all(unsettled))), count_tag,
               half_ulps + i);
  }
}

// Every edge of the histogram is a whole number of half ULP.
HWY_NOINLINE void sort_into_bins(const std::int32_t* half_ulps, Index count, char* levels,
                                 Histogram& histogram) {
  const hn::ScalableTag<std::int32_t> count_tag;
  const hn::Rebind<std::uint8_t, decltype(count_tag)> level_tag;
  constexpr hn::ScalableTag<std::uint8_t> byte_tag;
  constexpr Index bytes = hn::MaxLanes(byte_tag);
  HWY_ALIGN std::uint8_t digits[chunk_length];
  HWY_ALIGN std::uint8_t marks[chunk_length];
  for (Index i = 0; i < divide_up(count, bytes) * bytes; i += hn::MaxLanes(count_tag)) {
    const auto flagged = hn::Load(count_tag, half_ulps + i);
    const auto is_wrong = flagged > hn::Set(count_tag, wrong_flag - 1);
    const auto error = hn::IfThenElse(is_wrong, flagged - hn::Set(count_tag, wrong_flag), flagged);
    auto level = hn::Set(count_tag, '0');
#pragma GCC unroll 8
    for (const double edge : histogram_edges)
      level = hn::IfThenElse(error > hn::Set(count_tag, static_cast<std::int32_t>(2 * edge)),
                             level + hn::Set(count_tag, 1), level);
    level = hn::IfThenElse(error == hn::Set(count_tag, unsettled),
                           hn::Set(count_tag, ErrorMap::empty), level);
    hn::Store(hn::DemoteTo(level_tag, level), level_tag, digits + i);
    level = hn::IfThenElse(is_wrong, hn::Set(count_tag, ErrorMap::wrong), level);
    hn::Store(hn::DemoteTo(level_tag, level), level_tag, marks + i);
  }
  std::memcpy(levels, marks, count);
  for (std::size_t bin = 0; bin < histogram.size(); ++bin) {
    const auto digit = hn::Set(byte_tag, static_cast<std::uint8_t>('0' + bin));
    std::size_t members = 0;
    for (Index i = 0; i < count; i += bytes)
      members += hn::CountTrue(byte_tag, hn::Load(byte_tag, digits + i) == digit);
    histogram[bin] += static_cast<Index>(members);
  }
}

void screen_lanes(const Screen& screen, const ScreenedRun& run, char* levels, Histogram& histogram,
                  std::vector<Index>& open) {
  for (Index first = 0; first < std::ssize(run.got); first += chunk_length) {
    const Index count = std::min(chunk_length, std::ssize(run.got) - first);
    HWY_ALIGN std::int32_t half_ulps[chunk_length];
    std::fill(half_ulps + count, std::end(half_ulps), unsettled);
    count_half_ulps(screen,
                    {run.got.subspan(first, count), run.rounded + first, run.offsets + first,
                     run.bounds + first},
                    half_ulps);
    sort_into_bins(half_ulps, count, levels + first, histogram);
  }
  const std::string_view all_levels(levels, run.got.size());
  for (std::size_t i = 0; (i = all_levels.find(ErrorMap::empty, i)) != all_levels.npos; ++i)
    open.push_back(static_cast<Index>(i));
}

Energy energy_in_lanes(std::span<const double> values) {
  constexpr double absent = std::numeric_limits<double>::infinity();
  Lanes sum = all(0);
  Index count = 0;
  for (Index i = 0; i < std::ssize(values); i += lane_count) {
    const Lanes value = load_some(&values[i], std::ssize(values) - i, absent);
    const Mask finite = hn::Abs(value) < all(absent);
    sum = sum + hn::IfThenElseZero(finite, value * value);
    count += static_cast<Index>(hn::CountTrue(tag, finite));
  }
  return {sum_of(sum), count};
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(screen_lanes);
HWY_EXPORT(energy_in_lanes);

void screen_run(const Screen& screen, const ScreenedRun& run, char* levels, Histogram& histogram,
                std::vector<Index>& open) {
  HWY_DYNAMIC_DISPATCH(screen_lanes)(screen, run, levels, histogram, open);
}

Energy energy_of(std::span<const double> values, const Format& format) {
  if (format.bits() < 64) return HWY_DYNAMIC_DISPATCH(energy_in_lanes)(values);
  // An f64's square can leave double's range.
  Energy energy;
  for (const Wide value : values)
    if (std::isfinite(value)) energy = {energy.sum_of_squares + value * value, energy.count + 1};
  return energy;
}

}  // namespace lastbit
#endif
