// Portable attention, in f32 or f64: the tiled kernel, and split-KV decode with its combine step.
// The head dimension passes through shared memory in chunks, so its size does not change theirs.
#include "device/ops/attention/softmax.hpp"

namespace lastbit::device {

constexpr int depth_chunk = 32;
static_assert(depth_chunk == Attention::tile_keys);

template <class T, class Tiles>
struct AttendShared {
  T q[Tiles::rows][depth_chunk + 1];
  T kv[depth_chunk][depth_chunk + 1];  // k as [column][key], then v as [key][column]
  T weights[Tiles::rows][Attention::tile_keys + 1];
};

// Keys that no row of the block sees are never read: they may be uninitialised memory.
template <bool transpose, class T, class Tiles>
LASTBIT_DEVICE void load_keys(const Tiles& job, const AttentionBlock& block, const View<4>& from,
                              int64_t first_key, int first_column, AttendShared<T, Tiles>& shared) {
  const int column = thread_index() % depth_chunk;
  const bool inside = first_column + column < job.depth;
  const int64_t origin = from.at(block.row.batch, block.kv_head, first_key, first_column + column);
  constexpr int apart = Tiles::threads / depth_chunk;
  constexpr int in_flight = 4;  // A load that is decoded at once makes the next one wait for it.
  LASTBIT_KEEP_LOOP
  for (int first = thread_index() / depth_chunk; first < Attention::tile_keys;
       first += in_flight * apart) {
    uint64_t bits[in_flight];
    LASTBIT_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int key = first + i * apart;
      const bool wanted = inside && block.keys.holds(first_key + key);
      bits[i] = wanted ? load_bits(from, origin + key * from.strides[2]) : 0;
    }
    LASTBIT_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int key = first + i * apart;
      (transpose ? shared.kv[column][key] : shared.kv[key][column]) =
          decode<T>(bits[i], from.format);
    }
  }
}

// Leaves this thread's share of q . k in shared.weights.
template <class T, class Tiles>
LASTBIT_DEVICE void dot_products(const Tiles& job, const AttentionBlock& block, int64_t first_key,
                                 AttendShared<T, Tiles>& shared) {
  constexpr int share = depth_chunk / Tiles::lanes;
  const QueryRow& row = block.row;
  const int own_row = thread_index() / Tiles::lanes;
  const int first = thread_index() % Tiles::lanes * share;
  const bool q_is_loaded = job.depth <= depth_chunk && first_key != block.first_tile();
  T dots[share] = {};
  for (int d0 = 0; d0 < job.depth; d0 += depth_chunk) {
    const int depth = row.exists ? smaller(depth_chunk, job.depth - d0) : 0;
    barrier();
    LASTBIT_KEEP_LOOP
    for (int d = first; d < smaller(first + share, depth) && !q_is_loaded; ++d)
      shared.q[own_row][d] = load<T>(job.q, job.q.at(row.batch, row.head, row.query, d0 + d));
    load_keys<true>(job, block, job.k, first_key, d0, shared);
    barrier();
    for (int d = 0; d < depth; ++d) {
      LASTBIT_UNROLL
      for (int j = 0; j < share; ++j)
        dots[j] = fma(shared.q[own_row][d], shared.kv[d][first + j], dots[j]);
    }
  }
  LASTBIT_UNROLL
  for (int j = 0; j < share; ++j) shared.weights[own_row][first + j] = dots[j];
}

template <class T>
LASTBIT_DEVICE T* partial_of(const Attention& job, int64_t group_index, int64_t row,
                             int64_t split) {
  return static_cast<T*>(job.partials) +
         ((group_index * job.group_rows() + row) * job.splits + split) * (job.depth + 2);
}

