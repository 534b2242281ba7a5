// Attention by a two-pass softmax, one query at a time. Each fault has the effect that its mistake
// would have in a tiled kernel.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/lanes.hpp"
#include "device/catalogue/blind/tensor.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Fault {
  none,
  clamped_grid,
  length_table,
  decode_group,
  packed_position,
  split_limit,
  aligned_window,
  paired_tiles,
  empty_split,
  window_leak,
  mask_bitmap,
  paged_bias,
  flushed_weights,
  skipped_tiles,
  stale_prefix,
  key_strides,
  tf32_prefill,
  narrow_split_lse,
};

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

constexpr int64_t query_tile = 128;
constexpr int64_t key_tile = 64;
constexpr int64_t page = 256;
constexpr int64_t split = 512;
constexpr int64_t decode_queries = 16;
// A window's side of this length reaches every key, and cannot overflow a position.
constexpr int64_t open_side = int64_t{1} << 60;

struct Range {
  int64_t first;
  int64_t end;
};

int64_t row_offset(const lastbit_tensor& tensor, int64_t batch, int64_t head, int64_t row) {
  return batch * tensor.strides[0] + head * tensor.strides[1] + row * tensor.strides[2];
}

int64_t window_side(const lastbit_call& call, int side) {
  const lastbit_param& window = *lastbit_find_param(&call, "window");
  if (window.count == 0 || window.numbers[side] < 0) return open_side;
  return static_cast<int64_t>(std::min(window.numbers[side], static_cast<double>(open_side)));
}

double scale_of(const lastbit_call& call) {
  const lastbit_param& scale = *lastbit_find_param(&call, "scale");
  if (scale.count > 0) return scale.numbers[0];
  return 1 / std::sqrt(static_cast<double>(lastbit_find_tensor(&call, "q")->shape[3]));
}

template <class T>
class Attention {
 public:
  Attention(const lastbit_call& call, Fault fault) : call_(call), fault_(fault) {}

  void run() {
    for (int64_t batch = 0; batch < q_.shape[0]; ++batch) {
      const Range range = key_range(batch);
      for (int64_t kv_head = 0; kv_head < k_.shape[1]; ++kv_head) {
        load_head(batch, kv_head);
        for (int64_t head = kv_head * group_; head < (kv_head + 1) * group_; ++head) {
          for (int64_t query = 0; query < query_count_; ++query)
            if (is_launched(batch, head, query)) run_row(batch, head, query, range);
        }
      }
    }
  }

 private:
  const lastbit_tensor* find(const char* name) const { return lastbit_find_tensor(&call_, name); }

  bool is_decode() const { return query_count_ <= decode_queries; }

  bool uses_tf32() const {
    return fault_ == Fault::tf32_prefill && depth_ % 64 == 0 && query_count_ >= query_tile &&
           key_count_ >= split;
  }

  static void cut_to_tf32(std::vector<T>& values) {
    for (T& value : values) value = truncated(static_cast<float>(value), 10);
  }

  bool is_launched(int64_t batch, int64_t head, int64_t query) const {
    if (fault_ == Fault::clamped_grid) return batch * q_.shape[1] + head < 65535;
    if (fault_ == Fault::paired_tiles && is_causal_) {
      const int64_t tiles = ceil_div(query_count_, query_tile);
      return tiles <= 4 || tiles % 2 == 0 || query / query_tile != tiles / 2;
    }
    return true;
  }

  Range key_range(int64_t batch) const {
    if (fault_ == Fault::length_table) batch %= 1024;
    const auto read = [&](const lastbit_tensor* limits, int64_t fallback) {
      return limits ? static_cast<int64_t>(load(*limits, batch * limits->strides[0])) : fallback;
    };
    return {read(kv_start_, 0), read(kv_end_, key_count_)};
  }

  void load_head(int64_t batch, int64_t head) {
    const bool misread =
        fault_ == Fault::key_strides && !std::equal(k_.strides, k_.strides + 4, v_.strides);
    for (int64_t key = 0; key < key_count_; ++key) {
      const int64_t offset = row_offset(k_, batch, head, key);
      T* value = &values_[key * pitch_];
      load_run(k_, offset, k_.strides[3], depth_, &keys_[key * pitch_]);
      load_run(v_, row_offset(v_, batch, head, key), v_.strides[3], depth_, value);
      if (!misread) continue;
      for (int64_t d = 0; d < depth_; ++d)
        value[d] = static_cast<T>(load_clamped(v_, offset + d * k_.strides[3]));
    }
    if (uses_tf32()) {
      cut_to_tf32(keys_);
      cut_to_tf32(values_);
    }
    if (fault_ == Fault::stale_prefix && key_count_ >= 4 * page)
      share_first_page(batch * k_.shape[1] + head);
  }

