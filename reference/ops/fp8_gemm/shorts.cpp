#include "reference/ops/fp8_gemm/shorts.hpp"

#include "reference/exact/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/ops/fp8_gemm/shorts.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns how many leading columns it has decoded.
Index decode_vectors([[maybe_unused]] const ShortDecoder& decoder,
                     [[maybe_unused]] Patterns patterns, [[maybe_unused]] void* out,
                     [[maybe_unused]] Index stride) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  constexpr hn::ScalableTag<std::uint8_t> bytes;
  constexpr hn::ScalableTag<std::int16_t> shorts;
  constexpr Index lanes = hn::MaxLanes(bytes);
  using Bytes = hn::Vec<decltype(bytes)>;
  const Index whole = patterns.columns / lanes * lanes;
  const Bytes sign_bit = hn::Set(bytes, decoder.negates ? 0x80 : 0);
  for (Index i = 0; i < patterns.rows; ++i) {
    const auto* const from = reinterpret_cast<const std::uint8_t*>(patterns.row(i));
    std::uint8_t* const to = static_cast<std::uint8_t*>(out) + 2 * i * stride;
    for (Index k = 0; k < whole; k += lanes) {
      // The runs are too short for the processor to see the next one coming.
      if (i + 8 < patterns.rows) __builtin_prefetch(patterns.row(i + 8) + k);
      const Bytes pattern = hn::LoadU(bytes, from + k);
      Bytes index = hn::And(pattern, hn::Set(bytes, 0x7f));
      Bytes low = hn::Zero(bytes);
      Bytes high = low;
      // On x86 a look-up uses the index's low four bits, and gives 0 once the index is negative.
#pragma GCC unroll 8
      for (int first = 0; first < 128; first += 16, index = index - hn::Set(bytes, 16)) {
        low = hn::Xor(low, hn::TableLookupBytesOr0(
                               hn::LoadDup128(bytes, &decoder.low_changes[first]), index));
        high = hn::Xor(high, hn::TableLookupBytesOr0(
                                 hn::LoadDup128(bytes, &decoder.high_changes[first]), index));
      }
      const Bytes sign = hn::And(pattern, sign_bit);
      const auto put = [&](Bytes size, Bytes signs, Index place) {
        const auto flip = hn::ShiftRight<15>(hn::BitCast(shorts, signs));
        hn::StoreU(hn::BitCast(bytes, hn::Xor(hn::BitCast(shorts, size), flip) - flip), bytes,
                   to + place);
      };
      put(hn::InterleaveLower(bytes, low, high), hn::InterleaveLower(bytes, sign, sign), 2 * k);
      put(hn::InterleaveUpper(bytes, low, high), hn::InterleaveUpper(bytes, sign, sign),
          2 * k + lanes);
    }
  }
  return whole;
#else
  return 0;
#endif
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lastbit {

HWY_EXPORT(decode_vectors);

ShortDecoder::ShortDecoder(std::span<const std::uint16_t, 128> sizes, bool is_signed)
    : negates(is_signed) {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const int change = sizes[i] ^ (i < 16 ? 0 : sizes[i - 16]);
    low_changes[i] = change & 0xff;
    high_changes[i] = change >> 8;
    table[i] = sizes[i];
    table[i + sizes.size()] = negates ? -sizes[i] : sizes[i];
  }
}

void ShortDecoder::operator()(Patterns patterns, void* out, Index stride) const {
  const Index done = HWY_DYNAMIC_DISPATCH(decode_vectors)(*this, patterns, out, stride);
  for (Index i = 0; done < stride && i < patterns.rows; ++i)
    decode(patterns.block(i, done, 1, patterns.columns - done), table,
           static_cast<std::byte*>(out) + 2 * (i * stride + done), stride - done);
}

}  // namespace lastbit
#endif