template <class T, bool is_split, class Tiles>
LASTBIT_DEVICE void attend(const Tiles& job, AttendShared<T, Tiles>& shared, int64_t block_index) {
  constexpr int share = depth_chunk / Tiles::lanes;
  constexpr int max_chunks = Attention::max_depth / depth_chunk;
  const int own_row = thread_index() / Tiles::lanes;
  const AttentionBlock block = attention_block(job, block_index, Tiles::rows, own_row);
  const int first = thread_index() % Tiles::lanes * share;
  OnlineSoftmax<T, Tiles::lanes> softmax;
  T weighted[max_chunks][share] = {};

  for (int64_t key0 = block.first_tile(); key0 < block.keys.end; key0 += Attention::tile_keys) {
    dot_products(job, block, key0, shared);
    const T rescale = plain(softmax.advance(job, block, key0, shared.weights[own_row]));
    LASTBIT_UNROLL
    for (int chunk = 0; chunk < max_chunks; ++chunk) {
      if (chunk * depth_chunk >= job.depth) continue;
      barrier();
      load_keys<false>(job, block, job.v, key0, chunk * depth_chunk, shared);
      barrier();
      if (!block.row.exists) continue;
      T sums[share];
      LASTBIT_UNROLL
      for (int j = 0; j < share; ++j) sums[j] = weighted[chunk][j] * rescale;
      LASTBIT_KEEP_LOOP
      for (int key = 0; key < Attention::tile_keys; ++key) {
        const T weight = shared.weights[own_row][key];
        if (weight == 0) continue;  // a hidden v may be NaN or infinite
        LASTBIT_UNROLL
        for (int j = 0; j < share; ++j) sums[j] = fma(weight, shared.kv[key][first + j], sums[j]);
      }
      LASTBIT_UNROLL
      for (int j = 0; j < share; ++j) weighted[chunk][j] = sums[j];
    }
  }

  const Real<T> sum = softmax.row_sum();
  if (!block.row.exists) return;
  T* partial = nullptr;
  if constexpr (is_split)
    partial = partial_of<T>(job, block.group_index, block.first_row + own_row, block.split);
  LASTBIT_UNROLL
  for (int chunk = 0; chunk < max_chunks; ++chunk) {
    if (chunk * depth_chunk >= job.depth) continue;
    // Through the place of q, now unused, so that the stores below need no unrolling.
    T* own = shared.q[own_row] + first;
    LASTBIT_UNROLL
    for (int j = 0; j < share; ++j) own[j] = weighted[chunk][j];
    LASTBIT_KEEP_LOOP
    for (int j = 0; j < smaller(share, job.depth - chunk * depth_chunk - first); ++j) {
      const int column = chunk * depth_chunk + first + j;
      if constexpr (is_split) {
        partial[column] = own[j];
      } else {
        store_output<T>(job, block.row, column, own[j], sum);
      }
    }
  }
  if (first != 0) return;
  if constexpr (is_split) {
    partial[job.depth] = plain(softmax.top);
    partial[job.depth + 1] = plain(sum);
  } else {
    store_lse<T>(job, block.row, softmax.top, sum);
  }
}

using PrefillSharedF32 = AttendShared<float, Prefill>;
using PrefillSharedF64 = AttendShared<double, Prefill>;
using DecodeSharedF32 = AttendShared<float, Decode>;
using DecodeSharedF64 = AttendShared<double, Decode>;
LASTBIT_KERNEL(attend_in_f32, PrefillSharedF32, attend<float, false>)
LASTBIT_KERNEL(attend_in_f64, PrefillSharedF64, attend<double, false>)
LASTBIT_KERNEL(attend_split_in_f32, DecodeSharedF32, attend<float, true>)
LASTBIT_KERNEL(attend_split_in_f64, DecodeSharedF64, attend<double, true>)

template <class T>
struct CombineShared {
  T tops[Decode::threads];
  T weights[Decode::threads];
};

// A block joins the splits of one row: first a thread for each split, then for each column.
template <class T>
LASTBIT_DEVICE void combine(const Decode& job, CombineShared<T>& shared, int64_t block) {
  const int64_t group_index = block / job.group_rows();
  const int64_t row_index = block % job.group_rows();
  const T* partials = partial_of<T>(job, group_index, row_index, 0);
  const int stride = job.depth + 2;
  const int thread = thread_index();
  const auto splits = static_cast<int>(job.splits);

  if (thread < splits) shared.tops[thread] = partials[thread * stride + job.depth];
  barrier();
  Real<T> top = -infinity<T>();
  for (int split = 0; split < splits; ++split) top = larger<Real<T>>(top, shared.tops[split]);
  if (thread < splits) shared.weights[thread] = plain(weight_below<T>(shared.tops[thread], top));
  barrier();

  const auto joined = [&](int column) {
    T total = 0;
    for (int split = 0; split < splits; ++split)
      total = fma(shared.weights[split], partials[split * stride + column], total);
    return Real<T>(total);
  };
  const Real<T> sum = joined(job.depth + 1);
  const QueryRow row = query_row(job, group_index, row_index);
  for (int column = thread; column < job.depth; column += Decode::threads)
    store_output<T>(job, row, column, joined(column), sum);
  if (thread == 0) store_lse<T>(job, row, top, sum);
}
LASTBIT_KERNEL(combine_splits_in_f32, CombineShared<float>, combine<float>)
LASTBIT_KERNEL(combine_splits_in_f64, CombineShared<double>, combine<double>)

}  // namespace lastbit::device
