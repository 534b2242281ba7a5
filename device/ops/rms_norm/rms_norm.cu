// Everything stays in f32 until it is stored. f32 has over twice the bits of f16 and bf16, so a sum
// that is rounded to it first still gives the correctly rounded `new_residual`.
#include "device/ops/rms_norm/rms_norm.hpp"
#include "device/ops/team.hpp"
#include "device/runtime/numbers.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void divide_by_root_mean_square(const RmsNorm& job, TeamShared<F32>& shared,
                                               int64_t block) {
  const Team team(job, block, job.n);
  const auto origin = job.rows.at(team.row);
  const auto h = [&](int64_t i) {
    F32 value = load<float>(job.x, origin.of[0] + job.x.at(i));
    if (job.residual.data != nullptr)
      value += load<float>(job.residual, origin.of[1] + job.residual.at(i));
    return value;
  };

  F32 squares = 0.0F;
  team.for_each([&](int64_t i) {
    const F32 value = h(i);
    squares = fma(value, value, squares);
  });
  const F32 root = sqrt(team.sum(squares, shared) / static_cast<float>(job.n) + job.eps);

  team.for_each([&](int64_t i) {
    const F32 value = h(i);
    if (job.new_residual.data != nullptr)
      store(job.new_residual, origin.of[3] + job.new_residual.at(i), value);
    F32 z = value / root;
    if (job.weight.data != nullptr)
      z *= F32(job.weight_offset) + load_any<float>(job.weight, job.weight.at(i));
    store(job.y, origin.of[2] + job.y.at(i), z);
  });
}
LASTBIT_KERNEL(rms_norm_of_rows, TeamShared<F32>, divide_by_root_mean_square)

}  // namespace lastbit::device
