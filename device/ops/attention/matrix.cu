// Attention for f16 and bf16, with Q K^T and P V on the matrix unit. The queries, the softmax and
// the sums stay in registers, and the softmax is in f32. Weights are rounded to the input's format
// for P V, and summed unrounded for the divisor and lse.
#include "device/ops/attention/nonfinite.hpp"
#include "device/runtime/matrix.hpp"

namespace lastbit::device {

#ifdef LASTBIT_HAS_16_BIT_MATRIX

constexpr int block_threads = MatrixAttention::threads;
constexpr int block_rows = block_threads / matrix_warp * MatrixAttention::warp_rows;
static_assert(MatrixAttention::warp_rows == matrix_side);
constexpr int key_parts = Attention::tile_keys / matrix_side;

// A head is cut into slabs of 64 columns, and those past its end are left out.
constexpr int slab_columns = 64;
constexpr int slab_parts = slab_columns / matrix_side;
constexpr int key_slabs = MatrixAttention::max_depth / slab_columns;
constexpr int value_slabs = MatrixAttention::columns / slab_columns;
template <int height>
using Slab = Panel<height, slab_parts * matrix_chunks>;
using SlabShare = PanelShare<block_threads, slab_parts * matrix_chunks, uint16_t>;

struct MatrixAttendShared {
  struct Row {
    QueryRow query;
    KeyRange keys;
    int64_t y_origin;
    float top, sum;  // `top` starts as the sink
  };
  struct Tile {
    Slab<Attention::tile_keys> k[key_slabs];
    Slab<Attention::tile_keys> v[2][value_slabs];  // the next arrives while this one is in use
    float scores[key_parts * MatrixSums::size][block_threads];
  };
  union {
    Slab<block_rows> q[key_slabs];
    Tile tile;
    float weighted[block_rows][MatrixAttention::columns + 1];
  };
  Row rows[block_rows];
  TileOrigins k_origins, v_origins;  // of the next tile
  bool v_has_nonfinite;
};

// One thread's view of a block's work.
template <Format format>
class MatrixAttender {
 public:
  LASTBIT_DEVICE MatrixAttender(const MatrixAttention& job, MatrixAttendShared& shared,
                                int64_t block)
      : job_(job),
        shared_(shared),
        block_(attention_block(job, block, job.shape(matrix_warp), thread_index() % block_rows)),
        warp_row_(thread_index() / matrix_warp * matrix_side) {}

  LASTBIT_DEVICE void run() {
    constexpr int side = Attention::tile_keys;
    if (block_.rows == 0) return;
    load_queries();
    const KeyRange warp_keys = keys_of_warp();
    const int64_t first_tile = block_.first_tile();
    const KeyRange lane_keys = keys_of_whole_lane();
    int stage = 0;
    // The first round only starts the copies.
    LASTBIT_KEEP_LOOP
    for (int64_t key0 = first_tile - side; key0 < block_.keys.end; key0 += side, stage ^= 1) {
      const bool is_seen =
          key0 >= first_tile && key0 < warp_keys.end && key0 + side > warp_keys.begin;
      MatrixSums scores[key_parts] = {};
      if (key0 >= first_tile) {
        wait_for_copies<0>();
        clear_values(stage);
        barrier();
        if (is_seen) multiply_keys(key0, scores);
      }
      locate_keys(job_, block_, key0 + side, shared_.k_origins, shared_.v_origins);
      barrier();
      if (key0 + side < block_.keys.end) {
        start_tile(shared_.tile.k, job_.k, shared_.k_origins, 0, job_.depth, job_.k_in_chunks);
        start_tile(shared_.tile.v[stage ^ 1], job_.v, shared_.v_origins, block_.first_column,
                   block_.columns, job_.v_in_chunks);
        group_copies();
      }
      if (!is_seen) continue;
      score(key0, key0 >= lane_keys.begin && key0 + side <= lane_keys.end, scores);
      weigh(scores);
      multiply_values(key0, stage, scores);
    }
    finish();
  }

