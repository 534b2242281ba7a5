// The three FP8 GEMMs, as float dot products of decoded rows. Each fault has the effect that its
// mistake would have in a tiled kernel.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "device/catalogue/blind/lanes.hpp"
#include "device/catalogue/blind/tensor.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Fault {
  none,
  short_row_index,
  byte_group_index,
  split_remainder,
  odd_stage,
  aligned_scales,
  full_last_tile,
  swizzle_tail,
  persistent_scales,
  split_bias,
  short_padding,
  fast_accumulator,
  rescaled_rows,
  stale_schedule,
  shared_pitch,
  fnuz_by_shift,
};

constexpr int64_t small_tile = 64;
constexpr int64_t large_tile = 128;
constexpr int64_t split = 4096;

class Gemm {
 public:
  Gemm(const lastbit_call& call, Fault fault) : call_(call), fault_(fault) {}

  void run() {
    const std::vector<int64_t> counts = row_counts();
    const lastbit_param* zero_padding = lastbit_find_param(&call_, "zero_padding");
    for (int64_t group = 0; group < groups_; ++group) {
      if (counts[group] > 0) multiply(group, counts[group]);
      if (zero_padding && zero_padding->numbers[0] != 0) clear_padding(group, counts[group]);
    }
  }

 private:
  const lastbit_tensor* find(const char* name) const { return lastbit_find_tensor(&call_, name); }

  int64_t base(const lastbit_tensor& tensor, int64_t group) const {
    return lead_ == 1 ? group * tensor.strides[0] : 0;
  }

  std::vector<int64_t> row_counts() const {
    std::vector<int64_t> counts(groups_, m_);
    const lastbit_tensor* rows = find("rows");
    if (!rows) return counts;
    for (int64_t group = 0; group < groups_; ++group) {
      counts[group] = static_cast<int64_t>(load(*rows, group * rows->strides[0]));
      if (fault_ == Fault::full_last_tile && counts[group] > 0 && counts[group] % large_tile == 0)
        counts[group] -= large_tile;
    }
    if (fault_ != Fault::stale_schedule || groups_ < 8) return counts;
    // Only one kernel has this fault, so the cache is that kernel's own.
    static std::array<int64_t, 4> shape;
    static std::vector<int64_t> schedule;
    if (const std::array<int64_t, 4> now = {groups_, m_, n_, k_}; shape != now) {
      schedule = counts;
      shape = now;
    }
    return schedule;
  }

  int64_t summed_depth() const {
    if (fault_ == Fault::split_remainder && k_ > 4 * split) return k_ / split * split;
    if (fault_ == Fault::odd_stage && k_ > 4 * large_tile && k_ % (2 * large_tile) == large_tile)
      return k_ - large_tile;
    return pitch_;
  }

  void load_rows(const lastbit_tensor& tensor, int64_t group, int64_t count, float* to) const {
    for (int64_t row = 0; row < count; ++row) {
      load_run(tensor, base(tensor, group) + row * tensor.strides[lead_], tensor.strides[lead_ + 1],
               k_, to + row * pitch_);
    }
  }

  void load_vector(const lastbit_tensor& tensor, int64_t group, std::vector<double>& to) const {
    load_run(tensor, base(tensor, group), broadcast_stride(tensor, lead_ + 1, lead_),
             static_cast<int64_t>(to.size()), to.data());
  }

