// FP8 GEMM on the matrix unit. With fast accumulation the unit carries the whole sum; with
// promotion it restarts from zero every `promoted_terms` products, and f32 adds the parts.
// K runs in order from zero, so the unit's blocks are the ones that its contract assumes.
#include "device/ops/fp8_gemm/tile.hpp"
#include "device/runtime/matrix.hpp"

namespace lastbit::device {

#ifdef LASTBIT_HAS_FP8_MATRIX

// While the unit multiplies one stage, the next ones are on their way from memory.
template <class Tiles, int chunks, int stage_count>
union MatrixGemmShared {
  static constexpr int step = chunks * chunk_bytes;  // of K in a stage
  static constexpr int stages = stage_count;
  static_assert(Gemm::promoted_terms % step == 0);
  struct Stage {
    Panel<Tiles::tile, chunks> a, b;
  };
  Stage pipeline[stages];
  TileSums<Tiles> out;
};

// A warp's share of the tile: half of the rows, and some of the columns.
template <class Tiles>
struct WarpSums {
  static constexpr int down = Tiles::tile / 2 / matrix_side;
  static constexpr int across = Tiles::tile / (Tiles::threads / matrix_warp / 2) / matrix_side;
  MatrixSums parts[down][across];

  static LASTBIT_DEVICE int row(int i) {
    return (thread_index() / matrix_warp % 2 * down + i) * matrix_side;
  }
  static LASTBIT_DEVICE int column(int j) {
    return (thread_index() / matrix_warp / 2 * across + j) * matrix_side;
  }

  // Calls visit(i, j, element) for each of a lane's sums.
  template <class Visit>
  static LASTBIT_DEVICE void for_each(Visit visit) {
    LASTBIT_UNROLL
    for (int part = 0; part < down * across; ++part) {
      LASTBIT_UNROLL
      for (int e = 0; e < MatrixSums::size; ++e) visit(part / across, part % across, e);
    }
  }

