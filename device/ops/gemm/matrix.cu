// GEMM on the matrix unit, in FP8 or a 16-bit format. With fast accumulation the unit carries the
// whole sum; with promotion it restarts from zero every `interval` products, and f32 adds the
// parts. K runs in order from zero, so the unit's blocks are the ones that its contract assumes.
#include <type_traits>

#include "device/ops/gemm/tile.hpp"
#include "device/runtime/matrix.hpp"

namespace lastbit::device {

#ifdef LASTBIT_HAS_16_BIT_MATRIX

// While the unit multiplies one stage, the next ones are on their way from memory.
template <class Tiles, class Code, int width, int stage_count, bool scaled>
union MatrixGemmShared {
  using Element = Code;
  static constexpr int chunks = width;
  static constexpr int chunk_terms = chunk_bytes / sizeof(Element);
  static constexpr int step = chunks * chunk_terms;  // of K in a stage
  static constexpr int stages = stage_count;
  static constexpr bool block_scaled = scaled;
  static_assert(Gemm::promoted_terms % step == 0);
  struct Stage {
    Panel<Tiles::tile, chunks> a, b;
  };
  struct ScaledStage : Stage {
    RunScales scales[chunks / matrix_chunks];  // for each product that ends a run
  };
  std::conditional_t<scaled, ScaledStage, Stage> pipeline[stages];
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
  static LASTBIT_DEVICE bool is_needed(const GemmTile& tile) {
    return row(0) < tile.valid_rows && column(0) < tile.columns;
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

  // Adds the products of `count` chunks of a stage, which holds zeros after its first `depth`.
  template <class Shared, int count>
  LASTBIT_DEVICE void multiply(typename Shared::Stage& stage, int first, const GemmTile& tile,
                               int64_t depth, Format a_format, Format b_format) {
    constexpr bool fp8 = sizeof(typename Shared::Element) == 1;
    LASTBIT_UNROLL
    for (int done = 0; done < count; done += matrix_chunks) {
      const int chunk = first + done;
      if (skips(chunk * int64_t{Shared::chunk_terms} >= depth)) continue;
      Fragment columns[across];
      LASTBIT_UNROLL
      for (int j = 0; j < across; ++j)
        columns[j] = load_fragment<Role::b>(stage.b, column(j), chunk);
      LASTBIT_UNROLL
      for (int i = 0; i < down; ++i) {
        if (skips(row(i) >= tile.valid_rows)) continue;
        const Fragment rows = load_fragment<Role::a>(stage.a, row(i), chunk);
        LASTBIT_UNROLL
        for (int j = 0; j < across; ++j)
          if (!skips(column(j) >= tile.columns))
            multiply_tiles<fp8>(parts[i][j], rows, columns[j], a_format, b_format);
      }
    }
  }
};

template <class Shared, int count, class Tiles>
LASTBIT_DEVICE void multiply_chunks(const Tiles& job, const GemmTile& tile,
                                    typename Shared::Stage& stage, int first, int64_t depth,
                                    WarpSums<Tiles>& sums) {
  const Format a = job.a.values.format;
  const Format b = job.b.values.format;
  // NVIDIA's instruction is chosen once for all the chunks. AMD's compiler would then keep a copy
  // of the sums for each choice, and run out of registers.
  if constexpr (matrix_warp == 64) {
    sums.template multiply<Shared, count>(stage, first, tile, depth, a, b);
  } else if constexpr (sizeof(typename Shared::Element) == 2) {
    if (a == Format::f16) {
      sums.template multiply<Shared, count>(stage, first, tile, depth, Format::f16, Format::f16);
    } else {
      sums.template multiply<Shared, count>(stage, first, tile, depth, Format::bf16, Format::bf16);
    }
  } else if (a == Format::e4m3 && b == Format::e4m3) {
    sums.template multiply<Shared, count>(stage, first, tile, depth, Format::e4m3, Format::e4m3);
  } else if (a == Format::e4m3) {
    sums.template multiply<Shared, count>(stage, first, tile, depth, Format::e4m3, Format::e5m2);
  } else if (b == Format::e4m3) {
    sums.template multiply<Shared, count>(stage, first, tile, depth, Format::e5m2, Format::e4m3);
  } else {
    sums.template multiply<Shared, count>(stage, first, tile, depth, Format::e5m2, Format::e5m2);
  }
}

// Whether the unit restarts after the first `terms` products.
LASTBIT_DEVICE bool ends_run(const Gemm& job, int64_t terms) {
  return (terms & (job.interval - 1)) == 0 || terms >= job.k;
}

// Calls visit(product, end) for each of the unit's products in the stage that starts at k0. `end`
// counts the terms of K that it completes.
template <class Shared, class Visit>
LASTBIT_DEVICE void for_products(const Gemm& job, int64_t k0, Visit visit) {
  constexpr int64_t terms = matrix_chunks * Shared::chunk_terms;
  LASTBIT_KEEP_LOOP
  for (int product = 0; product < Shared::chunks / matrix_chunks && k0 + product * terms < job.k;
       ++product)
    visit(product, k0 + (product + 1) * terms);
}

// A warp's sums: those on the unit, and the runs that it has finished.
template <class Tiles>
struct PromotedSums {
  using Sums = WarpSums<Tiles>;
  Sums running, promoted;

  template <class Shared>
  LASTBIT_DEVICE void add(const Tiles& job, const GemmTile& tile, int64_t k0,
                          typename Shared::Stage& stage) {
    multiply_chunks<Shared, Shared::chunks>(job, tile, stage, 0, job.k - k0, running);
    if (!ends_run(job, k0 + Shared::step)) return;
    Sums::for_each([&](int i, int j, int e) {
      promoted.parts[i][j].values[e] += running.parts[i][j].values[e];
      running.parts[i][j].values[e] = 0;
    });
  }

