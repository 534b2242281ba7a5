// Kernels for gemm and gemm_grouped. A row of outputs is added up at once, one run of K at a time.
#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  in_order,
  backwards,
  split_k,
  zero_point_after,
  tf32,
  dequantize_bf16,
  running,
  scale_operands,
  adds_into_y,
  rounds_before_bias,
  k_tiles,
  // Each of these is one mistake.
  k_tail_dropped,
  split_remainder_dropped,
  bias_in_each_split,
  bias_scaled,
  short_block_takes_previous_scale,
  blocks_of_equal_size,
  block_parameters_ignored,
  tile_takes_one_scale,
  first_batch_scales,
  e8m0_by_shift,
  scales_in_bf16,
  nibbles_swapped,
  first_zero_point,
  u8_as_signed,
  one_fp8_format,
  fp8_subnormals_flushed,
  running_divides_by_zero,
  zeros_skipped,
  f16_saturates,
  returns_at_empty_k,
  row_limit_by_tile,
  empty_groups_uncounted,
  tile_takes_one_group,
  group_in_a_byte,
  last_group_to_end,
  a_scale_from_group_start,
  first_global_scale,
  padding_gets_bias,
  always_zeroes,
};

struct Operand {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t scale_rows = 1;
  int64_t scale_columns = 1;
  int64_t block_rows = whole_axis;
  int64_t block_columns = whole_axis;
  Floats values, scales, zeros, globals;

  // The clamps keep a kernel that has the wrong block size inside its scales.
  int64_t block(int64_t batch, int64_t row, int64_t k) const {
    return (batch * scale_rows + std::min(row / block_rows, scale_rows - 1)) * scale_columns +
           std::min(k / block_columns, scale_columns - 1);
  }
  float scale(int64_t batch, int64_t row, int64_t k) const {
    return scales.empty() ? 1 : scales[block(batch, row, k)];
  }
  float global(int64_t batch) const { return globals.empty() ? 1 : globals[batch]; }

  // Replaces each value by `change(value, the index of its block)`.
  template <class Change>
  void transform(Change change) {
    for (int64_t row = 0; row * depth < std::ssize(values); ++row) {
      for (int64_t begin = 0; begin < depth; begin += block_columns) {
        const int64_t at = block(row / rows, row % rows, begin);
        for (int64_t k = begin; k < std::min(depth, begin + block_columns); ++k)
          values[row * depth + k] = change(values[row * depth + k], at);
      }
    }
  }
};

int64_t block_size(int64_t given, int64_t length, int64_t count, Way way) {
  if (given != 0 && way != Way::block_parameters_ignored) return given;
  if (count <= 1 || length == 0) return whole_axis;
  const int64_t least = ceil_div(length, count);
  if (way == Way::blocks_of_equal_size) return least;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

float to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return truncated(std::bit_cast<float>(std::bit_cast<uint32_t>(value) + 0x1000), 10);
}

bool is_fp8(lastbit_dtype dtype) {
  return dtype.code >= LASTBIT_CODE_E4M3 && dtype.code <= LASTBIT_CODE_E5M2FNUZ;
}

Floats read_values(const lastbit_call& call, const std::string& name, Way way) {
  lastbit_tensor tensor = tensor_of(call, name.c_str());
  lastbit_dtype& dtype = tensor.dtype;
  const lastbit_dtype a_dtype = tensor_of(call, "a").dtype;
  if (way == Way::one_fp8_format && is_fp8(a_dtype) && is_fp8(dtype)) dtype = a_dtype;
  if (way == Way::u8_as_signed && dtype.code == LASTBIT_CODE_UINT) dtype.code = LASTBIT_CODE_INT;
  Floats values = decoded(&tensor);
  if (way == Way::nibbles_swapped && name == "b" && dtype.code == LASTBIT_CODE_E2M1)
    for (size_t i = 0; i < values.size(); i += 2) std::swap(values[i], values[i + 1]);
  if (way == Way::tf32 && dtype.bits == 32)
    for (float& value : values) value = to_tf32(value);
  if (way == Way::fp8_subnormals_flushed && is_fp8(dtype)) {
    const float least = std::ldexp(1.0F, small_float_of(dtype.code).least_exponent);
    for (float& value : values) value = std::abs(value) < least ? 0 : value;
  }
  return values;
}