  // Only one kernel has this fault, so the cache is that kernel's own.
  void share_first_page(int64_t slot) {
    static std::array<int64_t, 4> shape;
    static std::vector<std::vector<T>> pages;
    if (!std::equal(shape.begin(), shape.end(), k_.shape)) {
      pages.assign(k_.shape[0] * k_.shape[1], {});
      std::copy_n(k_.shape, shape.size(), shape.begin());
    }
    if (pages[slot].empty()) pages[slot].assign(keys_.begin(), keys_.begin() + page * pitch_);
    std::copy(pages[slot].begin(), pages[slot].end(), keys_.begin());
  }

  int64_t position_of(int64_t head, int64_t query, Range range) const {
    if (fault_ == Fault::packed_position) {
      const int64_t row = query * group_ + head % group_;
      query = (row - row % query_tile) / group_ + row % query_tile / group_;
    }
    return from_end_ ? query + range.end - query_count_ : query;
  }

  Range visible_keys(int64_t position, Range range) const {
    int64_t first = std::max(range.first, position - left_);
    int64_t end = std::min(range.end, position + (is_causal_ ? 0 : right_) + 1);
    if (fault_ == Fault::aligned_window && left_ > 0 && left_ % page == 0)
      first = std::max(first, position - left_ + 1);
    if (fault_ == Fault::split_limit && is_decode()) end = std::min(end, 64 * split);
    if (fault_ == Fault::mask_bitmap && mask_) end = std::min(end, 64 * key_tile);
    return {first, end};
  }

  void load_query(int64_t batch, int64_t head, int64_t query) {
    if (fault_ == Fault::decode_group && query_count_ == 1) head -= head % group_ / 16 * 16;
    load_run(q_, row_offset(q_, batch, head, query), q_.strides[3], depth_, query_.data());
    if (uses_tf32()) cut_to_tf32(query_);
  }

  static void load_broadcast(const lastbit_tensor& tensor, const std::array<int64_t, 4>& index,
                             int64_t count, double* to) {
    int64_t offset = 0;
    for (int axis = 0; axis < 4; ++axis) offset += index[axis] * broadcast_stride(tensor, 4, axis);
    load_run(tensor, offset, broadcast_stride(tensor, 4, 3), count, to);
  }

  // Gives hidden keys a score of -inf. Returns the highest score, or NaN if the row must be NaN.
  double score(Range keys) {
    double top = -infinity;
    for (int64_t key = keys.first; key < keys.end; ++key) {
      scores_[key] = -infinity;
      if (kept_[key] == 0 || biases_[key] == -infinity) continue;
      scores_[key] = scale_ * dot(query_.data(), &keys_[key * pitch_], pitch_) + biases_[key];
      if (!(scores_[key] < infinity)) return not_a_number;
      top = std::max(top, scores_[key]);
    }
    return top;
  }

  // Calls `change` with the scores of each aligned block of keys, and the highest of them.
  template <class Change>
  void for_each_block(Range keys, int64_t size, Change change) {
    for (int64_t start = keys.first / size * size; start < keys.end; start += size) {
      double* first = scores_.data() + std::max(start, keys.first);
      double* end = scores_.data() + std::min(start + size, keys.end);
      change(first, end, *std::max_element(first, end));
    }
  }

  void skip_faint_tiles(Range keys) {
    double running = -infinity;
    for_each_block(keys, key_tile, [&](double* first, double* end, double top) {
      running = std::max(running, top);
      if (top < running - 10) std::fill(first, end, -infinity);
    });
  }

  // An error in a split's log-sum multiplies all of that split's weights alike.
  void round_split_sums(Range keys) {
    for_each_block(keys, split, [](double* first, double* end, double top) {
      if (top == -infinity) return;
      double sum = 0;
      for (const double* at = first; at != end; ++at) sum += std::exp(*at - top);
      const double lse = top + std::log(sum);
      const double error = static_cast<float>(lse) - lse;
      for (double* at = first; at != end; ++at) *at += error;
    });
  }