  template <class Shared>
  LASTBIT_DEVICE void add(const Tiles& job, const GemmTile& tile, int64_t k0,
                          typename Shared::ScaledStage& stage) {
    for_products<Shared>(job, k0, [&](int product, int64_t end) {
      multiply_chunks<Shared, matrix_chunks>(job, tile, stage, product * matrix_chunks, job.k - k0,
                                             running);
      if (!ends_run(job, end)) return;
      Sums::for_each([&](int i, int j, int e) {
        float& total = promoted.parts[i][j].values[e];
        total = stage.scales[product].add_run(total, running.parts[i][j].values[e],
                                              Sums::row(i) + MatrixSums::row(e),
                                              Sums::column(j) + MatrixSums::column(e));
        running.parts[i][j].values[e] = 0;
      });
    });
  }
};

template <class Tiles, class Shared>
LASTBIT_DEVICE void multiply_on_unit(const Tiles& job, Shared& shared, int64_t block) {
  using Sums = WarpSums<Tiles>;
  constexpr int64_t lead = (Shared::stages - 1) * Shared::step;
  const GemmTile tile = gemm_tile(job, block);
  [[maybe_unused]] const RunScaleReader scales(job, tile);
  const int64_t depth = tile.valid_rows > 0 ? job.k : 0;
  using Window = PanelWindow<Tiles::threads, Shared::chunks, typename Shared::Element>;
  Window a(job.a.values, job.a.values.at(tile.group, tile.first_row, 0), job.a.in_chunks);
  Window b(job.b.values, job.b.values.at(tile.group, tile.first_column, 0), job.b.in_chunks);
  PromotedSums<Tiles> sums{};
  int filling = 0;
  // The first rounds only fill the pipeline.
  LASTBIT_KEEP_LOOP
  for (int64_t k0 = -lead; k0 < depth; k0 += Shared::step) {
    if (k0 >= 0) {
      wait_for_copies<Shared::stages - 2>();
      barrier();
    }
    if (k0 + lead < depth) {
      auto& stage = shared.pipeline[filling];
      const auto terms = static_cast<int>(smaller<int64_t>(depth - k0 - lead, Shared::step));
      a.fill(stage.a, 0, tile.valid_rows, terms);
      b.fill(stage.b, 0, tile.columns, terms);
      a.slide(0, Shared::step);
      b.slide(0, Shared::step);
      if constexpr (Shared::block_scaled)
        for_products<Shared>(job, k0 + lead, [&](int product, int64_t end) {
          if (ends_run(job, end)) scales.fill(stage.scales[product], smaller(end, job.k) - 1);
        });
    }
    group_copies();
    filling = filling + 1 == Shared::stages ? 0 : filling + 1;
    // The stage to be filled next is the oldest.
    if (k0 >= 0 && Sums::is_needed(tile))
      sums.template add<Shared>(job, tile, k0, shared.pipeline[filling]);
  }

  barrier();
  finish_tile(job, tile, shared.out, [&](int first) {
    if (Sums::row(0) < first || Sums::row(0) >= first + shared.out.height) return;
    Sums::for_each([&](int i, int j, int e) {
      shared.out.sums[Sums::row(i) - first + MatrixSums::row(e)]
                     [Sums::column(j) + MatrixSums::column(e)] =
          sums.promoted.parts[i][j].values[e];
    });
  });
}

// None takes more than the 48 KiB that a block gets without asking.
template <class Element>
using LargeShared = MatrixGemmShared<LargeTiles, Element, 4, 3, false>;
template <class Element>
using ThinShared = MatrixGemmShared<SmallTiles, Element, 8, 6, false>;
template <class Element>
using ScaledShared = MatrixGemmShared<MediumTiles, Element, 8, 2, true>;

LASTBIT_KERNEL(half_gemm_on_matrix_unit, LargeShared<uint16_t>, multiply_on_unit)
LASTBIT_KERNEL(thin_half_gemm_on_matrix_unit, ThinShared<uint16_t>, multiply_on_unit)
LASTBIT_KERNEL(block_scaled_half_gemm_on_matrix_unit, ScaledShared<uint16_t>, multiply_on_unit)

#else

LASTBIT_KERNEL(half_gemm_on_matrix_unit, NoShared, not_on_this_chip)
LASTBIT_KERNEL(thin_half_gemm_on_matrix_unit, NoShared, not_on_this_chip)
LASTBIT_KERNEL(block_scaled_half_gemm_on_matrix_unit, NoShared, not_on_this_chip)

#endif

#ifdef LASTBIT_HAS_FP8_MATRIX

LASTBIT_KERNEL(fp8_gemm_on_matrix_unit, LargeShared<uint8_t>, multiply_on_unit)
LASTBIT_KERNEL(thin_fp8_gemm_on_matrix_unit, ThinShared<uint8_t>, multiply_on_unit)
LASTBIT_KERNEL(block_scaled_fp8_gemm_on_matrix_unit, ScaledShared<uint8_t>, multiply_on_unit)

#else

LASTBIT_KERNEL(fp8_gemm_on_matrix_unit, NoShared, not_on_this_chip)
LASTBIT_KERNEL(thin_fp8_gemm_on_matrix_unit, NoShared, not_on_this_chip)
LASTBIT_KERNEL(block_scaled_fp8_gemm_on_matrix_unit, NoShared, not_on_this_chip)

#endif

}  // namespace lastbit::device