Operand read_operand(const lastbit_call& call, const std::string& name, Way way) {
  const lastbit_tensor& tensor = tensor_of(call, name.c_str());
  const lastbit_tensor* scale = lastbit_find_tensor(&call, (name + "_scale").c_str());
  Operand operand = {.rows = height_of(tensor),
                     .depth = width_of(tensor),
                     .values = read_values(call, name, way),
                     .scales = decoded(scale),
                     .zeros = decoded(call, (name + "_zero").c_str()),
                     .globals = decoded(call, (name + "_global_scale").c_str())};
  if (operand.scales.empty()) return operand;
  const std::string block = name + "_block";
  operand.scale_rows = height_of(*scale);
  operand.scale_columns = width_of(*scale);
  operand.block_rows =
      block_size(block_side(call, block.c_str(), 0), operand.rows, operand.scale_rows, way);
  operand.block_columns =
      block_size(block_side(call, block.c_str(), 1), operand.depth, operand.scale_columns, way);

  for (float& value : operand.scales) {
    if (way == Way::scales_in_bf16) value = round_if_16_bit(bf16_dtype, value);
    if (way == Way::e8m0_by_shift && scale->dtype.code == LASTBIT_CODE_E8M0)
      value = std::isnan(value) ? infinity : truncated(value, 0);
  }
  if (!operand.zeros.empty() && way != Way::zero_point_after) {
    const int64_t shared = way == Way::first_zero_point ? operand.scale_columns : 1;
    operand.transform(
        [&](float value, int64_t at) { return value - operand.zeros[at - at % shared]; });
    operand.zeros.clear();
  }
  if (way == Way::scale_operands || way == Way::dequantize_bf16) {
    operand.transform([&](float value, int64_t at) {
      const float scaled = value * operand.scales[at];
      return way == Way::dequantize_bf16 ? round_if_16_bit(bf16_dtype, scaled) : scaled;
    });
    operand.scales.clear();
    operand.block_columns = whole_axis;
  }
  return operand;
}

// The batch or group of each row of `y`, or -1 for padding.
std::vector<int64_t> assign_rows(const lastbit_call& call, int64_t count, int64_t height, Way way) {
  std::vector<int64_t> owners(count, -1);
  const std::vector<double> offsets = decoded<double>(call, "offsets");
  if (offsets.empty()) {
    const std::vector<double> limits = decoded<double>(call, "rows");
    for (int64_t row = 0; row < count; ++row) {
      int64_t limit = limits.empty() ? height : static_cast<int64_t>(limits[row / height]);
      if (way == Way::row_limit_by_tile) limit = ceil_div(limit, 16) * 16;
      if (row % height < limit) owners[row] = row / height;
    }
    return owners;
  }
  const int64_t groups = std::ssize(offsets) - 1;
  for (int64_t group = 0, busy = 0; group < groups; ++group) {
    const auto begin = static_cast<int64_t>(offsets[group]);
    auto end = static_cast<int64_t>(offsets[group + 1]);
    if (way == Way::last_group_to_end && group == groups - 1) end = count;
    int64_t owner = way == Way::empty_groups_uncounted ? busy : group;
    if (way == Way::group_in_a_byte) owner %= 256;
    std::fill(owners.begin() + begin, owners.begin() + end, owner);
    if (end > begin) ++busy;
  }
  if (way == Way::tile_takes_one_group)
    for (int64_t row = 0; row < count; ++row)
      if (owners[row] >= 0) owners[row] = owners[row / 16 * 16];
  return owners;
}

class Product {
 public:
  Product(const lastbit_call& call, Way way)
      : way_(way),
        y_(tensor_of(call, "y")),
        a_(read_operand(call, "a", way)),
        b_(read_operand(call, "b", way)),
        bias_tensor_(lastbit_find_tensor(&call, "bias")),
        bias_(decoded(bias_tensor_)),
        columns_(b_.rows),
        pitch_(padded(columns_)),
        part_(pitch_),
        tile_(pitch_),
        unit_(pitch_),
        total_(pitch_),
        out_(pitch_) {
    int64_t depth = a_.depth;
    if (way == Way::k_tail_dropped && depth > 16) depth -= depth % 16;
    if (way == Way::split_remainder_dropped && a_.rows <= 16 && depth >= 2048) depth -= depth % 8;
    if (way == Way::adds_into_y) interval_ = 256;
    if (way == Way::bias_in_each_split) interval_ = 2048;
    for (int64_t k = 0; k < depth; cuts_.push_back(k)) {
      const auto next = [k](int64_t size) { return (k / size + 1) * size; };
      k = std::min({depth, next(a_.block_columns), next(b_.block_columns), next(interval_)});
    }
  }

