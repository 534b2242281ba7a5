#pragma once

#include "device/runtime/target.hpp"

namespace lastbit::device {

lastbit_kernel tiled_attention_kernel();
lastbit_kernel split_kv_attention_kernel();
lastbit_kernel matrix_attention_kernel(MatrixUnit unit);

// The query heads that share a key head are handled together: row r of such a group is query
// r / group of its head r % group.
struct Attention {
  static constexpr int max_depth = 256;
  static constexpr int tile_keys = 32;
  View<4> q, k, v, mask, bias, y;
  View<3> lse;
  View<1> kv_start, kv_end;
  int64_t batch, kv_heads, group, queries, keys;
  int depth;
  double scale;
  bool bottom_right;
  int64_t left, right;  // how far a query sees on each side of its place, causality included

  // Split-KV decode only: a block takes keys_per_split keys, and leaves for each of its rows
  // `depth` weighted sums, then the largest score, then the sum of weights.
  int64_t splits, keys_per_split;
  void* partials;

  LASTBIT_ANYWHERE int64_t group_rows() const { return queries * group; }
  int64_t blocks_of(int rows) const {
    return batch * kv_heads * ceil_div(group_rows(), rows) * splits;
  }
};

// A block takes `rows` rows, each shared by `lanes` neighbouring threads.
template <int tile_rows, int row_lanes>
struct AttentionTiles : Attention {
  static constexpr int rows = tile_rows;
  static constexpr int lanes = row_lanes;
  static constexpr int threads = rows * lanes;

  int64_t blocks() const { return blocks_of(rows); }
};
using Prefill = AttentionTiles<32, 4>;
using Decode = AttentionTiles<8, 8>;

// A warp takes 16 rows, and a block up to `columns` columns of y. So the two halves of a larger
// head each work out the same weights, and neither runs out of registers.
struct MatrixAttention : Attention {
  static constexpr int threads = 128;
  static constexpr int columns = 128;
  static constexpr int warp_rows = 16;
  bool q_in_chunks, k_in_chunks, v_in_chunks;

  LASTBIT_ANYWHERE int halves() const { return depth > columns ? 2 : 1; }
  int64_t blocks(int warp_size) const {
    return blocks_of(threads / warp_size * warp_rows) * halves();
  }
};

LASTBIT_DECLARE_KERNEL(attend_in_f32, Prefill);
LASTBIT_DECLARE_KERNEL(attend_in_f64, Prefill);
LASTBIT_DECLARE_KERNEL(attend_f16_on_matrix_unit, MatrixAttention);
LASTBIT_DECLARE_KERNEL(attend_bf16_on_matrix_unit, MatrixAttention);
LASTBIT_DECLARE_KERNEL(attend_split_in_f32, Decode);
LASTBIT_DECLARE_KERNEL(attend_split_in_f64, Decode);
LASTBIT_DECLARE_KERNEL(combine_splits_in_f32, Decode);
LASTBIT_DECLARE_KERNEL(combine_splits_in_f64, Decode);

}  // namespace lastbit::device
