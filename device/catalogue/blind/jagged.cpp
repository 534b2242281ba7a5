// Kernels for the jagged operations.
#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  walking,
  searching,
  // Each of these is one mistake.
  tail_unwritten,
  tail_reads_on,
  tail_is_zero,
  truncated_sum,
  flushed_product,
  search_stops_early,
  search_of_10_steps,
  position_in_16_bits,
  keeps_last_rows,
  padding_as_integer,
  padding_by_product,
  pitch_of_square,
  row_by_reciprocal,
  area_in_16_bits,
};

constexpr const char* add = "jagged_dense_add";
constexpr const char* mul = "jagged_dense_mul";
constexpr const char* to_jagged = "dense_to_jagged";
constexpr const char* to_padded = "jagged_to_padded_dense";
constexpr const char* square = "jagged_square_mul";

// Finds the sequence that holds a row.
int64_t search(const std::vector<double>& offsets, int64_t row, Way way) {
  int64_t low = 0;
  int64_t high = std::ssize(offsets) - 1;
  for (int step = 0; high - low > 1 && (way != Way::search_of_10_steps || step < 10); ++step) {
    const int64_t middle = (low + high) / 2;
    if (way == Way::search_stops_early && offsets[middle] == row) return middle;
    (offsets[middle] <= row ? low : high) = middle;
  }
  return low;
}

void combine(const lastbit_call& call, Way way) {
  const std::string_view op = call.op;
  const lastbit_tensor* x = lastbit_find_tensor(&call, "x");
  const lastbit_tensor& dense = tensor_of(call, "dense");
  const lastbit_tensor& y = tensor_of(call, "y");
  const std::vector<double> offsets = decoded<double>(call, "offsets");
  const int64_t limit = dense.shape[1];
  const int64_t width = y.shape[1];
  std::vector<double> own(width);
  std::vector<double> other(width);
  const bool is_product = op == mul;
  for (int64_t row = 0, batch = 0; row < y.shape[0]; ++row) {
    if (way == Way::walking) {
      while (offsets[batch + 1] <= row) ++batch;
    } else {
      batch = search(offsets, row, way);
    }
    int64_t i = row - static_cast<int64_t>(offsets[batch]);
    if (way == Way::position_in_16_bits) i &= 0xffff;
    if (way == Way::tail_unwritten && i >= limit) continue;
    if (way == Way::tail_reads_on && i == limit && limit > 0 && batch + 1 < dense.shape[0]) {
      load_row(dense, (batch + 1) * limit, other.data());
    } else if (i < limit) {
      load_row(dense, batch * limit + i, other.data());
    } else {
      std::fill(other.begin(), other.end(), 0.0);
    }
    if (x != nullptr && (way != Way::tail_is_zero || i < limit)) {
      load_row(*x, row, own.data());
      for (int64_t d = 0; d < width; ++d) {
        double result = is_product ? own[d] * other[d] : own[d] + other[d];
        // One operation in f32 has bits enough to round a second time without harm.
        if (way != Way::walking) result = static_cast<float>(result);
        if (way == Way::truncated_sum) result = truncated_to_bf16(static_cast<float>(result));
        if (way == Way::flushed_product && std::abs(result) < 0x1p-126) result = 0;
        other[d] = result;
      }
    }
    store_run(y, row * y.strides[0], y.strides[1], width, other.data());
  }
}

void pad(const lastbit_call& call, Way way) {
  const lastbit_tensor& x = tensor_of(call, "x");
  const lastbit_tensor& y = tensor_of(call, "y");
  const std::vector<double> offsets = decoded<double>(call, "offsets");
  const double given = number_of(call, "padding_value");
  const double padding = way == Way::padding_as_integer ? std::trunc(given) : given;
  std::vector<double> row(y.shape[2]);
  for (int64_t batch = 0; batch < y.shape[0]; ++batch) {
    const auto end = static_cast<int64_t>(offsets[batch + 1]);
    auto first = static_cast<int64_t>(offsets[batch]);
    if (way == Way::keeps_last_rows) first = std::max(first, end - y.shape[1]);
    for (int64_t i = 0; i < y.shape[1]; ++i) {
      if (first + i < end) {
        load_row(x, first + i, row.data());
        if (way == Way::padding_by_product)
          for (double& element : row) element += 0 * round_if_16_bit(y.dtype, padding);
      } else {
        std::fill(row.begin(), row.end(), padding);
      }
      store_run(y, batch * y.strides[0] + i * y.strides[1], y.strides[2], y.shape[2], row.data());
    }
  }
}

