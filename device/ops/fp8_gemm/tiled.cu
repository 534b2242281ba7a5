// The portable GEMM. FP8 products are exact in f32, so adding K of them in order errs by at most
// (K - 1) * 2^-24 * sum|a * b|. Proved.
#include "device/ops/fp8_gemm/tile.hpp"

namespace lastbit::device {

constexpr int tiled_step = 32;  // of K
constexpr int thread_rows = 4;
constexpr int thread_columns = 8;
static_assert(TiledGemm::threads * thread_rows * thread_columns ==
              TiledGemm::tile * TiledGemm::tile);

using DecodedPanel = float[tiled_step][TiledGemm::tile + 1];

struct TiledShared {
  DecodedPanel a, b;
  TileSums<TiledGemm> out;
};

// Decodes `rows` rows of `depth` elements, and zeros up to the next multiple of thread_columns.
LASTBIT_DEVICE void decode_panel(const View<3>& from, int64_t origin, int rows, int depth,
                                 DecodedPanel& panel) {
  const int k = thread_index() % tiled_step;
  if (k >= depth) return;
  const auto padded = static_cast<int>(ceil_div(rows, thread_columns)) * thread_columns;
  for (int row = thread_index() / tiled_step; row < padded; row += TiledGemm::threads / tiled_step)
    panel[k][row] =
        row < rows ? decode_fp8(load_byte(from, origin + from.at(0, row, k)), from.format) : 0.0F;
}

LASTBIT_DEVICE void multiply_tiled(const TiledGemm& job, TiledShared& shared, int64_t block) {
  const GemmTile tile = gemm_tile(job, block);
  const int row = thread_index() / (TiledGemm::tile / thread_columns) * thread_rows;
  const int column = thread_index() % (TiledGemm::tile / thread_columns) * thread_columns;
  const bool needed = row < tile.valid_rows && column < tile.columns;

  float sums[thread_rows][thread_columns] = {};
  for (int64_t k0 = 0; k0 < job.k && tile.valid_rows > 0; k0 += tiled_step) {
    const auto depth = static_cast<int>(smaller<int64_t>(tiled_step, job.k - k0));
    decode_panel(job.a, job.a.at(tile.batch, tile.first_row, k0), tile.valid_rows, depth, shared.a);
    decode_panel(job.b, job.b.at(tile.batch, tile.first_column, k0), tile.columns, depth, shared.b);
    barrier();
    for (int k = 0; k < (needed ? depth : 0); ++k) {
      LASTBIT_UNROLL
      for (int i = 0; i < thread_rows; ++i) {
        LASTBIT_UNROLL
        for (int j = 0; j < thread_columns; ++j)
          sums[i][j] = fma(shared.a[k][row + i], shared.b[k][column + j], sums[i][j]);
      }
    }
    barrier();
  }

  finish_tile(job, tile, shared.out, [&](int) {
    LASTBIT_UNROLL
    for (int i = 0; i < thread_rows; ++i) {
      LASTBIT_UNROLL
      for (int j = 0; j < thread_columns; ++j) shared.out.sums[row + i][column + j] = sums[i][j];
    }
  });
}
LASTBIT_KERNEL(gemm_tiled, TiledShared, multiply_tiled)

}  // namespace lastbit::device
