// Joins the parts of rows whose keys were split: for attention_merge, and for split-KV decode.
#include "device/ops/attention/merge.hpp"
#include "device/ops/attention/softmax.hpp"
#include "device/ops/strip.hpp"

namespace lastbit::device {

template <class T>
struct Part {
  Real<T> top;
  Real<T> sum;  // of its weights below `top`, and 0 if it is empty
};

template <class T>
LASTBIT_DEVICE Part<T> part_at(const Merge& job, int64_t offset) {
  if (job.of_splits) {
    const T* ending = static_cast<const T*>(job.scores.data) + offset + job.columns;
    return {ending[0], ending[1]};
  }
  const Real<T> lse = load<T>(job.scores, offset);
  if (fabs(lse) == infinity<T>()) return {-infinity<T>(), T{0}};
  return {lse, T{1}};
}

template <class T>
LASTBIT_DEVICE void merge_parts(const Merge& job, NoShared&, int64_t block) {
  const Strip strip(job, block);
  if (strip.row >= job.rows) return;
  const auto origin = job.origins.at(strip.row);

  Real<T> top = -infinity<T>();
  LASTBIT_KEEP_LOOP
  for (int64_t p = 0; p < job.parts; ++p)  // It skips a NaN, which reaches the sum instead.
    top = larger(top, part_at<T>(job, origin.of[1] + job.scores.at(p)).top);

  Real<T> sum = T{0};
  T totals[Strips::width] = {};
  LASTBIT_KEEP_LOOP
  for (int64_t p = 0; p < job.parts; ++p) {
    const Part<T> part = part_at<T>(job, origin.of[1] + job.scores.at(p));
    if (part.sum == T{0}) continue;  // its values may hold anything
    const Real<T> weight = weight_below<T>(part.top, top);
    sum = fma(weight, part.sum, sum);
    strip.for_each([&](int i, int64_t column) {
      const T value = load<T>(job.values, origin.of[0] + job.values.at(p, column));
      // A weight that underflowed is still positive, so it must not turn an infinity into NaN.
      totals[i] =
          fma(fabs(Real<T>(value)) == infinity<T>() ? T{1} : plain(weight), value, totals[i]);
    });
  }

  strip.for_each([&](int i, int64_t column) {
    store(job.y, origin.of[2] + job.y.at(column), weighted_mean<T>(totals[i], sum));
  });
  if (strip.lane == 0 && job.lse.data != nullptr)
    store(job.lse, origin.of[3], log_sum_exp<T>(top, sum));
}
LASTBIT_KERNEL(merge_in_f32, NoShared, merge_parts<float>)
LASTBIT_KERNEL(merge_in_f64, NoShared, merge_parts<double>)

}  // namespace lastbit::device