  // A weight that underflowed is still positive, so an infinity or NaN under it must count.
  void add_non_finite(const T* value) {
    if (dot(value, zeros_.data(), pitch_) == 0) return;
    for (int64_t d = 0; d < depth_; ++d)
      if (!std::isfinite(value[d])) result_[d] += value[d];
  }

  // Adds the weighted values to the result, and returns the sum of the weights.
  double weigh(Range keys, double top) {
    // These are just above the logarithms of the smallest normals.
    constexpr double underflow = sizeof(T) == 4 ? -87.3365 : -708.3964;
    const T smallest = fault_ == Fault::flushed_weights ? 0x1p-14F : 0;
    double sum = 0;
    for (int64_t start = keys.first; start < keys.end; start += page) {
      std::fill(partial_.begin(), partial_.end(), T{0});
      for (int64_t key = start; key < std::min(start + page, keys.end); ++key) {
        if (scores_[key] == -infinity) continue;
        const double exponent = scores_[key] - top;
        const T weight = exponent < underflow ? 0 : std::exp(static_cast<T>(exponent));
        sum += weight;
        if (weight > smallest) {
          add_scaled(partial_.data(), weight, &values_[key * pitch_], pitch_);
        } else {
          add_non_finite(&values_[key * pitch_]);
        }
      }
      for (int64_t d = 0; d < depth_; ++d) result_[d] += partial_[d];
    }
    return sum;
  }

  void leak_behind_window(Range keys, Range range) {
    const int64_t tile_start = std::max(range.first, keys.first / key_tile * key_tile);
    for (int64_t key = tile_start; key < keys.first; ++key) {
      if (dot(&values_[key * pitch_], zeros_.data(), pitch_) == 0) continue;
      for (int64_t d = 0; d < depth_; ++d) result_[d] += 0 * values_[key * pitch_ + d];
    }
  }

  // Fills the result from a range of keys that is not empty, and returns the row's lse.
  double attend(Range keys, Range range) {
    double top = score(keys);
    if (fault_ == Fault::empty_split && is_decode() && key_count_ > 8 * split &&
        keys.first / split > range.first / split)
      top = not_a_number;
    if (std::isnan(top)) std::fill(result_.begin(), result_.end(), not_a_number);
    if (!std::isfinite(top)) return top;
    if (fault_ == Fault::skipped_tiles && key_count_ >= 2 * split) skip_faint_tiles(keys);
    if (fault_ == Fault::narrow_split_lse && is_decode() && key_count_ >= 4 * split)
      round_split_sums(keys);
    const double sum = weigh(keys, top);
    if (fault_ == Fault::window_leak) leak_behind_window(keys, range);
    for (double& element : result_) element /= sum;
    return top + std::log(sum);
  }

  void run_row(int64_t batch, int64_t head, int64_t query, Range range) {
    const Range keys = visible_keys(position_of(head, query, range), range);
    std::fill(result_.begin(), result_.end(), 0.0);
    double lse = -infinity;
    if (const int64_t count = keys.end - keys.first; count > 0) {
      load_query(batch, head, query);
      const int64_t skipped = fault_ == Fault::paged_bias ? range.first / page * page : 0;
      if (mask_)
        load_broadcast(*mask_, {batch, head, query, keys.first}, count, &kept_[keys.first]);
      if (bias_) {
        load_broadcast(*bias_, {batch, head, query, keys.first - skipped}, count,
                       &biases_[keys.first]);
      }
      lse = attend(keys, range);
    }
    store_run(y_, row_offset(y_, batch, head, query), y_.strides[3], depth_, result_.data());
    if (lse_) store(*lse_, row_offset(*lse_, batch, head, query), lse);
  }

  const lastbit_call& call_;
  Fault fault_;
  const lastbit_tensor& q_ = *find("q");
  const lastbit_tensor& k_ = *find("k");
  const lastbit_tensor& v_ = *find("v");
  const lastbit_tensor& y_ = *find("y");
  const lastbit_tensor* lse_ = find("lse");
  const lastbit_tensor* mask_ = find("mask");
  const lastbit_tensor* bias_ = find("bias");
  const lastbit_tensor* kv_start_ = find("kv_start");
  const lastbit_tensor* kv_end_ = find("kv_end");

  int64_t group_ = q_.shape[1] / k_.shape[1];
  int64_t query_count_ = q_.shape[2];
  int64_t key_count_ = k_.shape[2];
  int64_t depth_ = q_.shape[3];
  int64_t pitch_ = padded(depth_);
  double scale_ = scale_of(call_);
  std::string_view causal_ = lastbit_find_param(&call_, "causal")->text;
  bool is_causal_ = causal_ != "none";
  bool from_end_ = causal_ == "bottom_right";
  int64_t left_ = window_side(call_, 0);
  int64_t right_ = window_side(call_, 1);

