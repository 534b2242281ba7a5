// The row's maximum comes first, so a -inf meets another only where the answer is NaN.
#include "device/ops/softmax/softmax.hpp"
#include "device/ops/team.hpp"
#include "device/runtime/numbers.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void normalise_exponentials(const Softmax& job, TeamShared<F32>& shared,
                                           int64_t block) {
  const Team team(job, block, job.n);
  const auto origin = job.rows.at(team.row);
  const auto x = [&](int64_t i) { return F32(load<float>(job.x, origin.of[0] + job.x.at(i))); };

  F32 top = -infinity<float>();
  team.for_each([&](int64_t i) { top = larger(top, x(i)); });  // a NaN reaches the sum instead
  top = team.largest(top, shared);

  F32 sum = 0.0F;
  team.for_each([&](int64_t i) { sum += exp(x(i) - top); });
  sum = team.sum(sum, shared);

  team.for_each(
      [&](int64_t i) { store(job.y, origin.of[1] + job.y.at(i), exp(x(i) - top) / sum); });
}
LASTBIT_KERNEL(softmax_of_rows, TeamShared<F32>, normalise_exponentials)

}  // namespace lastbit::device
