// Attention's gradients, in f32 or f64. A block owns 32 rows of one gradient and adds up their
// pairs in order, so it needs no atomics. For dk and dv the queries and keys change places.
#include "device/ops/attention/backward.hpp"
#include "device/ops/attention/products.hpp"
#include "device/ops/attention/softmax.hpp"

namespace lastbit::device {

static_assert(Prefill::rows == Attention::tile_keys);

template <class T>
struct RowTerms {
  T top, sum;  // a weight is exp(score - top) / sum
  T dy_dot_y;
};

template <class T>
LASTBIT_DEVICE RowTerms<T>& terms_of(const AttentionBackward& job, const QueryRow& row) {
  static_assert(sizeof(RowTerms<T>) == AttentionBackward::terms_each * sizeof(T));
  const int64_t offset = job.terms.at(row.batch, row.head, row.query, 0);
  return static_cast<RowTerms<T>*>(job.terms.data)[offset / AttentionBackward::terms_each];
}

// It adds in the order of dot_products, so a row with one key gets a dq of exactly 0.
template <class T>
LASTBIT_DEVICE void find_terms(const AttentionBackward& job, NoShared&, int64_t block) {
  const int64_t item = item_index(job, block);
  if (item >= job.query_rows()) return;
  const int64_t heads = job.kv_heads * job.group;
  const int64_t outer = item / job.queries.length;
  const QueryRow row{outer / heads, outer % heads, item % job.queries.length};
  const auto origin = [&](const View<4>& of) { return of.at(row.batch, row.head, row.query, 0); };

  const bool stored = job.partials.data == nullptr;
  const T* partial = stored ? nullptr : static_cast<T*>(job.partials.data) + origin(job.partials);
  RowTerms<T> terms{stored ? load<T>(job.lse, job.lse.at(row.batch, row.head, row.query))
                           : partial[job.value_depth],
                    stored ? T{1} : partial[job.value_depth + 1], T{0}};
  LASTBIT_KEEP_LOOP
  for (int d = 0; d < job.value_depth; ++d) {
    const T y = stored ? load<T>(job.y, origin(job.y) + d * job.y.strides[3])
                       : plain(weighted_mean<T>(partial[d], terms.sum));
    terms.dy_dot_y =
        fma(load<T>(job.dy, origin(job.dy) + d * job.dy.strides[3]), y, terms.dy_dot_y);
  }
  terms_of<T>(job, row) = terms;
}
LASTBIT_KERNEL(attention_terms_in_f32, NoShared, find_terms<float>)
LASTBIT_KERNEL(attention_terms_in_f64, NoShared, find_terms<double>)

template <class T>
struct GradientShared {
  struct Row {
    QueryRow query;
    KeyRange keys;
    RowTerms<T> terms;
  };
  Chunks<T, Prefill> chunks;
  Pairs<T, Prefill> dots[2];  // q . k and then the weights; dy . v
  Row rows[Prefill::rows];
  TileOrigins origins[2][2];  // of q and dy; of k and v
};

// One thread's view of a block's work.
template <class T>
class GradientBlock {
 public:
  LASTBIT_DEVICE GradientBlock(const AttentionBackward& job, GradientShared<T>& shared,
                               int64_t block)
      : job_(job),
        shared_(shared),
        owns_keys_(job.wanted != Gradient::dq),
        block_(block_share(job, block, job.gradient_shape(), own_sequences(),
                           owns_keys_ ? 1 : job.group)) {}

  LASTBIT_DEVICE void run() {
    if (block_.rows == 0) return;
    const Span others = narrow();
    const int products = job_.wanted == Gradient::dv ? 1 : 2;
    const int summed = job_.wanted == Gradient::dv ? 1 : 0;
    const int own_side = owns_keys_ ? 1 : 0;
    WeightedSums<T, Prefill> sums(block_);
    // The first round only describes the block's own rows.
    LASTBIT_KEEP_LOOP
    for (int64_t done = -Prefill::rows; done < others.length; done += Prefill::rows) {
      const int64_t first = done < 0 ? block_.first_row : others.first + done;
      if ((done < 0) == owns_keys_) {
        locate_keys(job_, block_, first, shared_.origins[1][0], shared_.origins[1][1]);
      } else {
        describe_rows(first);
      }
      if (done < 0) {
        barrier();
        continue;
      }
      LASTBIT_KEEP_LOOP
      for (int i = 0; i < products; ++i)
        dot_products(columns(owns_keys_, i), shared_.origins[own_side][i].of[own_row()],
                     columns(!owns_keys_, i), shared_.origins[1 - own_side][i],
                     i == 0 ? job_.depth : job_.value_depth, false, shared_.chunks,
                     shared_.dots[i]);
      weigh(owns_keys_ ? block_.first_row : first);
      sums.add(1, shared_.dots[0], columns(!owns_keys_, summed),
               shared_.origins[1 - own_side][summed], shared_.chunks);
    }
    finish(sums);
  }