 private:
  LASTBIT_DEVICE void load_queries() {
    const QueryRow& own = block_.row;
    if (thread_index() < block_rows)
      shared_.rows[thread_index()] = {
          own, block_.row_keys, job_.y.at(own.batch, own.head, own.query, block_.first_column),
          plain(sink_of<float>(job_, own, 0))};
    if (thread_index() == 0) shared_.v_has_nonfinite = false;
    barrier();
    LASTBIT_KEEP_LOOP
    for (int column = 0; column < job_.depth; column += slab_columns)
      SlabShare::fill(shared_.q[column / slab_columns], job_.depth - column, job_.q.strides[3],
                      job_.q_in_chunks, [&](int i) {
                        const QueryRow& row = shared_.rows[SlabShare::row(i)].query;
                        const int64_t offset =
                            job_.q.at(row.batch, row.head, row.query, column + SlabShare::column());
                        return SlabShare::Source{static_cast<const uint16_t*>(job_.q.data) + offset,
                                                 row.exists};
                      });
    group_copies();
    wait_for_copies<0>();
    barrier();
    LASTBIT_UNROLL
    for (int part = 0; part < key_slabs * slab_parts; ++part)
      if (part / slab_parts * slab_columns < job_.depth)
        queries_[part] = load_fragment<Role::a>(shared_.q[part / slab_parts], warp_row_,
                                                part % slab_parts * matrix_chunks);
    LASTBIT_UNROLL
    for (int slot = 0; slot < MatrixSums::rows; ++slot) {
      const F32 sink = row_in_slot(slot).top;
      tops_[slot] = larger<F32>(-infinity<float>(), sink);
      if (MatrixSums::column(0) == 0) sums_[slot] = weight_below<float>(sink, tops_[slot]);
    }
  }

  // Later rows see later keys.
  LASTBIT_DEVICE KeyRange keys_of_warp() const {
    if (warp_row_ >= block_.rows) return {0, block_.first_tile()};
    return {shared_.rows[warp_row_].keys.begin,
            shared_.rows[smaller(warp_row_ + matrix_side, block_.rows) - 1].keys.end};
  }

  LASTBIT_DEVICE MatrixAttendShared::Row& row_in_slot(int slot) const {
    return shared_.rows[warp_row_ + MatrixSums::row_in_slot(slot)];
  }

  // The keys that are in the range of each of this lane's rows.
  LASTBIT_DEVICE KeyRange keys_of_whole_lane() const {
    KeyRange keys = block_.keys;
    LASTBIT_UNROLL
    for (int slot = 0; slot < MatrixSums::rows; ++slot) {
      const KeyRange& row = row_in_slot(slot).keys;
      keys = {larger(keys.begin, row.begin), smaller(keys.end, row.end)};
    }
    return keys;
  }

  static LASTBIT_DEVICE int place_in_tile(int64_t key, int64_t key0) {
    return static_cast<int>(larger<int64_t>(smaller<int64_t>(key - key0, Attention::tile_keys), 0));
  }

  static LASTBIT_DEVICE void start_tile(Slab<Attention::tile_keys>* slabs, const View<4>& from,
                                        const TileOrigins& origins, int first_column, int columns,
                                        bool in_chunks) {
    const int64_t stride = from.strides[3];
    const uint16_t* own =
        static_cast<const uint16_t*>(from.data) + (first_column + SlabShare::column()) * stride;
    LASTBIT_KEEP_LOOP
    for (; columns > 0; columns -= slab_columns, own += slab_columns * stride)
      SlabShare::fill(*slabs++, columns, stride, in_chunks, [&](int i) {
        const int64_t origin = origins.of[SlabShare::row(i)];
        return SlabShare::Source{own + larger<int64_t>(origin, 0), origin != absent};
      });
  }

  LASTBIT_DEVICE void clear_values(int stage) {
    LASTBIT_UNROLL
    for (int slab = 0; slab < value_slabs; ++slab) {
      if (slab * slab_columns >= block_.columns) continue;
      SlabShare::for_chunks(shared_.tile.v[stage][slab], [&](Chunk& chunk) {
        if (clear_nonfinite(chunk, format)) shared_.v_has_nonfinite = true;
      });
    }
  }

  LASTBIT_DEVICE bool skips_keys(int64_t key0, int part) const {
    return skips(key0 + part * int64_t{matrix_side} >= block_.keys.end);
  }

  LASTBIT_DEVICE void multiply_keys(int64_t key0, MatrixSums* dots) {
    LASTBIT_UNROLL
    for (int slab = 0; slab < key_slabs; ++slab) {
      if (slab * slab_columns >= job_.depth) continue;
      LASTBIT_UNROLL
      for (int i = 0; i < slab_parts * key_parts; ++i) {
        const int part = slab * slab_parts + i / key_parts;
        const int keys = i % key_parts;
        if (skips(part * matrix_side >= job_.depth) || skips_keys(key0, keys)) continue;
        const Fragment k = load_fragment<Role::b>(shared_.tile.k[slab], keys * matrix_side,
                                                  part % slab_parts * matrix_chunks);
        multiply_tiles<false>(dots[keys], queries_[part], k, format, format);
      }
    }
  }

