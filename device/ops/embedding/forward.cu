// With n entries the error is at most (n + 3) u times the sum of the terms' magnitudes, to first
// order: a rounding for each FMA, one for dequantising, and two for the mean.
#include "device/ops/embedding/entries.hpp"
#include "device/ops/strip.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void sum_bag(const BagSums& job, NoShared&, int64_t block) {
  const Strip strip(job, block);
  if (strip.row >= job.rows) return;
  const Bags& bags = job.bags;
  const View<2>& table = bags.table;
  const Span bag = span_of(bags.entries, strip.row);
  float sums[Strips::width] = {};
  LASTBIT_KEEP_LOOP
  for (int64_t entry = bag.first; entry < bag.first + bag.length; ++entry) {
    const int64_t row = row_of_entry(bags, entry);
    if (row == pruned) continue;
    const float weight = weight_of_entry(bags, entry);
    if (table.format != Format::u8) {
      strip.for_each([&](int i, int64_t column) {
        sums[i] = fma(weight, load<float>(table, table.at(row, column)), sums[i]);
      });
      continue;
    }
    const auto scale = load<float>(job.table_scale, job.table_scale.at(row));
    const auto bias = load<float>(job.table_bias, job.table_bias.at(row));
    strip.for_each([&](int i, int64_t column) {
      const auto code = static_cast<float>(load_byte(table, table.at(row, column)));
      sums[i] = fma(weight, fma(code, scale, bias), sums[i]);
    });
  }
  const auto divisor = static_cast<float>(divisor_of(bags, bag));
  strip.for_each([&](int i, int64_t column) {
    store(job.y, job.y.at(strip.row, column), F32(sums[i]) / divisor);
  });
}
LASTBIT_KERNEL(sum_bags, NoShared, sum_bag)

}  // namespace lastbit::device