 private:
  static LASTBIT_DEVICE int own_row() { return thread_index() / Prefill::lanes; }

  LASTBIT_DEVICE Sequences own_sequences() const {
    const Sequences queries = job_.queries;
    const Sequences keys = job_.keys;
    return owns_keys_ ? keys : queries;
  }

  // In the order of GradientShared::origins.
  LASTBIT_DEVICE Columns columns(bool of_keys, int i) const {
    if (of_keys) return i == 0 ? Columns(job_.k) : Columns(job_.v);
    return i == 0 ? Columns(job_.q) : Columns(job_.dy);
  }

  // Leaves the block only the keys of its pairs, and returns the other side's rows in them.
  LASTBIT_DEVICE Span narrow() {
    KeyRange& keys = block_.keys;
    const int64_t end = block_.first_row + block_.rows;
    if (!owns_keys_) {
      keys = block_.seen_by(job_, block_.first_row / job_.group, (end - 1) / job_.group);
      return {keys.begin, larger<int64_t>(keys.end - keys.begin, 0)};
    }
    keys = keys.within({block_.first_row, end});
    const int64_t first = larger<int64_t>(keys.begin - block_.shift - job_.right, 0);
    const int64_t stop = smaller(keys.end - block_.shift + job_.left, block_.query_span.length);
    if (keys.begin >= keys.end || first >= stop) return {0, 0};
    return {first * job_.group, (stop - first) * job_.group};
  }

  LASTBIT_DEVICE void describe_rows(int64_t first_row) {
    const int i = thread_index();
    if (i >= Prefill::rows) return;
    const QueryRow row = block_.row_at(job_, first_row + i);
    shared_.rows[i].query = row;
    shared_.rows[i].keys = block_.seen_by(job_, row);
    if (row.exists) shared_.rows[i].terms = terms_of<T>(job_, row);
    const auto origin = [&](const View<4>& of) {
      return row.exists ? of.at(row.batch, row.head, row.query, 0) : absent;
    };
    shared_.origins[0][0].of[i] = origin(job_.q);
    shared_.origins[0][1].of[i] = origin(job_.dy);
  }

  // Turns this thread's dot products into the factors of the rows that are added up.
  LASTBIT_DEVICE void weigh(int64_t first_key) {
    constexpr int share = Attention::tile_keys / Prefill::lanes;
    const int own = own_row();
    const int first = thread_index() % Prefill::lanes * share;
    LASTBIT_KEEP_LOOP
    for (int other = first; other < first + share; ++other) {
      const auto& row = shared_.rows[owns_keys_ ? other : own];
      T& dot = shared_.dots[0][own][other];
      const Score<T> score =
          score_of(job_, row.query, row.keys, first_key + (owns_keys_ ? own : other), dot);
      dot = 0;
      if (score.value == -infinity<T>()) continue;
      // A stored lse comes from other roundings, so a huge score may lie far above it.
      Real<T> factor = exp(smaller<Real<T>>(score.value - row.terms.top, T{0})) / row.terms.sum;
      if (job_.wanted != Gradient::dv)
        factor *= (Real<T>(shared_.dots[1][own][other]) - row.terms.dy_dot_y) *
                  fma(-score.cap_used, score.cap_used, T{1});
      dot = plain(factor);
    }
  }

  LASTBIT_DEVICE void finish(WeightedSums<T, Prefill>& sums) {
    const int64_t own = block_.first_row + own_row();
    const QueryRow& row = shared_.rows[own_row()].query;
    const View<4>& to = job_.gradient;
    const int64_t origin = owns_keys_
                               ? to.at(block_.batch, block_.kv_head, block_.key_span.first + own, 0)
                               : to.at(row.batch, row.head, row.query, 0);
    const T scale = job_.wanted == Gradient::dv ? T{1} : static_cast<T>(job_.scale);
    sums.for_each(shared_.chunks, [&](int column, T sum) {
      store(to, origin + column * to.strides[3], Real<T>(sum) * scale);
    });
  }

  const AttentionBackward& job_;
  GradientShared<T>& shared_;
  const bool owns_keys_;
  BlockShare block_;
};

template <class T>
LASTBIT_DEVICE void find_gradient(const AttentionBackward& job, GradientShared<T>& shared,
                                  int64_t block) {
  GradientBlock<T>(job, shared, block).run();
}
LASTBIT_KERNEL(attention_gradient_in_f32, GradientShared<float>, find_gradient<float>)
LASTBIT_KERNEL(attention_gradient_in_f64, GradientShared<double>, find_gradient<double>)

}  // namespace lastbit::device
