#pragma once

#include "device/runtime/target.hpp"

namespace lastbit::device {

// `op` is fp8_gemm, fp8_gemm_batched or fp8_gemm_grouped.
lastbit_kernel tiled_gemm_kernel(const char* op);
lastbit_kernel matrix_gemm_kernel(const char* op, MatrixUnit unit, bool promoted);

// All three operations: a single GEMM is a batch of one.
struct Gemm {
  static constexpr int promoted_terms = 128;
  View<3> a, b, y;
  View<2> a_scale, b_scale, bias;
  View<1> rows;  // absent unless grouped
  int64_t batch, m, n, k;
  bool zero_padding;

  // On a matrix unit only.
  bool a_in_chunks, b_in_chunks;
  bool promotes;  // after every promoted_terms products
};

// A block computes one square tile of y. The grid covers every row of every group, since only the
// device knows which are valid.
template <int side, int block_threads>
struct GemmTiles : Gemm {
  static constexpr int tile = side;
  static constexpr int threads = block_threads;

  int64_t blocks() const { return batch * ceil_div(m, tile) * ceil_div(n, tile); }
};
using TiledGemm = GemmTiles<64, 128>;
using SmallTiles = GemmTiles<32, 128>;
using LargeTiles = GemmTiles<128, 256>;

LASTBIT_DECLARE_KERNEL(gemm_tiled, TiledGemm);
LASTBIT_DECLARE_KERNEL(thin_gemm_on_matrix_unit, SmallTiles);
LASTBIT_DECLARE_KERNEL(gemm_on_matrix_unit, LargeTiles);

}  // namespace lastbit::device
