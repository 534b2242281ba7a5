// Brings FP4, integers and, beside a 16-bit operand, FP8 into a format of the matrix unit. No value
// changes, and the scales stay apart.
#include "device/ops/gemm/tile.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void widen_word(const Widening& job, NoShared&, int64_t block) {
  const int64_t index = item_index(job, block);
  const int64_t row = index / job.row_words;
  if (row >= job.groups * job.rows) return;
  const bool fp8 = is_fp8(job.to.format);
  const int bits = fp8 ? 8 : 16;
  const int64_t group = row / job.rows;
  int64_t k = (index - row * job.row_words) * (32 / bits);
  uint32_t word = 0;
  LASTBIT_KEEP_LOOP
  for (int shift = 0; shift < 32 && k < job.k; shift += bits, ++k) {
    const float value = load_element(job.from, group, row - group * job.rows, k);
    word |= (fp8 ? encode_narrow(value, job.to.format) : encode_16(value, job.to.format)) << shift;
  }
  static_cast<uint32_t*>(job.to.data)[index] = word;
}
LASTBIT_KERNEL(widen_operand, NoShared, widen_word)

}  // namespace lastbit::device