  std::vector<T> keys_ = std::vector<T>(key_count_ * pitch_);
  std::vector<T> values_ = std::vector<T>(key_count_ * pitch_);
  std::vector<T> query_ = std::vector<T>(pitch_);
  std::vector<T> partial_ = std::vector<T>(pitch_);
  std::vector<T> zeros_ = std::vector<T>(pitch_);
  std::vector<double> kept_ = std::vector<double>(key_count_, 1.0);
  std::vector<double> biases_ = std::vector<double>(key_count_);
  std::vector<double> scores_ = std::vector<double>(key_count_);
  std::vector<double> result_ = std::vector<double>(depth_);
};

void attention(const lastbit_call& call, Fault fault) {
  // A huge scale would magnify what underflows in a float dot product.
  if (is_f64(*lastbit_find_tensor(&call, "q")) || std::abs(scale_of(call)) > 0x1p60) {
    Attention<double>(call, fault).run();
  } else {
    Attention<float>(call, fault).run();
  }
}

constexpr Variant<Fault> variants[] = {
    {"attention", "sound/blind-two-pass", wide_formats, Fault::none,
     "A two-pass softmax, one query at a time."},
    {"attention", "faulty/blind-clamped-head-grid", "f16", Fault::clamped_grid,
     "Clamps batches times heads to the grid's 65,535, with no loop over the rest."},
    {"attention", "faulty/blind-length-table", "f32", Fault::length_table,
     "Keeps the key ranges in a table of 1,024 batches, whose index wraps."},
    {"attention", "faulty/blind-decode-group", "bf16", Fault::decode_group,
     "Decodes 16 heads of a group to a block, and every block loads the first 16 queries."},
    {"attention", "faulty/blind-packed-position", "bf16", Fault::packed_position,
     "Packs a group's heads into tiles of 128 rows, and assumes that a tile starts a query."},
    {"attention", "faulty/blind-split-limit", "f16", Fault::split_limit,
     "Combines at most 64 splits of 512 keys when it decodes."},
    {"attention", "faulty/blind-paged-window", "f16", Fault::aligned_window,
     "Counts the query's own key as part of a left window that is a whole number of pages."},
    {"attention", "faulty/blind-paired-tiles", "bf16", Fault::paired_tiles,
     "Balances long causal work by pairing query tiles, and loses the odd one in the middle."},
    {"attention", "faulty/blind-split-behind-window", "bf16", Fault::empty_split,
     "Divides 0 by 0 in a split of a long decode that lies wholly behind the window."},
    {"attention", "faulty/blind-window-value-leak", "f16", Fault::window_leak,
     "Multiplies the values behind the window in its first tile by zero.", "strict"},
    {"attention", "faulty/blind-mask-bitmap", "f16", Fault::mask_bitmap,
     "Notes the mask's occupied tiles in one 64-bit word, so later tiles look empty."},
    {"attention", "faulty/blind-paged-bias", "f32", Fault::paged_bias,
     "Skips the pages before kv_start in k and v, but not in the bias."},
    {"attention", "faulty/blind-flushed-weights", "f16", Fault::flushed_weights,
     "Flushes weights that are subnormal in f16 before it multiplies the values."},
    {"attention", "faulty/blind-skipped-faint-tiles", "bf16", Fault::skipped_tiles,
     "Skips the tiles of a long row whose scores are all 10 below the running maximum."},
    {"attention", "faulty/blind-stale-prefix", "bf16", Fault::stale_prefix,
     "Caches the first page of long keys, and knows the cache only by their shape."},
    {"attention", "faulty/blind-values-by-key-strides", "f16", Fault::key_strides,
     "Reads v with the strides of k."},
    {"attention", "faulty/blind-tf32-prefill", "f32", Fault::tf32_prefill,
     "Sends large aligned f32 problems to the matrix unit, which cuts operands to TF32."},
    {"attention", "faulty/blind-narrow-split-lse", "f64", Fault::narrow_split_lse,
     "Keeps each split's log-sum in an f32 workspace, even for f64."},
};

}  // namespace

void add_attention(std::vector<lastbit_kernel>& kernels) {
  add_variants<attention>(kernels, variants, LASTBIT_KERNEL_WRITES_LSE);
}

}  // namespace lastbit::blind