  static constexpr int lane_scores = key_parts * MatrixSums::size;
  static LASTBIT_DEVICE float& score_at(MatrixSums* scores, int i) {
    return scores[i / MatrixSums::size].values[i % MatrixSums::size];
  }
  static LASTBIT_DEVICE int key_at(int i) {
    return i / MatrixSums::size * matrix_side + MatrixSums::column(i % MatrixSums::size);
  }

  // Turns dot products into scores, with -inf for the hidden keys.
  LASTBIT_DEVICE void score(int64_t key0, bool all_in_range, MatrixSums* scores) {
    if (job_.mask.data != nullptr || job_.bias.data != nullptr || job_.softcap != 0 ||
        job_.alibi_slopes.data != nullptr)
      return score_in_full(key0, scores);
    const auto scale = static_cast<float>(job_.scale);
    if (all_in_range) {
      LASTBIT_UNROLL
      for (int i = 0; i < lane_scores; ++i)
        score_at(scores, i) = plain(F32(score_at(scores, i)) * scale);
      return;
    }
    int begins[MatrixSums::rows];
    int ends[MatrixSums::rows];
    LASTBIT_UNROLL
    for (int slot = 0; slot < MatrixSums::rows; ++slot) {
      begins[slot] = place_in_tile(row_in_slot(slot).keys.begin, key0);
      ends[slot] = place_in_tile(row_in_slot(slot).keys.end, key0);
    }
    LASTBIT_UNROLL
    for (int i = 0; i < lane_scores; ++i) {
      const int slot = MatrixSums::slot(i);
      float& value = score_at(scores, i);
      value = key_at(i) >= begins[slot] && key_at(i) < ends[slot] ? plain(F32(value) * scale)
                                                                  : -infinity<float>();
    }
  }

  // Through shared memory, so that the long code of masks, biases and caps needs no unrolling.
  LASTBIT_DEVICE void score_in_full(int64_t key0, MatrixSums* scores) {
    const auto own = [&](int i) -> float& { return shared_.tile.scores[i][thread_index()]; };
    LASTBIT_UNROLL
    for (int i = 0; i < lane_scores; ++i) own(i) = score_at(scores, i);
    LASTBIT_KEEP_LOOP
    for (int i = 0; i < lane_scores; ++i) {
      const MatrixAttendShared::Row& row = row_in_slot(MatrixSums::slot(i));
      own(i) = plain(score_of(job_, row.query, row.keys, key0 + key_at(i), own(i)).value);
    }
    LASTBIT_UNROLL
    for (int i = 0; i < lane_scores; ++i) score_at(scores, i) = own(i);
  }

  // Turns scores into weights, and brings the earlier sums to the new maximum.
  LASTBIT_DEVICE void weigh(MatrixSums* scores) {
    LASTBIT_UNROLL
    for (int slot = 0; slot < MatrixSums::rows; ++slot) {
      F32 top = tops_[slot];
      LASTBIT_UNROLL
      for (int i = 0; i < lane_scores; ++i)  // It skips a NaN, which reaches the sum instead.
        if (MatrixSums::slot(i) == slot) top = larger<F32>(top, score_at(scores, i));
      LASTBIT_UNROLL
      for (int distance = 1; distance < 4; distance *= 2)
        top = larger(top, shuffle(top, lane_index() ^ distance * MatrixSums::lane_step));

      // Until a key is visible the maximum is -inf, and a score less that would be NaN.
      const F32 shift = top == -infinity<float>() ? F32(0.0F) : top;
      const F32 rescale = exp(tops_[slot] - shift);
      rescales_[slot] = plain(rescale);
      tops_[slot] = top;
      sums_[slot] *= rescale;
      LASTBIT_UNROLL
      for (int i = 0; i < lane_scores; ++i) {
        if (MatrixSums::slot(i) != slot) continue;
        const F32 weight = exp(score_at(scores, i) - shift);
        sums_[slot] += weight;
        score_at(scores, i) = plain(weight);
      }
    }
  }