  // Adds the products of a stage, which holds zeros after the first `depth`.
  template <int chunks>
  LASTBIT_DEVICE void multiply(Panel<Tiles::tile, chunks>& a, Panel<Tiles::tile, chunks>& b,
                               const GemmTile& tile, int64_t depth, Format a_format,
                               Format b_format) {
    LASTBIT_UNROLL
    for (int chunk = 0; chunk < chunks; chunk += matrix_chunks) {
      if (skips(chunk * int64_t{chunk_bytes} >= depth)) continue;
      Fragment columns[across];
      LASTBIT_UNROLL
      for (int j = 0; j < across; ++j) columns[j] = load_fragment<Role::b>(b, column(j), chunk);
      LASTBIT_UNROLL
      for (int i = 0; i < down; ++i) {
        if (skips(row(i) >= tile.valid_rows)) continue;
        const Fragment rows = load_fragment<Role::a>(a, row(i), chunk);
        LASTBIT_UNROLL
        for (int j = 0; j < across; ++j)
          if (!skips(column(j) >= tile.columns))
            multiply_tiles<true>(parts[i][j], rows, columns[j], a_format, b_format);
      }
    }
  }
};

template <class Tiles, class Stage>
LASTBIT_DEVICE void multiply_stage(const Tiles& job, const GemmTile& tile, Stage& stage,
                                   int64_t depth, WarpSums<Tiles>& sums) {
  constexpr Format e4m3 = Format::e4m3;
  constexpr Format e5m2 = Format::e5m2;
  if (sums.row(0) >= tile.valid_rows || sums.column(0) >= tile.columns) return;
  // NVIDIA's instruction is chosen once for the stage. AMD's compiler would then keep a copy of the
  // sums for each choice, and run out of registers.
  if constexpr (matrix_warp == 64) {
    sums.multiply(stage.a, stage.b, tile, depth, job.a.format, job.b.format);
  } else if (job.a.format == e4m3 && job.b.format == e4m3) {
    sums.multiply(stage.a, stage.b, tile, depth, e4m3, e4m3);
  } else if (job.a.format == e4m3) {
    sums.multiply(stage.a, stage.b, tile, depth, e4m3, e5m2);
  } else if (job.b.format == e4m3) {
    sums.multiply(stage.a, stage.b, tile, depth, e5m2, e4m3);
  } else {
    sums.multiply(stage.a, stage.b, tile, depth, e5m2, e5m2);
  }
}

template <class Tiles, class Stage>
LASTBIT_DEVICE void start_stage(const Tiles& job, const GemmTile& tile, int64_t k0, Stage& stage) {
  const auto fill = [&](auto& panel, const View<3>& from, bool in_chunks, int64_t first, int rows) {
    const PanelSource<uint8_t> source{static_cast<const uint8_t*>(from.data), from.strides[2], k0,
                                      job.k, in_chunks};
    fill_panel<Tiles::threads>(panel, source, [&](int row) {
      return row < rows ? from.at(tile.batch, first + row, 0) : absent_row;
    });
  };
  fill(stage.a, job.a, job.a_in_chunks, tile.first_row, tile.valid_rows);
  fill(stage.b, job.b, job.b_in_chunks, tile.first_column, tile.columns);
}

template <class Tiles, class Shared>
LASTBIT_DEVICE void multiply_on_unit(const Tiles& job, Shared& shared, int64_t block) {
  using Sums = WarpSums<Tiles>;
  constexpr int64_t lead = (Shared::stages - 1) * Shared::step;
  const GemmTile tile = gemm_tile(job, block);
  const int64_t depth = tile.valid_rows > 0 ? job.k : 0;
  Sums running{};
  Sums promoted{};
  int filling = 0;
  // The first rounds only fill the pipeline.
  LASTBIT_KEEP_LOOP
  for (int64_t k0 = -lead; k0 < depth; k0 += Shared::step) {
    if (k0 >= 0) {
      wait_for_copies<Shared::stages - 2>();
      barrier();
    }
    if (k0 + lead < depth) start_stage(job, tile, k0 + lead, shared.pipeline[filling]);
    group_copies();
    filling = filling + 1 == Shared::stages ? 0 : filling + 1;
    if (k0 < 0) continue;

    // The stage to be filled next is the oldest.
    multiply_stage(job, tile, shared.pipeline[filling], depth - k0, running);
    if (!job.promotes || (k0 + Shared::step) % Gemm::promoted_terms != 0) continue;
    Sums::for_each([&](int i, int j, int e) {
      promoted.parts[i][j].values[e] += running.parts[i][j].values[e];
      running.parts[i][j].values[e] = 0;
    });
  }

  barrier();
  finish_tile(job, tile, shared.out, [&](int first) {
    if (Sums::row(0) < first || Sums::row(0) >= first + shared.out.height) return;
    Sums::for_each([&](int i, int j, int e) {
      shared.out.sums[Sums::row(i) - first + MatrixSums::row(e)]
                     [Sums::column(j) + MatrixSums::column(e)] =
          promoted.parts[i][j].values[e] + running.parts[i][j].values[e];
    });
  });
}

// Each takes the 48 KiB that a block gets without asking.
using SmallShared = MatrixGemmShared<SmallTiles, 8, 6>;
using LargeShared = MatrixGemmShared<LargeTiles, 4, 3>;
LASTBIT_KERNEL(thin_gemm_on_matrix_unit, SmallShared, multiply_on_unit)
LASTBIT_KERNEL(gemm_on_matrix_unit, LargeShared, multiply_on_unit)

#else

LASTBIT_KERNEL(thin_gemm_on_matrix_unit, NoShared, not_on_this_chip)
LASTBIT_KERNEL(gemm_on_matrix_unit, NoShared, not_on_this_chip)

#endif

}  // namespace lastbit::device