  // With its largest value moved to the top of e4m3, a row keeps 17 binades below that one.
  void rescale_rows(int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      float* values = &a_rows_[row * pitch_];
      float top = 0;
      for (int64_t i = 0; i < k_; ++i)
        if (std::isfinite(values[i])) top = std::max(top, std::abs(values[i]));
      if (top == 0) continue;
      const float last_place = std::ldexp(1.0F, std::ilogb(top) - 17);
      // Adding this constant rounds a small value to that place.
      const float anchor = last_place * 0x1.8p23F;
      for (int64_t i = 0; i < k_; ++i) values[i] = (values[i] + anchor) - anchor;
    }
  }

  // As the high byte of an f16, a code with the top exponent reads as an infinity or a NaN.
  void lose_top_binade(int64_t rows) {
    for (int64_t i = 0; i < rows * pitch_; ++i) {
      float& value = a_rows_[i];
      if (std::abs(value) < 32768) continue;
      value *= std::abs(value) == 32768 ? std::numeric_limits<float>::infinity()
                                        : std::numeric_limits<float>::quiet_NaN();
    }
  }

  void load_b_with_pitch_of_a() {
    if (a_.strides[1] != 1 || b_.strides[1] != 1 || a_.strides[0] == b_.strides[0]) return;
    for (int64_t row = 0; row < n_; ++row) {
      for (int64_t i = 0; i < k_; ++i)
        b_rows_[row * pitch_ + i] = static_cast<float>(load_clamped(b_, row * a_.strides[0] + i));
    }
  }

  void load_group(int64_t group, int64_t rows) {
    load_rows(a_, group, rows, a_rows_.data());
    load_rows(b_, fault_ == Fault::byte_group_index ? group % 256 : group, n_, b_rows_.data());
    load_vector(a_scale_, group, a_scales_);
    load_vector(b_scale_, group, b_scales_);
    if (bias_) load_vector(*bias_, group, biases_);

    if (fault_ == Fault::rescaled_rows && k_ >= 1024) rescale_rows(rows);
    if (fault_ == Fault::fnuz_by_shift && m_ >= 32 && k_ >= 256 && k_ % 64 == 0)
      lose_top_binade(rows);
    if (fault_ == Fault::shared_pitch) load_b_with_pitch_of_a();
    if (fault_ == Fault::aligned_scales && a_scale_.shape[lead_] == 1 && m_ % large_tile == 0 &&
        n_ % large_tile == 0 && k_ % large_tile == 0)
      std::fill(b_scales_.begin() + 1, b_scales_.end(), b_scales_[0]);
    if (fault_ == Fault::split_bias && k_ >= 2 * split && m_ <= small_tile) {
      for (double& bias : biases_) bias *= static_cast<double>(ceil_div(k_, split));
    }
  }

  // Tiles are ordered in bands of eight rows of them, and the last band is taken to be as tall.
  bool is_launched(int64_t row, int64_t column) const {
    if (fault_ != Fault::swizzle_tail) return true;
    const int64_t tile_rows = ceil_div(m_, large_tile);
    const int64_t band = row / large_tile / 8 * 8;
    if (tile_rows <= 8 || band + 8 <= tile_rows) return true;
    const int64_t block = column / large_tile * 8 + row / large_tile - band;
    return block < (tile_rows - band) * ceil_div(n_, large_tile);
  }

  // The first column of the tile whose scales this tile uses.
  int64_t scale_column(int64_t row, int64_t column) const {
    if (fault_ != Fault::persistent_scales) return column;
    constexpr int64_t workers = 132;
    const int64_t tile_columns = ceil_div(n_, small_tile);
    const int64_t tile = row / small_tile * tile_columns + column / small_tile;
    return tile % workers % tile_columns * small_tile;
  }

  float sum_products(const float* a, const float* b) const {
    if (fault_ != Fault::fast_accumulator || k_ < split) return dot(a, b, depth_);
    float sum = 0;
    for (int64_t i = 0; i < depth_; i += 32)
      sum = truncated(sum + dot(a + i, b + i, std::min<int64_t>(32, depth_ - i)), 13);
    return sum;
  }

  void store_row(int64_t group, int64_t row, int64_t column, int64_t count, const double* from) {
    const int64_t step = y_.strides[lead_ + 1];
    store_run(y_, base(y_, group) + row * y_.strides[lead_] + column * step, step, count, from);
  }

  void multiply(int64_t group, int64_t rows) {
    load_group(group, rows);
    for (int64_t column = 0; column < n_; column += small_tile) {
      const int64_t width = std::min(small_tile, n_ - column);
      for (int64_t row = 0; row < rows; ++row) {
        if (!is_launched(row, column)) continue;
        const float* a = a_rows_.data() + row * pitch_;
        const double a_scale = a_scales_[fault_ == Fault::short_row_index ? row % 65536 : row];
        const int64_t scales = scale_column(row, column);
        for (int64_t i = 0; i < width; ++i) {
          const double sum = sum_products(a, b_rows_.data() + (column + i) * pitch_);
          const double scale = a_scale * b_scales_[std::min(scales + i, n_ - 1)];
          results_[i] = (k_ == 0 ? 0 : sum * scale) + biases_[column + i];
        }
        store_row(group, row, column, width, results_.data());
      }
    }
  }

  void clear_padding(int64_t group, int64_t rows) {
    const int64_t end = fault_ == Fault::short_padding ? std::min(m_, rows + 1024) : m_;
    for (int64_t row = rows; row < end; ++row) store_row(group, row, 0, n_, zeros_.data());
  }

  const lastbit_call& call_;
  Fault fault_;
  const lastbit_tensor& a_ = *find("a");
  const lastbit_tensor& b_ = *find("b");
  const lastbit_tensor& a_scale_ = *find("a_scale");
  const lastbit_tensor& b_scale_ = *find("b_scale");
  const lastbit_tensor& y_ = *find("y");
  const lastbit_tensor* bias_ = find("bias");

  // The batched and grouped operations have one leading dimension more.
  int lead_ = a_.ndim - 2;
  int64_t groups_ = lead_ == 1 ? a_.shape[0] : 1;
  int64_t m_ = a_.shape[lead_];
  int64_t n_ = b_.shape[lead_];
  int64_t k_ = a_.shape[lead_ + 1];
  int64_t pitch_ = padded(k_);
  int64_t depth_ = summed_depth();

  std::vector<float> a_rows_ = std::vector<float>(m_ * pitch_);
  std::vector<float> b_rows_ = std::vector<float>(n_ * pitch_);
  std::vector<double> a_scales_ = std::vector<double>(m_);
  std::vector<double> b_scales_ = std::vector<double>(n_);
  std::vector<double> biases_ = std::vector<double>(n_);
  std::vector<double> zeros_ = std::vector<double>(n_);
  std::array<double, small_tile> results_ = {};
};