void multiply_squares(const lastbit_call& call, Way way) {
  const Floats dense = decoded(call, "dense");
  const Floats x = decoded(call, "x");
  const int64_t side = tensor_of(call, "dense").shape[1];
  Floats y(x.size());
  int64_t first = 0;
  for (const double length : decoded<double>(call, "lengths")) {
    const auto n = static_cast<int64_t>(length);
    const int64_t pitch = way == Way::pitch_of_square ? n : side;
    for (int64_t at = 0; at < n * n; ++at) {
      const int64_t i =
          way == Way::row_by_reciprocal ? static_cast<int64_t>(at * (1.0F / n)) : at / n;
      const int64_t from = std::clamp<int64_t>(i * pitch + at - i * n, 0, side * side - 1);
      y[first + at] = x[first + at] * dense[from];
    }
    first += way == Way::area_in_16_bits ? (n * n) & 0xffff : n * n;
  }
  store_all(tensor_of(call, "y"), y);
}

void compute(const lastbit_call& call, Way way) {
  const std::string_view op = call.op;
  if (op == to_padded) {
    pad(call, way);
  } else if (op == square) {
    multiply_squares(call, way);
  } else {
    combine(call, way);
  }
}

constexpr const char* all = activation_formats;

constexpr Variant<Way> variants[] = {
    {add, "sound/jagged-add-walking", all, Way::walking, "Walks the sequences, and adds in f64."},
    {add, "sound/jagged-add-searching", all, Way::searching,
     "Searches for each row's sequence, and adds in f32."},
    {add, "faulty/blind-jagged-add-tail-unwritten", "f16", Way::tail_unwritten,
     "Goes over the rows of dense, and so never writes those from L on."},
    {add, "faulty/blind-jagged-add-tail-reads-on", "f32", Way::tail_reads_on,
     "Tests i <= L, and so reads the next sequence's first dense row."},
    {add, "faulty/blind-jagged-add-truncated", "bf16", Way::truncated_sum,
     "Cuts the f32 sum to bf16."},
    {add, "faulty/blind-jagged-add-search-of-10-steps", "f16", Way::search_of_10_steps,
     "Unrolls 10 steps of its search, which is enough for 1,024 sequences."},
    {mul, "sound/jagged-mul-searching", all, Way::searching,
     "Searches for each row's sequence, and multiplies in f32."},
    {mul, "faulty/blind-jagged-mul-tail-is-zero", "f16", Way::tail_is_zero,
     "Writes zeros from position L on, even where x is NaN or infinite."},
    {mul, "faulty/blind-jagged-mul-flushed", "bf16", Way::flushed_product,
     "Flushes products that are subnormal in f32."},
    {to_jagged, "sound/jagged-from-dense-walking", all, Way::walking,
     "Walks the sequences, and copies their rows."},
    {to_jagged, "faulty/blind-jagged-from-dense-search-stops-early", "f32", Way::search_stops_early,
     "Stops its search at an equal offset, which may be an empty sequence's."},
    {to_jagged, "faulty/blind-jagged-from-dense-position-in-16-bits", "bf16",
     Way::position_in_16_bits, "Keeps a row's position in its sequence in 16 bits."},
    {to_padded, "sound/jagged-padded-walking", all, Way::walking,
     "Copies or fills each row of the output."},
    {to_padded, "faulty/blind-jagged-padded-keeps-last-rows", "f16", Way::keeps_last_rows,
     "Cuts a long sequence at its start."},
    {to_padded, "faulty/blind-jagged-padded-padding-as-integer", "f32", Way::padding_as_integer,
     "Passes the padding value as an integer."},
    {to_padded, "faulty/blind-jagged-padded-padding-by-product", "f16", Way::padding_by_product,
     "Blends in the padding by a factor of 0 or 1, so one that overflows f16 spoils every row."},
    {square, "sound/jagged-square-walking", all, Way::walking,
     "Walks the squares, and multiplies in f32."},
    {square, "faulty/blind-jagged-square-pitch", "f32", Way::pitch_of_square,
     "Reads dense with the square's own row length."},
    {square, "faulty/blind-jagged-square-row-by-reciprocal", "f16", Way::row_by_reciprocal,
     "Finds an element's row with an f32 reciprocal of n, which falls short for some n."},
    {square, "faulty/blind-jagged-square-area-in-16-bits", "bf16", Way::area_in_16_bits,
     "Squares each length in 16 bits to find where the next square starts."},
};

}  // namespace

void add_jagged(std::vector<lastbit_kernel>& kernels) { add_variants<compute>(kernels, variants); }

}  // namespace lastbit::blind