  // Transposes a group's `b` and its scales, so that the inner loops run along N.
  void select(int64_t group) {
    if (group == group_) return;
    group_ = group;
    const int64_t runs = std::ssize(cuts_) - 1;
    panel_.resize(b_.depth * pitch_);
    b_scales_.resize(runs * pitch_);
    b_zeros_.resize(b_.zeros.empty() ? 0 : runs * pitch_);
    for (int64_t n = 0; n < columns_; ++n) {
      for (int64_t k = 0; k < b_.depth; ++k)
        panel_[k * pitch_ + n] = b_.values[(group * columns_ + n) * b_.depth + k];
      const int64_t row =
          way_ == Way::tile_takes_one_scale && b_.block_rows >= 96 ? n / 96 * 96 : n;
      for (int64_t run = 0; run < runs; ++run) {
        b_scales_[run * pitch_ + n] =
            b_.scale(way_ == Way::first_batch_scales ? 0 : group, row, scale_position(b_, run));
        if (!b_zeros_.empty())
          b_zeros_[run * pitch_ + n] = b_.zeros[b_.block(group, n, cuts_[run])];
      }
    }
  }

  // `row` counts through the batches. The group's rows begin at `first`.
  void write_row(int64_t row, int64_t first) {
    const int64_t global_group = way_ == Way::first_global_scale ? 0 : group_;
    const float global = a_.global(global_group) * b_.global(global_group);
    const int64_t scale_row = way_ == Way::a_scale_from_group_start ? row - first : row % a_.rows;
    for (Floats* sums : {&part_, &unit_, &total_, &out_}) std::ranges::fill(*sums, 0.0F);
    for (int64_t run = 0; run + 1 < std::ssize(cuts_); ++run) {
      add_run(&a_.values[row * a_.depth], run,
              a_.scale(row / a_.rows, scale_row, scale_position(a_, run)));
      const bool last = cuts_[run + 1] == cuts_.back();
      if (!last && cuts_[run + 1] % interval_ != 0) continue;
      for (int64_t n = 0; n < columns_; ++n) {
        if (is_running()) total_[n] += part_[n] * unit_[n];
        out_[n] += std::exchange(total_[n], 0.0F) * global;
        if (way_ == Way::adds_into_y) out_[n] = round_if_16_bit(y_.dtype, out_[n]);
        if (way_ == Way::bias_in_each_split && !last) out_[n] += bias(n);
      }
    }
    for (int64_t n = 0; n < columns_; ++n) out_[n] = finish(out_[n], n, global);
    store_rows(y_, row, out_.data(), columns_);
  }

  void write_padding(int64_t row) {
    const bool biased = way_ == Way::padding_gets_bias && group_ >= 0;
    for (int64_t n = 0; n < columns_; ++n) out_[n] = biased ? bias(n) : 0;
    store_rows(y_, row, out_.data(), columns_);
  }

 private:
  bool is_running() const { return way_ == Way::running || way_ == Way::running_divides_by_zero; }

  float bias(int64_t n) const { return bias_.empty() ? 0 : bias_[group_ * columns_ + n]; }

  int64_t scale_position(const Operand& operand, int64_t run) const {
    if (way_ != Way::short_block_takes_previous_scale) return cuts_[run];
    const int64_t covered = operand.depth - operand.depth % operand.block_columns;
    return std::min(cuts_[run], std::max<int64_t>(covered - 1, 0));
  }