void gemm(const lastbit_call& call, Fault fault) { Gemm(call, fault).run(); }

constexpr const char* fp8_formats = "e4m3 e5m2 e4m3fnuz e5m2fnuz";

constexpr Variant<Fault> variants[] = {
    {"fp8_gemm", "sound/blind-dots", fp8_formats, Fault::none,
     "Float dot products in eight lanes, scaled in double."},
    {"fp8_gemm_batched", "sound/blind-batched-dots", fp8_formats, Fault::none,
     "Float dot products in eight lanes, scaled in double."},
    {"fp8_gemm_grouped", "sound/blind-grouped-dots", fp8_formats, Fault::none,
     "Float dot products in eight lanes, scaled in double."},
    {"fp8_gemm", "faulty/blind-short-row-index", "e4m3", Fault::short_row_index,
     "Finds a row's scale by a 16-bit index."},
    {"fp8_gemm_grouped", "faulty/blind-byte-group-index", "e4m3", Fault::byte_group_index,
     "Keeps the index of each tile's weights in one byte."},
    {"fp8_gemm", "faulty/blind-split-remainder", "e4m3", Fault::split_remainder,
     "Splits a very long K into parts of 4,096, and rounds their number down."},
    {"fp8_gemm_batched", "faulty/blind-odd-stage", "e4m3fnuz", Fault::odd_stage,
     "Takes two stages of 128 at a time when K is aligned, and never drains an odd one."},
    {"fp8_gemm_batched", "faulty/blind-aligned-scales", "e4m3", Fault::aligned_scales,
     "Chooses the per-tensor epilogue of its aligned path by looking at a_scale alone."},
    {"fp8_gemm_grouped", "faulty/blind-full-last-tile", "e5m2", Fault::full_last_tile,
     "Gives a group's last tile rows % 128 rows, so a full one becomes padding."},
    {"fp8_gemm", "faulty/blind-swizzle-tail", "e5m2", Fault::swizzle_tail,
     "Orders tiles in bands of eight, and does not shorten the last band."},
    {"fp8_gemm", "faulty/blind-persistent-scales", "e4m3fnuz", Fault::persistent_scales,
     "Each of 132 persistent blocks loads the column scales only for its first tile."},
    {"fp8_gemm_batched", "faulty/blind-split-bias", "e5m2", Fault::split_bias,
     "Splits a long K when there are few rows, and adds the bias in every part."},
    {"fp8_gemm_grouped", "faulty/blind-short-padding", "e4m3fnuz", Fault::short_padding,
     "Clears padding with one block of 1,024 threads for each group, and no loop."},
    {"fp8_gemm", "faulty/blind-fast-long-sums", "e4m3", Fault::fast_accumulator,
     "Leaves long sums in an accumulator of 13 fraction bits, where outliers absorb the rest."},
    {"fp8_gemm", "faulty/blind-rescaled-rows", "e5m2", Fault::rescaled_rows,
     "Rescales long e5m2 rows to e4m3, so values far below a row's largest are lost."},
    {"fp8_gemm_grouped", "faulty/blind-stale-schedule", "e4m3", Fault::stale_schedule,
     "Caches the tile schedule of eight or more groups by shape, without the row counts."},
    {"fp8_gemm", "faulty/blind-shared-pitch", "e4m3", Fault::shared_pitch,
     "Uses the row pitch of a for b too, when both are row-major."},
    {"fp8_gemm_batched", "faulty/blind-fnuz-by-shift", "e5m2fnuz", Fault::fnuz_by_shift,
     "Its wide loads turn e5m2fnuz into f16 by a shift, which loses the top binade."},
};

}  // namespace

void add_gemm(std::vector<lastbit_kernel>& kernels) { add_variants<gemm>(kernels, variants); }

}  // namespace lastbit::blind
