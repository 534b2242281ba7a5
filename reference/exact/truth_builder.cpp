#include "reference/exact/truth_builder.hpp"

#include <algorithm>
#include <cmath>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/exact/truth_builder.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/exact/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

// Rounds a vector of balls at a time, by the rules of round_ball. Every product but the one that
// pads the radius is by a power of two, and so exact.
template <class Pattern>
void round_run_to(const Format& format, std::span<const double> centres,
                  std::span<const double> errors, std::byte* patterns, double* offsets,
                  float* radii, std::vector<Index>& open) {
  const Lanes smallest_binade = all(format.min_normal());
  const Lanes relative_ulp = all(2 * format.unit_roundoff());
  const Lanes largest = all(format.max);
  const Integers first_binade = as_integers(smallest_binade);
  const Integers sign_bit = hn::Set(integer_tag, std::int64_t{1} << (format.bits() - 1));
  const int dropped_bits = 52 - format.fraction_bits;
  const bool has_negative_zero = format.specials != Specials::single_nan;
  const Index size = std::ssize(centres);

  for (Index i = 0; i < size; i += lane_count) {
    const Index count = std::min(lane_count, size - i);
    const Lanes centre = load_some(&centres[i], count);
    const Lanes error = load_some(&errors[i], count);
    const Lanes magnitude = hn::Abs(centre);
    const Lanes binade = hn::Max(binade_of(magnitude), smallest_binade);
    const Lanes ulp = binade * relative_ulp;
    // The sum's last place is the format's, so the addition does the rounding.
    const Lanes shifter = ulp * all(0x1p52);
    const Lanes shifted = magnitude + shifter;
    const Lanes rounded = shifted - shifter;
    const Lanes excess = magnitude - rounded;

    // Rounding is monotonic, so a rounded sum below half an ULP was below it before.
    const Mask clear =
        hn::And(hn::Abs(excess) + error < ulp * all(0.5),
                hn::And(error <= ulp * all(TrueTensor::max_radius / 2), error < magnitude));
    const Mask exact = error == all(0);
    const Mask decided = hn::And(hn::Or(exact, clear), magnitude <= largest);

    const Mask negative = hn::And(centre<all(0), rounded> all(has_negative_zero ? -1 : 0));
    const Integers pattern = hn::ShiftRightSame(as_integers(binade) - first_binade, dropped_bits) +
                             (as_integers(shifted) - as_integers(shifter)) +
                             hn::And(as_integers(hn::VecFromMask(tag, negative)), sign_bit);
    const Lanes per_ulp =
        reciprocal_of_power(hn::Max(binade_of(rounded), smallest_binade) * relative_ulp);
    const Lanes offset = hn::IfThenElse(centre < all(0), rounded - magnitude, excess) * per_ulp;
    const Lanes radius = hn::IfThenZeroElse(
        exact, hn::Max(error * per_ulp * all(1 + 0x1p-20), all(std::numeric_limits<float>::min())));

    const hn::Rebind<Pattern, Tag> pattern_tag;
    HWY_ALIGN float lane_radii[lane_count];
    Pattern narrowed[lane_count];
    hn::StoreU(hn::TruncateTo(pattern_tag, hn::BitCast(hn::RebindToUnsigned<Tag>(), pattern)),
               pattern_tag, narrowed);
    hn::StoreU(hn::DemoteTo(float_tag, radius), float_tag, lane_radii);
    store_some(offset, offsets + i, count);
    copy_some(lane_radii, radii + i, count);
    copy_some(narrowed, patterns + i * sizeof(Pattern), count);
    if (!hn::AllTrue(tag, decided)) append_false_lanes(decided, i, count, open);
  }
}

void round_run(Index first, std::span<const double> centres, std::span<const double> errors,
               TrueTensor& truth, std::vector<Index>& open) {
  const Format& format = truth.rounded.format();
  const int size = size_of(format.dtype);
  const auto round = size == 1   ? round_run_to<std::uint8_t>
                     : size == 2 ? round_run_to<std::uint16_t>
                                 : round_run_to<std::uint32_t>;
  round(format, centres, errors, truth.rounded.bytes().data() + first * size,
        truth.offset.data() + first, truth.radius.data() + first, open);
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(round_run);

TruthBuilder::TruthBuilder(DType dtype, Shape shape) {
  const Index count = element_count(shape);
  // Clearing this much memory would otherwise be most of what two threads do not share.
  run_both(
      count, [&] { truth_.offset = zeroed_vector<double>(count); },
      [&] {
        truth_.rounded = Tensor(dtype, std::move(shape));
        truth_.radius = zeroed_vector<float>(count);
      });
}

void TruthBuilder::set(Index flat, const std::optional<TrueValue>& value) {
  const TrueValue stored = value.value_or(TrueValue{});
  // The sign of a computed NaN depends on the processor.
  const bool is_nan = std::isnan(stored.rounded);
  truth_.rounded.set(flat, is_nan ? std::numeric_limits<double>::quiet_NaN() : stored.rounded);
  truth_.offset[flat] = stored.offset;
  truth_.radius[flat] = stored.radius;
  if (value) return;
  const std::scoped_lock lock(undecided_mutex_);
  truth_.undecided.push_back(flat);
}

bool TruthBuilder::try_set(Index flat, const Ball& ball) {
  const std::optional<TrueValue> value = round_ball(ball, format());
  if (value) set(flat, value);
  return value.has_value();
}

void TruthBuilder::set_run(Index first, std::span<const double> centres,
                           std::span<const double> errors, std::vector<Index>& open) {
  HWY_DYNAMIC_DISPATCH(round_run)(first, centres, errors, truth_, open);
}

TrueTensor TruthBuilder::finish() && {
  std::ranges::sort(truth_.undecided);
  return std::move(truth_);
}

}  // namespace lastbit
#endif