  void accumulate(const float* a, int64_t begin, int64_t end, Floats& sums) const {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t k = way_ == Way::backwards ? begin + end - 1 - i : i;
      if (way_ == Way::zeros_skipped && a[k] == 0) continue;
      add_scaled(sums.data(), a[k], &panel_[k * pitch_], pitch_);
    }
  }

  // Restates the sum so far in units of the next block's scale.
  void rescale(float a_scale, const float* b_scales) {
    for (int64_t n = 0; n < columns_; ++n) {
      const float unit = a_scale * b_scales[n];
      const float ratio = unit_[n] / unit;
      const float moved = part_[n] * ratio;
      const bool fits = std::isnormal(ratio) && std::isnormal(moved) && std::abs(moved) < 0x1p100F;
      if (fits || (way_ == Way::running_divides_by_zero && unit == 0)) {
        part_[n] = moved;
      } else {
        total_[n] += std::exchange(part_[n], 0.0F) * unit_[n];
      }
      unit_[n] = unit;
    }
  }

  void subtract_zero_points(const float* a, int64_t begin, int64_t end, const float* zeros) {
    const float sum = block_sum<8>(end - begin, [&](int64_t i) { return a[begin + i]; });
    for (int64_t n = 0; n < columns_; ++n) {
      part_[n] -= zeros[n] * sum;
      if (std::isfinite(part_[n])) continue;
      // The shortcut turns an infinity into a NaN, so such a sum is done again in full.
      part_[n] = 0;
      for (int64_t k = begin; k < end; ++k) part_[n] += a[k] * (panel_[k * pitch_ + n] - zeros[n]);
    }
  }

  void add_run(const float* a, int64_t run, float a_scale) {
    const int64_t begin = cuts_[run];
    const int64_t end = cuts_[run + 1];
    const float* b_scales = &b_scales_[run * pitch_];
    if (is_running()) {
      rescale(a_scale, b_scales);
      accumulate(a, begin, end, part_);
      return;
    }
    std::ranges::fill(part_, 0.0F);
    if (way_ == Way::split_k || way_ == Way::k_tiles) {
      const int64_t size = way_ == Way::split_k ? ceil_div(end - begin, 4) : 32;
      for (int64_t k = begin; k < end; k += size) {
        std::ranges::fill(tile_, 0.0F);
        accumulate(a, k, std::min(end, k + size), tile_);
        add_scaled(part_.data(), 1.0F, tile_.data(), pitch_);
      }
    } else {
      accumulate(a, begin, end, part_);
    }
    if (!b_zeros_.empty()) subtract_zero_points(a, begin, end, &b_zeros_[run * pitch_]);
    if (way_ == Way::backwards) {
      for (int64_t n = 0; n < columns_; ++n) total_[n] += part_[n] * a_scale * b_scales[n];
    } else {
      for (int64_t n = 0; n < columns_; ++n) total_[n] += part_[n] * (a_scale * b_scales[n]);
    }
  }

  float finish(float sum, int64_t n, float global) const {
    if (way_ == Way::rounds_before_bias && bias_tensor_ != nullptr)
      sum = round_if_16_bit(bias_tensor_->dtype, sum);
    sum += way_ == Way::bias_scaled ? bias(n) * global : bias(n);
    if (way_ == Way::f16_saturates && y_.dtype.code == LASTBIT_CODE_FLOAT && y_.dtype.bits == 16)
      return std::clamp(sum, -65504.0F, 65504.0F);
    return sum;
  }

  Way way_;
  const lastbit_tensor& y_;
  Operand a_, b_;
  const lastbit_tensor* bias_tensor_;
  Floats bias_;
  int64_t columns_, pitch_;
  int64_t interval_ = whole_axis;
  int64_t group_ = -1;
  std::vector<int64_t> cuts_ = {0};
  Floats panel_, b_scales_, b_zeros_, part_, tile_, unit_, total_, out_;
};

void compute(const lastbit_call& call, Way way) {
  if (way == Way::returns_at_empty_k && width_of(tensor_of(call, "a")) == 0) return;
  const lastbit_tensor& y = tensor_of(call, "y");
  const int64_t count = lastbit_element_count(&y) / width_of(y);
  const std::vector<int64_t> owners = assign_rows(call, count, height_of(y), way);
  const bool zero_padding = number_of(call, "zero_padding", 1) != 0 || way == Way::always_zeroes;
  Product product(call, way);
  for (int64_t row = 0, first = 0; row < count; ++row) {
    if (owners[row] != owners[first]) first = row;
    if (owners[row] >= 0) {
      product.select(owners[row]);
      product.write_row(row, first);
    } else if (zero_padding) {
      product.write_padding(row);
    }
  }
}

