// In f64 no square overflows or underflows. f64 has over twice the bits of x's format, so a sum
// that is rounded to it first still gives the correctly rounded `new_residual`.
#include "device/ops/rms_norm/rms_norm.hpp"
#include "device/ops/team.hpp"
#include "device/runtime/numbers.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void divide_by_root_mean_square(const RmsNorm& job, TeamShared<F64>& shared,
                                               int64_t block) {
  const Team team(job, block, job.n);
  const auto origin = job.rows.at(team.row);
  const auto h = [&](int64_t i) {
    F64 value = load<double>(job.x, origin.of[0] + job.x.at(i));
    if (job.residual.data != nullptr)
      value += load<double>(job.residual, origin.of[1] + job.residual.at(i));
    return value;
  };

  F64 squares = 0.0;
  team.for_each([&](int64_t i) {
    const F64 value = h(i);
    squares = fma(value, value, squares);
  });
  const F64 factor = 1.0 / sqrt(team.sum(squares, shared) / static_cast<double>(job.n) + job.eps);

  team.for_each([&](int64_t i) {
    const F64 value = h(i);
    if (job.new_residual.data != nullptr)
      store(job.new_residual, origin.of[3] + job.new_residual.at(i), value);
    F64 z = value * factor;
    if (job.weight.data != nullptr)
      z *= F64(job.weight_offset) + load_any<double>(job.weight, job.weight.at(i));
    store(job.y, origin.of[2] + job.y.at(i), z);
  });
}
LASTBIT_KERNEL(rms_norm_of_rows, TeamShared<F64>, divide_by_root_mean_square)

}  // namespace lastbit::device