  LASTBIT_DEVICE void multiply_values(int64_t key0, int stage, const MatrixSums* weights) {
    Fragment rounded[key_parts];
    LASTBIT_UNROLL
    for (int keys = 0; keys < key_parts; ++keys) rounded[keys] = as_fragment(weights[keys], format);
    LASTBIT_UNROLL
    for (int slab = 0; slab < value_slabs; ++slab) {
      if (slab * slab_columns >= block_.columns) continue;
      LASTBIT_UNROLL
      for (int part = slab * slab_parts; part < (slab + 1) * slab_parts; ++part) {
        if (skips(part * matrix_side >= block_.columns)) continue;
        LASTBIT_UNROLL
        for (int i = 0; i < MatrixSums::size; ++i)
          weighted_[part].values[i] *= rescales_[MatrixSums::slot(i)];
        LASTBIT_UNROLL
        for (int keys = 0; keys < key_parts; ++keys) {
          if (skips_keys(key0, keys)) continue;
          const Fragment v = load_fragment<Role::b_transposed>(
              shared_.tile.v[stage][slab], keys * matrix_side, part % slab_parts * matrix_chunks);
          multiply_tiles<false>(weighted_[part], rounded[keys], v, format, format);
        }
      }
    }
  }

  // Through shared memory, where each thread takes a column, so that stores coalesce.
  LASTBIT_DEVICE void finish() {
    barrier();
    if (warp_row_ < block_.rows) put_sums();
    barrier();
    const int thread = thread_index();
    if (thread < block_.rows && block_.first_column == 0)
      store_lse<float>(job_, shared_.rows[thread].query, shared_.rows[thread].top,
                       shared_.rows[thread].sum);
    if (thread >= block_.columns) return;
    if (shared_.v_has_nonfinite) add_nonfinite(thread);
    LASTBIT_KEEP_LOOP
    for (int r = 0; r < block_.rows; ++r)
      store(job_.y, shared_.rows[r].y_origin + thread * job_.y.strides[3],
            weighted_mean<float>(shared_.weighted[r][thread], shared_.rows[r].sum));
  }

  LASTBIT_DEVICE void put_sums() {
    LASTBIT_UNROLL
    for (int slot = 0; slot < MatrixSums::rows; ++slot) {
      F32 sum = sums_[slot];
      LASTBIT_UNROLL
      for (int distance = 1; distance < 4; distance *= 2)
        sum += shuffle(sum, lane_index() ^ distance * MatrixSums::lane_step);
      if (MatrixSums::column(0) != 0) continue;
      row_in_slot(slot).top = plain(tops_[slot]);
      row_in_slot(slot).sum = plain(sum);
    }
    LASTBIT_UNROLL
    for (int part = 0; part < value_slabs * slab_parts; ++part) {
      LASTBIT_UNROLL
      for (int i = 0; i < MatrixSums::size; ++i)
        shared_
            .weighted[warp_row_ + MatrixSums::row(i)][part * matrix_side + MatrixSums::column(i)] =
            weighted_[part].values[i];
    }
  }

  LASTBIT_DEVICE void add_nonfinite(int column) {
    LASTBIT_KEEP_LOOP
    for (int64_t key = block_.keys.begin; key < block_.keys.end; ++key) {
      const KeyOrigins origins = origins_of(job_, block_, key);
      const uint64_t bits =
          load_bits(job_.v, origins.v + (block_.first_column + column) * job_.v.strides[3]);
      if ((bits & 0x7fffU) < infinity_bits(format)) continue;
      LASTBIT_KEEP_LOOP
      for (int r = 0; r < block_.rows; ++r)
        shared_.weighted[r][column] =
            add_if_seen(job_, shared_.rows[r].query, shared_.rows[r].keys, key, origins.k,
                        decode<float>(bits, format), shared_.weighted[r][column]);
    }
  }

  const MatrixAttention& job_;
  MatrixAttendShared& shared_;
  const AttentionBlock block_;
  const int warp_row_;
  Fragment queries_[key_slabs * slab_parts] = {};
  MatrixSums weighted_[value_slabs * slab_parts] = {};
  F32 tops_[MatrixSums::rows] = {};
  F32 sums_[MatrixSums::rows] = {};  // of this lane's weights
  float rescales_[MatrixSums::rows] = {};
};

template <Format format>
LASTBIT_DEVICE void attend_on_unit(const MatrixAttention& job, MatrixAttendShared& shared,
                                   int64_t block) {
  MatrixAttender<format>(job, shared, block).run();
}
LASTBIT_KERNEL(attend_f16_on_matrix_unit, MatrixAttendShared, attend_on_unit<Format::f16>)
LASTBIT_KERNEL(attend_bf16_on_matrix_unit, MatrixAttendShared, attend_on_unit<Format::bf16>)

#else

LASTBIT_KERNEL(attend_f16_on_matrix_unit, NoShared, not_on_this_chip)
LASTBIT_KERNEL(attend_bf16_on_matrix_unit, NoShared, not_on_this_chip)

#endif

}  // namespace lastbit::device