constexpr const char* all = "f32 f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz e2m1 i8";
constexpr const char* fp8 = "e4m3 e5m2 e4m3fnuz e5m2fnuz";
constexpr const char* blocked = "f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz e2m1 i8";
constexpr const char* tf32_contract = "format = 1\nname = \"tf32\"\n[gemm]\noperands = \"tf32\"\n";
constexpr const char* dequantize_contract =
    "format = 1\nname = \"dequantize-bf16\"\n[gemm]\ndequantize = \"bf16\"\n";
constexpr const char* running_contract =
    "format = 1\nname = \"running\"\n[gemm]\nscales = \"running\"\n";
constexpr const char* interval_contract =
    "format = 1\nname = \"adds-into-y\"\n[gemm]\nrounding_interval = 256\n";
constexpr const char* bias_contract =
    "format = 1\nname = \"rounds-before-bias\"\n[gemm]\nrounds_before_bias = true\n";

constexpr Variant<Way> variants[] = {
    {"gemm", "sound/gemm-in-order", all, Way::in_order,
     "Adds each run's products in order, and multiplies its sum by the product of the scales."},
    {"gemm", "sound/gemm-backwards", all, Way::backwards,
     "Adds each run from its end, and applies the two scales one after the other."},
    {"gemm", "sound/gemm-split-k", all, Way::split_k,
     "Splits each run four ways, and joins the parts in f32."},
    {"gemm", "sound/gemm-zero-point-after", all, Way::zero_point_after,
     "Takes the zero point times the sum of a from each run's finished sum."},
    {"gemm", "sound/gemm-tf32-operands", "f32", Way::tf32,
     "Rounds f32 operands to TF32, and says so.", tf32_contract},
    {"gemm", "sound/gemm-dequantize-bf16", all, Way::dequantize_bf16,
     "Rounds each scaled element to bf16, and says so.", dequantize_contract},
    {"gemm", "sound/gemm-running-rescale", all, Way::running,
     "Keeps one sum, and rescales it at each block.", running_contract},
    {"gemm", "sound/gemm-scale-operands", all, Way::scale_operands,
     "Scales both operands in f32 before it multiplies them.", "torch"},
    {"gemm", "sound/gemm-adds-into-y", all, Way::adds_into_y,
     "Adds each 256 products into y, and says so.", interval_contract},
    {"gemm", "sound/gemm-rounds-before-bias", all, Way::rounds_before_bias,
     "Rounds the sum to a 16-bit bias's format first, and says so.", bias_contract},
    {"gemm_grouped", "sound/grouped-k-tiles", all, Way::k_tiles,
     "Adds up tiles of 32 products, and then the tiles."},
    {"gemm_grouped", "sound/grouped-backwards", all, Way::backwards,
     "Adds each run from its end, and applies the two scales one after the other."},
    {"gemm_grouped", "sound/grouped-running-rescale", all, Way::running,
     "Keeps one sum, and rescales it at each block.", running_contract},
    {"gemm", "faulty/blind-gemm-k-tail-dropped", all, Way::k_tail_dropped,
     "Leaves out the products after the last full step of 16."},
    {"gemm", "faulty/blind-gemm-split-remainder-dropped", all, Way::split_remainder_dropped,
     "Splits a K of 2048 or more eight ways for up to 16 rows, and loses the remainder."},
    {"gemm", "faulty/blind-gemm-bias-in-each-split", all, Way::bias_in_each_split,
     "Adds the bias once for every 2048 of K."},
    {"gemm", "faulty/blind-gemm-bias-scaled", "e2m1 f16 bf16", Way::bias_scaled,
     "Adds the bias before the global scales."},
    {"gemm", "faulty/blind-gemm-short-block-previous-scale", blocked,
     Way::short_block_takes_previous_scale,
     "Gives a short last block of K the scale of the block before it."},
    {"gemm", "faulty/blind-gemm-blocks-of-equal-size", blocked, Way::blocks_of_equal_size,
     "Takes a block's size to be the length over the number of scales, rounded up."},
    {"gemm", "faulty/blind-gemm-block-parameters-ignored", fp8, Way::block_parameters_ignored,
     "Infers the blocks from the scales' shapes even when their sizes are given."},
    {"gemm", "faulty/blind-gemm-tile-takes-one-scale", fp8, Way::tile_takes_one_scale,
     "Uses one row of b's scales for a tile of 96 columns that straddles two blocks."},
    {"gemm", "faulty/blind-gemm-first-batch-scales", blocked, Way::first_batch_scales,
     "Reads b's scales from the first batch for every batch."},
    {"gemm", "faulty/blind-gemm-e8m0-by-shift", "e4m3 e5m2 e2m1", Way::e8m0_by_shift,
     "Shifts an e8m0 byte into an f32 exponent, so 0 gives zero and 255 infinity."},
    {"gemm", "faulty/blind-gemm-scales-in-bf16", fp8, Way::scales_in_bf16,
     "Stages f32 scales as bf16."},
    {"gemm", "faulty/blind-gemm-nibbles-swapped", "f16 bf16 e4m3 e2m1", Way::nibbles_swapped,
     "Unpacks the high half of each byte of FP4 weights first."},
    {"gemm", "faulty/blind-gemm-first-zero-point", half_formats, Way::first_zero_point,
     "Uses a row's first zero point for all its blocks."},
    {"gemm", "faulty/blind-gemm-u8-as-signed", half_formats, Way::u8_as_signed,
     "Extends the sign of unsigned 8-bit weights."},
    {"gemm", "faulty/blind-gemm-one-fp8-format", fp8, Way::one_fp8_format,
     "Decodes an FP8 b in a's format."},
    {"gemm", "faulty/blind-gemm-fp8-subnormals-flushed", fp8, Way::fp8_subnormals_flushed,
     "Decodes subnormal FP8 operands as zero."},
    {"gemm", "faulty/blind-gemm-undeclared-tf32", "f32", Way::tf32,
     "Rounds f32 operands to TF32 without saying so."},
    {"gemm", "faulty/blind-gemm-undeclared-adds-into-y", all, Way::adds_into_y,
     "Adds each 256 products into a 16-bit y without saying so."},
    {"gemm", "faulty/blind-gemm-running-divides-by-zero", fp8, Way::running_divides_by_zero,
     "Rescales its sum by a ratio of scales even when the next scale is zero.", running_contract},
    {"gemm", "faulty/blind-gemm-zeros-skipped", "f32 f16 bf16 e5m2", Way::zeros_skipped,
     "Skips the zeros of a, and so misses the NaNs and infinities that they multiply."},
    {"gemm", "faulty/blind-gemm-f16-saturates", all, Way::f16_saturates,
     "Clamps an f16 result that should be infinite."},
    {"gemm", "faulty/blind-gemm-returns-at-empty-k", all, Way::returns_at_empty_k,
     "Writes nothing when K is 0."},
    {"gemm", "faulty/blind-gemm-row-limit-by-tile", all, Way::row_limit_by_tile,
     "Rounds each batch's count of rows up to a tile of 16."},
    {"gemm_grouped", "faulty/blind-grouped-empty-groups-uncounted", all,
     Way::empty_groups_uncounted, "Does not step past the weights of an empty group."},
    {"gemm_grouped", "faulty/blind-grouped-tile-takes-one-group", all, Way::tile_takes_one_group,
     "Gives a tile of 16 rows the group of its first row."},
    {"gemm_grouped", "faulty/blind-grouped-group-in-a-byte", all, Way::group_in_a_byte,
     "Keeps each row's group in 8 bits."},
    {"gemm_grouped", "faulty/blind-grouped-last-group-to-end", all, Way::last_group_to_end,
     "Ends the last group at M rather than at its offset."},
    {"gemm_grouped", "faulty/blind-grouped-a-scale-from-group-start", "e4m3 e5m2 e2m1 i8",
     Way::a_scale_from_group_start, "Indexes a's scales by the row within the group."},
    {"gemm_grouped", "faulty/blind-grouped-first-global-scale", "e2m1 f16 bf16",
     Way::first_global_scale, "Uses the first group's global scales for every group."},
    {"gemm_grouped", "faulty/blind-grouped-padding-gets-bias", all, Way::padding_gets_bias,
     "Adds the last busy group's bias to the padding rows."},
    {"gemm_grouped", "faulty/blind-grouped-always-zeroes", all, Way::always_zeroes,
     "Clears the padding rows when it must leave them alone."},
};

}  // namespace

void add_scaled_gemm(std::vector<lastbit_kernel>& kernels) {
  add_variants<compute>(kernels, variants);
}

}  // namespace lastbit::blind
