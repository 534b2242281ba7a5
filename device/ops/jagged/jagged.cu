// The jagged operations. In f64 a product is exact, and a sum has over twice the bits of y's
// format, so rounding either to that format is correct.
#include "device/ops/jagged/jagged.hpp"
#include "device/ops/spans.hpp"
#include "device/ops/strip.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void write_jagged_row(const JaggedRows& job, NoShared&, int64_t block) {
  const Strip strip(job, block);
  if (strip.row >= job.rows) return;
  const int64_t sequence = sequence_at(job.sequences, strip.row);
  const int64_t place = strip.row - start_of(job.sequences, sequence);
  const bool meets = place >= 0 && place < job.dense_length;
  strip.for_each([&](int, int64_t column) {
    const uint64_t bits = meets ? load_bits(job.dense, job.dense.at(sequence, place, column)) : 0;
    const int64_t to = job.y.at(strip.row, column);
    if (job.rule == JaggedRule::gather) return store_bits(job.y, to, bits);
    const F64 x = load<double>(job.x, job.x.at(strip.row, column));
    const F64 dense = decode<double>(bits, job.dense.format);
    store(job.y, to, job.rule == JaggedRule::add ? x + dense : x * dense);
  });
}
LASTBIT_KERNEL(write_jagged_rows, NoShared, write_jagged_row)

LASTBIT_DEVICE void pad_jagged_row(const JaggedPadding& job, NoShared&, int64_t block) {
  const Strip strip(job, block);
  if (strip.row >= job.rows) return;
  const int64_t sequence = strip.row / job.padded_length;
  const int64_t place = strip.row - sequence * job.padded_length;
  const Span span = span_of(job.sequences, sequence);
  strip.for_each([&](int, int64_t column) {
    const int64_t to = job.y.at(sequence, place, column);
    if (place >= span.length) return store(job.y, to, F64(job.padding_value));
    store_bits(job.y, to, load_bits(job.x, job.x.at(span.first + place, column)));
  });
}
LASTBIT_KERNEL(pad_jagged_rows, NoShared, pad_jagged_row)

LASTBIT_DEVICE int64_t side_of_square(const JaggedSquares& job, int64_t square) {
  return load_count(job.lengths, job.lengths.at(square), job.side);
}

struct SquareTotals {
  int64_t of_thread[JaggedSquares::threads];
};

// Each thread adds up a run of the squares, and then adds the total of the earlier runs.
LASTBIT_DEVICE void add_up_squares(const JaggedSquares& job, SquareTotals& shared, int64_t) {
  const int thread = thread_index();
  const int64_t run = ceil_div(job.squares.count, JaggedSquares::threads);
  const int64_t end = smaller((thread + 1) * run, job.squares.count);
  auto* offsets = static_cast<int64_t*>(job.squares.offsets.data);
  int64_t total = 0;
  LASTBIT_KEEP_LOOP
  for (int64_t i = thread * run; i < end; ++i) {
    const int64_t side = side_of_square(job, i);
    offsets[i + 1] = total += side * side;
  }
  shared.of_thread[thread] = total;
  barrier();
  int64_t before = 0;
  LASTBIT_KEEP_LOOP
  for (int earlier = 0; earlier < thread; ++earlier) before += shared.of_thread[earlier];
  LASTBIT_KEEP_LOOP
  for (int64_t i = thread * run; i < end; ++i) offsets[i + 1] += before;
  if (thread == 0) offsets[0] = 0;
}
LASTBIT_KERNEL(find_square_offsets, SquareTotals, add_up_squares)

LASTBIT_DEVICE void multiply_square(const JaggedSquares& job, NoShared&, int64_t block) {
  const int64_t item = item_index(job, block);
  if (item >= start_of(job.squares, job.squares.count)) return;
  const int64_t square = sequence_at(job.squares, item);
  const int64_t place = item - start_of(job.squares, square);
  const int64_t side = side_of_square(job, square);
  const F64 x = load<double>(job.x, job.x.at(item));
  store(job.y, job.y.at(item),
        x * load<double>(job.dense, job.dense.at(place / side, place % side)));
}
LASTBIT_KERNEL(multiply_squares, NoShared, multiply_square)

}  // namespace lastbit::device
