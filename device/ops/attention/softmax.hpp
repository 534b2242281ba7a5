// A row's scores, and the online softmax over them.
#pragma once

#include "device/ops/attention/rows.hpp"

namespace lastbit::device {

template <class T>
struct Score {
  Real<T> value;
  Real<T> cap_used;  // the soft cap's tanh, or 0
};

// The score of one key, or -inf when it is hidden. `dot` is ignored then, even if it is NaN.
template <class T>
LASTBIT_DEVICE Score<T> score_of(const Attention& job, const QueryRow& row, const KeyRange& keys,
                                 int64_t key, T dot) {
  Score<T> score{-infinity<T>(), T{0}};
  if (!keys.holds(key)) return score;
  if (job.mask.data != nullptr &&
      load_byte(job.mask, job.mask.at(row.batch, row.head, row.query, key)) == 0)
    return score;
  Real<T> bias = T{0};
  if (job.bias.data != nullptr) {
    F64 wide = load_any<double>(job.bias, job.bias.at(row.batch, row.head, row.query, key));
    if (wide == -infinity<double>()) return score;
    // An f64 bias beyond f32's range must not turn into the -inf that hides a key.
    constexpr double least_f32 = -0x1.fffffep127;
    if (sizeof(T) == sizeof(float) && wide < least_f32) wide = least_f32;
    bias = static_cast<T>(plain(wide));
  }
  score.value = Real<T>(dot) * static_cast<T>(job.scale);
  if (job.softcap != 0) {
    score.cap_used = tanh(score.value / static_cast<T>(job.softcap));
    score.value = score.cap_used * static_cast<T>(job.softcap);
  }
  score.value += bias;
  if (job.alibi_slopes.data != nullptr) {
    const Real<T> slope = load_f32(job.alibi_slopes, job.alibi_slopes.at(row.batch, row.head));
    const auto distance = static_cast<T>(larger(row.diagonal - key, key - row.diagonal));
    score.value = fma(-slope, distance, score.value);
  }
  return score;
}

// exp(score - top), where `top` is the largest score so far. Until a key is visible both are
// -inf, and their difference would be NaN.
template <class T>
LASTBIT_DEVICE Real<T> weight_below(Real<T> score, Real<T> top) {
  if (score == -infinity<T>()) return T{0};
  return exp(score - top);
}

// A row's softmax starts from its sink, which only the first split counts. -inf is no sink.
template <class T>
LASTBIT_DEVICE Real<T> sink_of(const Attention& job, const QueryRow& row, int64_t split) {
  if (job.sinks.data == nullptr || split != 0) return -infinity<T>();
  return load_any<T>(job.sinks, job.sinks.at(row.head));
}

// One thread's part of a row's softmax. All lanes of the row hold the same `top`.
template <class T, int lanes>
struct OnlineSoftmax {
  static constexpr int keys_per_lane = Attention::tile_keys / lanes;
  Real<T> top, lane_sum;

  LASTBIT_DEVICE explicit OnlineSoftmax(Real<T> sink)
      : top(larger<Real<T>>(-infinity<T>(), sink)),
        lane_sum(thread_index() % lanes == 0 ? weight_below<T>(sink, top) : Real<T>(T{0})) {}

  // Turns this lane's dot products in `row` into weights. Returns the factor that brings earlier
  // sums to the new maximum. Every thread of the warp must call it.
  LASTBIT_DEVICE Real<T> advance(const Attention& job, const AttentionBlock& block,
                                 int64_t first_key, T* row) {
    const int first = thread_index() % lanes * keys_per_lane;
    Real<T> new_top = top;
    LASTBIT_KEEP_LOOP
    for (int j = first; j < first + keys_per_lane; ++j) {
      const Real<T> score = score_of(job, block.row, block.row_keys, first_key + j, row[j]).value;
      new_top = larger(new_top, score);  // skips a NaN, which reaches the sum instead
      row[j] = plain(score);
    }
    for (int distance = 1; distance < lanes; distance *= 2)
      new_top = larger(new_top, shuffle(new_top, lane_index() ^ distance));

    const Real<T> rescale = weight_below<T>(top, new_top);
    top = new_top;
    lane_sum *= rescale;
    LASTBIT_KEEP_LOOP
    for (int j = first; j < first + keys_per_lane; ++j) {
      const Real<T> weight = weight_below<T>(row[j], top);
      lane_sum += weight;
      row[j] = plain(weight);
    }
    return rescale;
  }

  // Every thread of the warp must call it.
  LASTBIT_DEVICE Real<T> row_sum() const {
    Real<T> sum = lane_sum;
    for (int distance = 1; distance < lanes; distance *= 2)
      sum += shuffle(sum, lane_index() ^ distance);
    return sum;
  }
};

// A sum of zero means that no key was visible.
template <class T>
LASTBIT_DEVICE Real<T> weighted_mean(Real<T> weighted, Real<T> sum) {
  return sum == T{0} ? Real<T>(T{0}) : weighted / sum;
}

template <class T>
LASTBIT_DEVICE Real<T> log_sum_exp(Real<T> top, Real<T> sum) {
  return sum == T{0} ? top : top + log(sum);
}

template <class T>
LASTBIT_DEVICE void store_lse(const Attention& job, const QueryRow& row, Real<T> top, Real<T> sum) {
  if (job.lse.data == nullptr) return;
  store(job.lse, job.lse.at(row.batch, row.head, row.query), log_sum_exp<T>(top, sum));
}

}  // namespace lastbit::device
