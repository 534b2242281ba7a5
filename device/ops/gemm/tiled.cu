// The portable GEMM. Each product enters its sum by an FMA, so adding K of them in order errs by at
// most K * 2^-24 * sum|a * b|. Proved.
#include "device/ops/gemm/tile.hpp"

namespace lastbit::device {

constexpr int tiled_step = 32;  // of K
constexpr int thread_rows = 4;
constexpr int thread_columns = 8;
static_assert(MediumTiles::threads * thread_rows * thread_columns ==
              MediumTiles::tile * MediumTiles::tile);

using DecodedPanel = float[tiled_step][MediumTiles::tile + 1];

struct TiledShared {
  DecodedPanel a, b;
  RunScales scales;
  TileSums<MediumTiles> out;
};

// Decodes `rows` rows of `depth` elements, and zeros up to the next multiple of thread_columns.
LASTBIT_DEVICE void decode_panel(const GemmOperand& from, int64_t group, int64_t first_row,
                                 int rows, int64_t k0, int depth, DecodedPanel& panel) {
  const int k = thread_index() % tiled_step;
  if (k >= depth) return;
  const auto padded = static_cast<int>(ceil_div(rows, thread_columns)) * thread_columns;
  LASTBIT_KEEP_LOOP
  for (int row = thread_index() / tiled_step; row < padded;
       row += MediumTiles::threads / tiled_step)
    panel[k][row] = row < rows ? load_element(from, group, first_row + row, k0 + k) : 0.0F;
}

// Calls visit(i, j) for each of a thread's sums.
template <class Visit>
LASTBIT_DEVICE void for_thread_sums(Visit visit) {
  LASTBIT_UNROLL
  for (int i = 0; i < thread_rows; ++i) {
    LASTBIT_UNROLL
    for (int j = 0; j < thread_columns; ++j) visit(i, j);
  }
}

LASTBIT_DEVICE void multiply_tiled(const MediumTiles& job, TiledShared& shared, int64_t block) {
  const GemmTile tile = gemm_tile(job, block);
  const RunScaleReader scales(job, tile);
  const int row = thread_index() / (MediumTiles::tile / thread_columns) * thread_rows;
  const int column = thread_index() % (MediumTiles::tile / thread_columns) * thread_columns;
  const bool needed = row < tile.valid_rows && column < tile.columns;

  float totals[thread_rows][thread_columns] = {};
  int64_t k0 = 0;
  while (k0 < job.k && tile.valid_rows > 0) {
    const auto block_end = [k0](int64_t depth) { return (k0 / depth + 1) * depth; };
    const int64_t run_end =
        smaller(job.k, smaller(block_end(job.a.block_depth), block_end(job.b.block_depth)));
    float sums[thread_rows][thread_columns] = {};
    while (k0 < run_end) {
      const auto depth = static_cast<int>(smaller<int64_t>(tiled_step, run_end - k0));
      barrier();
      decode_panel(job.a, tile.group, tile.first_row, tile.valid_rows, k0, depth, shared.a);
      decode_panel(job.b, tile.group, tile.first_column, tile.columns, k0, depth, shared.b);
      if (k0 + depth == run_end) scales.fill(shared.scales, k0);
      barrier();
      for (int k = 0; k < (needed ? depth : 0); ++k)
        for_thread_sums([&](int i, int j) {
          sums[i][j] = fma(shared.a[k][row + i], shared.b[k][column + j], sums[i][j]);
        });
      k0 += depth;
    }
    if (needed)
      for_thread_sums([&](int i, int j) {
        totals[i][j] = shared.scales.add_run(totals[i][j], sums[i][j], row + i, column + j);
      });
  }

  finish_tile(job, tile, shared.out, [&](int) {
    for_thread_sums([&](int i, int j) { shared.out.sums[row + i][column + j] = totals[i][j]; });
  });
}
LASTBIT_KERNEL(gemm_tiled, TiledShared, multiply_tiled)

}  // namespace lastbit::device
