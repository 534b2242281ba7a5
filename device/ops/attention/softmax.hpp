// What the attention kernels share: which keys a row sees, and the online softmax over them.
#pragma once

#include "device/ops/attention/attention.hpp"
#include "device/runtime/numbers.hpp"

namespace lastbit::device {

struct KeyRange {
  int64_t begin, end;

  LASTBIT_DEVICE bool holds(int64_t key) const { return key >= begin && key < end; }
};

struct QueryRow {
  int64_t batch, head, query;
  bool exists;  // false past the end of the last tile
};

// `group_index` counts key heads through the whole batch.
LASTBIT_DEVICE QueryRow query_row(const Attention& job, int64_t group_index, int64_t row) {
  return {group_index / job.kv_heads, group_index % job.kv_heads * job.group + row % job.group,
          row / job.group, row < job.group_rows()};
}

// A block's share of the problem, and the calling thread's row in it.
struct AttentionBlock {
  int64_t group_index, kv_head, first_row, split;
  KeyRange keys;  // that some row of the block may see
  QueryRow row;
  KeyRange row_keys;

  // Tiles start at multiples of their size, and a tile that a row cannot see leaves that row's
  // state unchanged. So a row's bits do not depend on the other rows of its block.
  LASTBIT_DEVICE int64_t first_tile() const {
    return keys.begin < keys.end ? keys.begin / Attention::tile_keys * Attention::tile_keys
                                 : keys.end;
  }
};

// For blocks of `rows` rows, and a thread whose row is `own_row`.
LASTBIT_DEVICE AttentionBlock attention_block(const Attention& job, int64_t block, int rows,
                                              int own_row) {
  const int64_t row_tiles = ceil_div(job.group_rows(), rows);
  const int64_t split = block % job.splits;
  const int64_t first_row = block / job.splits % row_tiles * rows;
  const int64_t last_row = smaller(first_row + rows, job.group_rows()) - 1;
  const int64_t group_index = block / job.splits / row_tiles;
  const QueryRow row = query_row(job, group_index, first_row + own_row);

  const auto count = [&](const View<1>& counts, int64_t otherwise) {
    return counts.data == nullptr ? otherwise : load_count(counts, counts.at(row.batch), job.keys);
  };
  const int64_t kv_end = count(job.kv_end, job.keys);
  const int64_t begin = larger(count(job.kv_start, 0), split * job.keys_per_split);
  const int64_t end = smaller(kv_end, (split + 1) * job.keys_per_split);
  const int64_t shift = job.bottom_right ? kv_end - job.queries : 0;
  const auto seen_by = [&](int64_t first_query, int64_t last_query) {
    return KeyRange{larger(begin, first_query + shift - job.left),
                    smaller(end, last_query + shift + job.right + 1)};
  };
  return {group_index,
          group_index % job.kv_heads,
          first_row,
          split,
          seen_by(first_row / job.group, last_row / job.group),
          row,
          row.exists ? seen_by(row.query, row.query) : KeyRange{0, 0}};
}

// The score of one key, or -inf when it is hidden. `dot` is ignored then, even if it is NaN.
template <class T>
LASTBIT_DEVICE Real<T> score_of(const Attention& job, const QueryRow& row, const KeyRange& keys,
                                int64_t key, T dot) {
  if (!keys.holds(key)) return -infinity<T>();
  if (job.mask.data != nullptr &&
      load_byte(job.mask, job.mask.at(row.batch, row.head, row.query, key)) == 0)
    return -infinity<T>();
  Real<T> bias = T{0};
  if (job.bias.data != nullptr) {
    F64 wide = load_any<double>(job.bias, job.bias.at(row.batch, row.head, row.query, key));
    if (wide == -infinity<double>()) return -infinity<T>();
    // An f64 bias beyond f32's range must not turn into the -inf that hides a key.
    constexpr double least_f32 = -0x1.fffffep127;
    if (sizeof(T) == sizeof(float) && wide < least_f32) wide = least_f32;
    bias = static_cast<T>(plain(wide));
  }
  return Real<T>(dot) * static_cast<T>(job.scale) + bias;
}

// exp(score - top), where `top` is the largest score so far. Until a key is visible both are
// -inf, and their difference would be NaN.
template <class T>
LASTBIT_DEVICE Real<T> weight_below(Real<T> score, Real<T> top) {
  if (score == -infinity<T>()) return T{0};
  return exp(score - top);
}

// One thread's part of a row's softmax. All lanes of the row hold the same `top`.
template <class T, int lanes>
struct OnlineSoftmax {
  static constexpr int keys_per_lane = Attention::tile_keys / lanes;
  Real<T> top = -infinity<T>();
  Real<T> lane_sum = T{0};

  // Turns this lane's dot products in `row` into weights. Returns the factor that brings earlier
  // sums to the new maximum. Every thread of the warp must call it.
  LASTBIT_DEVICE Real<T> advance(const Attention& job, const AttentionBlock& block,
                                 int64_t first_key, T* row) {
    const int first = thread_index() % lanes * keys_per_lane;
    Real<T> new_top = top;
    LASTBIT_KEEP_LOOP
    for (int j = first; j < first + keys_per_lane; ++j) {
      const Real<T> score = score_of(job, block.row, block.row_keys, first_key + j, row[j]);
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
LASTBIT_DEVICE void store_output(const Attention& job, const QueryRow& row, int column,
                                 Real<T> weighted, Real<T> sum) {
  store(job.y, job.y.at(row.batch, row.head, row.query, column), weighted_mean<T>(weighted, sum));
}

template <class T>
LASTBIT_DEVICE void store_lse(const Attention& job, const QueryRow& row, Real<T> top, Real<T> sum) {
  if (job.lse.data == nullptr) return;
  store(job.lse, job.lse.at(row.batch, row.head, row.query), sum == T{0} ? top : top + log(sum));
}

}  // namespace lastbit::device
