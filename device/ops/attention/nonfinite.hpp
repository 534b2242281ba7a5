// Values that are not finite, in attention on a matrix unit. The unit would turn a zero weight
// times a hidden NaN or infinity into NaN. So these enter it as zeros, and a slow path adds them
// afterwards to the rows that see them.
#pragma once

#include "device/ops/attention/softmax.hpp"
#include "device/runtime/panel.hpp"

namespace lastbit::device {

// Zeroes the f16 or bf16 elements that are not finite, and tells whether there were any.
LASTBIT_DEVICE bool clear_nonfinite(Chunk& chunk, Format format) {
  const auto exponents = static_cast<uint32_t>(infinity_bits(format)) * 0x10001U;
  // Adding one to an exponent carries into the sign only if all of its bits are set.
  const auto signs = [=](uint32_t word) {
    return ((word & exponents) + (0x80008000U - exponents)) & 0x80008000U;
  };
  const Chunk old = chunk;
  if ((signs(old.words[0]) | signs(old.words[1]) | signs(old.words[2]) | signs(old.words[3])) == 0)
    return false;
  LASTBIT_KEEP_LOOP
  for (uint32_t& word : chunk.words) word &= ~((signs(word) >> 15) * 0xffffU);
  return true;
}

// `sum` plus a value that is not finite, if the row sees its key, which starts at `k_origin`.
LASTBIT_DEVICE float add_if_seen(const Attention& job, const QueryRow& row, const KeyRange& keys,
                                 int64_t key, int64_t k_origin, float value, float sum) {
  if (is_nan(sum) || sum == value) return sum;
  // An infinite q or k can hide a key too, so the second round works out the dot product.
  float dot = 0;
  LASTBIT_KEEP_LOOP
  for (int round = 0; round < 2; ++round) {
    LASTBIT_KEEP_LOOP
    for (int d = 0; d < round * job.depth; ++d)
      dot = fma(load<float>(job.q, job.q.at(row.batch, row.head, row.query, d)),
                load<float>(job.k, k_origin + d * job.k.strides[3]), dot);
    if (score_of(job, row, keys, key, dot).value == -infinity<float>()) return sum;
  }
  return sum + value;
}

}  // namespace lastbit::device
