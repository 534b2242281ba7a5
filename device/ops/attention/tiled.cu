// Portable attention, in f32 or f64: the tiled kernel, and the first step of split-KV decode.
#include "device/ops/attention/products.hpp"
#include "device/ops/attention/softmax.hpp"

namespace lastbit::device {

template <class T, class Tiles>
struct AttendShared {
  Chunks<T, Tiles> chunks;
  Pairs<T, Tiles> weights;
  TileOrigins k_origins, v_origins;
};

LASTBIT_DEVICE Columns scaled(const View<4>& tensor, const View<2>& scale, const HeadGroup& group) {
  if (scale.data == nullptr) return Columns(tensor);
  return Columns(tensor, load_f32(scale, scale.at(group.batch, group.kv_head)));
}

template <class T, class Tiles>
LASTBIT_DEVICE void attend(const Tiles& job, AttendShared<T, Tiles>& shared, int64_t block_index) {
  const int own_row = thread_index() / Tiles::lanes;
  const AttentionBlock block = attention_block(job, block_index, job.shape(), own_row);
  if (block.rows == 0) return;
  const QueryRow& row = block.row;
  const int64_t q_origin = row.exists ? job.q.at(row.batch, row.head, row.query, 0) : absent;
  const Columns k = scaled(job.k, job.k_scale, block);
  const Columns v = scaled(job.v, job.v_scale, block);
  OnlineSoftmax<T, Tiles::lanes> softmax(sink_of<T>(job, row, block.split));
  WeightedSums<T, Tiles> weighted(block);

  LASTBIT_KEEP_LOOP
  for (int64_t key0 = block.first_tile(); key0 < block.keys.end; key0 += Attention::tile_keys) {
    locate_keys(job, block, key0, shared.k_origins, shared.v_origins);
    dot_products(Columns(job.q), q_origin, k, shared.k_origins, job.depth,
                 key0 != block.first_tile(), shared.chunks, shared.weights);
    const T rescale = plain(softmax.advance(job, block, key0, shared.weights[own_row]));
    weighted.add(rescale, shared.weights, v, shared.v_origins, shared.chunks);
  }

  const Real<T> sum = softmax.row_sum();
  if (!row.exists) return;
  const bool leads = thread_index() % Tiles::lanes == 0 && block.first_column == 0;
  if (job.partials.data == nullptr) {
    weighted.for_each(shared.chunks, [&](int column, T total) {
      store(job.y, job.y.at(row.batch, row.head, row.query, column), weighted_mean<T>(total, sum));
    });
    if (leads) store_lse<T>(job, row, softmax.top, sum);
    return;
  }
  T* partial = static_cast<T*>(job.partials.data) +
               job.partials.at(row.batch, row.head, row.query, block.split);
  weighted.for_each(shared.chunks, [&](int column, T total) { partial[column] = total; });
  if (!leads) return;
  partial[job.value_depth] = plain(softmax.top);
  partial[job.value_depth + 1] = plain(sum);
}

using PrefillSharedF32 = AttendShared<float, Prefill>;
using PrefillSharedF64 = AttendShared<double, Prefill>;
using DecodeSharedF32 = AttendShared<float, Decode>;
using DecodeSharedF64 = AttendShared<double, Decode>;
LASTBIT_KERNEL(attend_in_f32, PrefillSharedF32, attend<float>)
LASTBIT_KERNEL(attend_in_f64, PrefillSharedF64, attend<double>)
LASTBIT_KERNEL(attend_split_in_f32, DecodeSharedF32, attend<float>)
LASTBIT_KERNEL(attend_split_in_f64, DecodeSharedF64, attend<double>)

}  // namespace lastbit::device
