// Attention with pages, packed batches and the other features of serving. An online softmax goes
// through each split of the keys, and the splits are merged as they come.
#include <algorithm>
#include <cmath>
#include <vector>

#include "device/catalogue/blind/sequences.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  two_pass,
  flash,
  split_by_lse,
  page_by_page,
  // These are sound only under a contract that allows them.
  alibi_by_key,
  approximate_tanh,
  dequantized,
  // Each of these is one mistake.
  table_wraps,
  row_by_mask,
  run_of_pages,
  page_tail_leak,
  full_last_page,
  page_in_16_bits,
  signed_32_bit_offset,
  values_by_32_bit_bytes,
  start_of_page,
  narrow_accumulator,
  split_remainder,
  lazy_rescale,
  after_empty,
  longest_diagonal,
  k_scale_outside_cap,
  v_scale_lost_in_merge,
  fp8_subnormals,
  scales_of_first_batch,
  scale_by_value_size,
  tanh_overflow,
  alibi_inside_cap,
  sink_in_each_split,
  sink_lost_in_empty_row,
  sink_outside_maximum,
  sink_of_key_head,
  slopes_of_first_batch,
  distance_in_16_bits,
  causal_alibi_without_abs,
};

template <class T>
class Served : Sequences {
 public:
  Served(const lastbit_call& of, Way way) : Sequences(of), way_(way) {}

  void run() {
    if (way_ == Way::scale_by_value_size && width_of(v) > 0)
      scale = number_of(call, "scale", 1 / std::sqrt(static_cast<double>(width_of(v))));
    int64_t longest = 0;
    for (int64_t batch = 0; way_ == Way::longest_diagonal && batch < batches; ++batch)
      longest = std::max(longest, sequence(batch).queries);
    for (int64_t batch = 0; batch < batches; ++batch) {
      s_ = sequence(batch);
      if (s_.queries == 0) continue;
      if (way_ == Way::after_empty) take_keys_of_empty_predecessor();
      int64_t shift = diagonal(s_);
      if (way_ == Way::longest_diagonal && from_end) shift = s_.range.end - longest;
      if (way_ == Way::full_last_page && s_.range.end % page_ == 0) s_.range.end -= page_;
      if (way_ == Way::start_of_page) s_.range.first = first_of_page();
      loaded_ = {visible(s_, shift).first, visible(s_, shift + s_.queries - 1).end};
      for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
        load_head(kv_head);
        for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head)
          for (int64_t i = 0; i < s_.queries; ++i) run_row(head, i, visible(s_, i + shift));
      }
    }
  }

 private:
  // The weights of some keys add up to `sum` times exp(`top`).
  struct Part {
    T top = -infinity;
    T sum = 0;
  };

  void take_keys_of_empty_predecessor() {
    if (s_.batch == 0) return;
    Sequence before = sequence(s_.batch - 1);
    if (before.queries != 0) return;
    before.first_query = s_.first_query;
    before.queries = s_.queries;
    s_ = before;
  }

  // An empty range stays as it is, since the table may have no page for it.
  int64_t first_of_page() const {
    return s_.range.count() == 0 ? s_.range.first : s_.range.first / page_ * page_;
  }

  int64_t entry(int64_t slot) const {
    const int64_t* strides = block_table->strides;
    return static_cast<int64_t>(load(*block_table, s_.batch * strides[0] + slot * strides[1]));
  }

  int64_t page_of(int64_t slot) const {
    if (way_ == Way::page_in_16_bits) return entry(slot) & 0xffff;
    const int64_t first_slot = s_.range.first / page_;
    if (way_ == Way::table_wraps) return entry(first_slot + (slot - first_slot) % 512);
    if (const int64_t first = slot / 4 * 4; way_ == Way::run_of_pages && first >= first_slot &&
                                            (first + 3) * page_ < s_.range.end &&
                                            entry(first + 3) == entry(first) + 3)
      return entry(first) + slot % 4;
    return entry(slot);
  }

  void load_key(const lastbit_tensor& tensor, int64_t head, int64_t j, T* to) const {
    if (!block_table) return load_line(tensor, key_at(tensor, s_, head, j), to);
    const int64_t row = way_ == Way::row_by_mask ? j & (page_ - 1) : j % page_;
    Address address = way_ == Way::signed_32_bit_offset ? Address::signed_elements : Address::wide;
    if (way_ == Way::values_by_32_bit_bytes && &tensor == &v) address = Address::unsigned_bytes;
    load_line(tensor, offset(tensor, page_of(j / page_), head, row), to, address);
  }

  // Loads the rows that some query sees, and returns the scale that is still to be applied.
  T load_rows(const lastbit_tensor& tensor, const lastbit_tensor* scales, int64_t head,
              std::vector<T>& to) const {
    const int64_t pitch = padded(width_of(tensor));
    to.assign(loaded_.count() * pitch, 0);
    for (int64_t at = 0; at < loaded_.count(); ++at)
      load_key(tensor, head, loaded_.first + at, to.data() + at * pitch);
    if (way_ == Way::fp8_subnormals && tensor.dtype.bits == 8) {
      const T least = std::ldexp(T{1}, small_float_of(tensor.dtype.code).least_exponent);
      for (T& x : to) x = std::abs(x) < least ? 0 : x;
    }
    const T factor = of_head(scales, way_ == Way::scales_of_first_batch ? 0 : s_.batch, head, 1);
    if (!scales || (way_ != Way::two_pass && way_ != Way::dequantized)) return factor;
    for (int64_t at = 0; at < std::ssize(to); at += pitch) {
      for (int64_t d = at; d < at + width_of(tensor); ++d)
        to[d] = way_ == Way::dequantized ? narrow(to[d] * factor) : to[d] * factor;
    }
    return 1;
  }

  void load_head(int64_t head) {
    k_scale_ = load_rows(k, find("k_scale"), head, keys_);
    v_scale_ = load_rows(v, find("v_scale"), head, values_);
    if (way_ != Way::page_tail_leak || loaded_.count() == 0) return;
    leak_.assign(value_pitch, 0);
    for (int64_t j = s_.range.end; j % page_ != 0; ++j) {
      load_key(v, head, j, partial_.data());
      add_scaled(leak_.data(), T{0}, partial_.data(), value_pitch);
    }
  }

  T narrow(T x) const { return round_if_16_bit(q.dtype, static_cast<float>(x)); }

  T capped(T z) const {
    const T cap = softcap;
    if (way_ == Way::tanh_overflow) {
      const T grown = std::expm1(2 * z / cap);
      return cap * (grown / (grown + 2));
    }
    const T bent = std::tanh(z / cap);
    return cap * (way_ == Way::approximate_tanh ? truncated(static_cast<float>(bent), 11) : bent);
  }

  T distance(int64_t i, int64_t j) const {
    const T ahead = i + s_.range.end - s_.queries - j;
    if (way_ == Way::alibi_by_key && from_end && !sinks) return -j;
    if (way_ == Way::causal_alibi_without_abs && is_causal) return ahead;
    return way_ == Way::distance_in_16_bits ? narrow(std::abs(ahead)) : std::abs(ahead);
  }

  // Gives hidden keys a score of -inf, and returns false if the row must be NaN.
  bool score(int64_t head, int64_t i) {
    load_biases(s_.batch, head, i, row_, scores_);
    load_line(q, query_at(q, s_, head, i), query_.data());
    const T slope = of_head(slopes, way_ == Way::slopes_of_first_batch ? 0 : s_.batch, head, 0);
    const bool scales_late = way_ == Way::k_scale_outside_cap && softcap > 0;
    const double factor = scales_late ? scale : scale * k_scale_;
    for (int64_t j = row_.first; j < row_.end; ++j) {
      T& total = scores_[j - row_.first];
      if (total == -infinity) continue;
      T z = factor * dot(query_.data(), &keys_[(j - loaded_.first) * key_pitch], key_pitch);
      const T alibi = slopes ? -slope * distance(i, j) : 0;
      if (softcap > 0 && way_ == Way::alibi_inside_cap) {
        total += capped(z + alibi);
      } else {
        if (softcap > 0) z = capped(z);
        total += (scales_late ? z * k_scale_ : z) + alibi;
      }
      if (!(total < infinity)) return false;
    }
    return true;
  }

  const T* value(int64_t j) const { return values_.data() + (j - loaded_.first) * value_pitch; }

  void raise(Part& part, T top, std::vector<T>& sums) const {
    if (top <= part.top) return;
    if (part.sum != 0 && (way_ != Way::lazy_rescale || top - part.top > 0x1p-6F)) {
      const T factor = weight_of(part.top - top, is_flash_);
      part.sum *= factor;
      for (T& sum : sums) sum *= factor;
    }
    part.top = top;
  }

  // Fills `partial_` from one split.
  Part attend(Keys keys) {
    Part part;
    std::fill(partial_.begin(), partial_.end(), T{0});
    const int64_t tile = way_ == Way::two_pass ? whole_axis : 64;
    const int64_t tiles = ceil_div(keys.count(), tile);
    for (int64_t step = 0; step < tiles; ++step) {
      const int64_t first = keys.first + (is_flash_ ? tiles - 1 - step : step) * tile;
      const int64_t count = std::min(tile, keys.end - first);
      const T* scores = &scores_[first - row_.first];
      raise(part, *std::max_element(scores, scores + count), partial_);
      T sum = 0;
      for (int64_t at = 0; at < count; ++at) {
        if (scores[at] == -infinity) continue;
        const T weight = weight_of(scores[at] - part.top, is_flash_);
        sum += weight;
        add_scaled(partial_.data(), is_flash_ ? narrow(weight) : weight, value(first + at),
                   value_pitch);
      }
      part.sum += sum;
      if (way_ == Way::narrow_accumulator)
        for (T& x : partial_) x = narrow(x);
    }
    if (way_ != Way::split_by_lse || part.sum == 0) return part;
    for (T& x : partial_) x /= part.sum;
    return {part.top + std::log(part.sum), 1};
  }

  // A sink has no values to add.
  void merge(Part& whole, Part part, const T* sums) {
    if (part.top == -infinity) return;
    raise(whole, part.top, result_);
    const T weight = weight_of(part.top - whole.top);
    whole.sum += weight * part.sum;
    if (sums != nullptr) add_scaled(result_.data(), weight, sums, value_pitch);
  }

  // A weight that underflowed is still positive, so an infinity under it must not become NaN.
  void restore_infinities() {
    for (int64_t d = 0; d < width_of(v); ++d) {
      if (!std::isnan(result_[d])) continue;
      T sum = 0;
      for (int64_t j = row_.first; j < row_.end && !std::isnan(sum); ++j)
        if (scores_[j - row_.first] != -infinity && !std::isfinite(value(j)[d])) sum += value(j)[d];
      if (sum != 0) result_[d] = sum;
    }
  }

  // One running state starts from the sink and takes a page at a time. Its denominator adds the
  // rounded weights, and the values of masked keys are multiplied by zero.
  Part attend_pages(T sink) {
    Part whole = {sink, sink == -infinity ? T{0} : T{1}};
    for (int64_t first = row_.first, end = 0; first < row_.end; first = end) {
      end = std::min((first / page_ + 1) * page_, row_.end);
      const T* scores = &scores_[first - row_.first];
      raise(whole, *std::max_element(scores, scores + (end - first)), result_);
      if (whole.top == -infinity) continue;
      for (int64_t j = first; j < end; ++j) {
        T weight = weight_of(scores[j - first] - whole.top, true);
        if (q.dtype.bits == 16) weight = narrow(weight);
        whole.sum += weight;
        add_scaled(result_.data(), weight, value(j), value_pitch);
      }
    }
    return whole;
  }

  Part attend_splits(T sink) {
    int64_t split = way_ == Way::split_by_lse ? 160 : 512;
    if (way_ == Way::two_pass || way_ == Way::narrow_accumulator || is_flash_) split = whole_axis;
    if (way_ == Way::split_remainder && row_.count() >= 2048) {
      split = row_.count() / 8;
      row_.end = row_.first + 8 * split;
    }
    Part whole;
    for (int64_t first = row_.first; first < row_.end; first += split) {
      const Part part = attend({first, std::min(first + split, row_.end)});
      merge(whole, part, partial_.data());
      if (way_ == Way::sink_in_each_split && first != row_.first) merge(whole, {sink, 1}, nullptr);
    }
    if (way_ == Way::sink_outside_maximum && whole.sum != 0) {
      whole.sum += weight_of(sink - whole.top);
    } else if (way_ != Way::sink_lost_in_empty_row || row_.count() > 0) {
      merge(whole, {sink, 1}, nullptr);
    }
    return whole;
  }

  // Fills the result, and returns the row's lse.
  T attend_row(T sink) {
    const Part whole = way_ == Way::page_by_page ? attend_pages(sink) : attend_splits(sink);
    if (whole.sum == 0) return -infinity;
    restore_infinities();
    if (way_ == Way::page_tail_leak && row_.count() > 0 && row_.end == s_.range.end)
      add_scaled(result_.data(), T{1}, leak_.data(), value_pitch);
    const T factor = way_ == Way::v_scale_lost_in_merge && row_.count() > 512 ? 1 : v_scale_;
    for (T& x : result_) x = x / whole.sum * factor;
    return whole.top + std::log(whole.sum);
  }

  void run_row(int64_t head, int64_t i, Keys keys) {
    row_ = keys;
    const T sink =
        of_head(sinks, 0, way_ == Way::sink_of_key_head ? head / group * group : head, -infinity);
    const bool is_number = score(head, i) && sink < infinity;
    std::fill(result_.begin(), result_.end(), is_number ? 0 : not_a_number);
    const T log_sum = is_number ? attend_row(sink) : not_a_number;
    store_line(*y, query_at(*y, s_, head, i), result_.data());
    if (lse) store(*lse, lse_at(s_, head, i), log_sum);
  }

  Way way_;
  bool is_flash_ = way_ == Way::flash || way_ == Way::alibi_by_key;
  int64_t page_ = std::max<int64_t>(k.shape[row_axis], 1);
  Sequence s_ = {};
  Keys loaded_ = {};
  Keys row_ = {};
  T k_scale_ = 1;
  T v_scale_ = 1;
  std::vector<T> keys_;
  std::vector<T> values_;
  std::vector<T> scores_;
  std::vector<T> leak_;
  std::vector<T> query_ = std::vector<T>(key_pitch);
  std::vector<T> partial_ = std::vector<T>(value_pitch);
  std::vector<T> result_ = std::vector<T>(value_pitch);
};

void compute(const lastbit_call& call, Way way) {
  if (needs_doubles(call)) {
    Served<double>(call, way).run();
  } else {
    Served<float>(call, way).run();
  }
}

constexpr const char* op = "attention";
constexpr const char* plain = "default";
constexpr Terms everything = {"with=all"};
constexpr Terms pages_only = {"with=block_table without=mask,bias", "block_table"};
constexpr Terms decoder = {"with=all without=mask,bias", "block_table"};
constexpr Terms bshd_decoder = {"with=all", "block_table", "bshd"};
constexpr Terms packed_only = {"with=q_offsets,kv_offsets,alibi_slopes", "q_offsets"};
constexpr Terms fp8_cache = {"with=fp8_kv,k_scale,v_scale,block_table"};
constexpr Terms capping = {"with=softcap"};
constexpr Terms bshd_only = {"with=block_table,order", "block_table", "bshd"};
constexpr Terms value_sizes = {"with=value_size"};
constexpr Terms paged_sinks = {"with=block_table,sinks"};
constexpr Terms with_sinks = {"with=sinks"};
constexpr Terms with_alibi = {"with=alibi_slopes"};

constexpr Variant<Way> variants[] = {
    {op, "sound/served-two-pass", wide_formats, Way::two_pass,
     "Scales the elements of k and v, and takes a two-pass softmax.", plain, everything},
    {op, "sound/served-flash", half_formats, Way::flash,
     "Goes through tiles from the last, with exp2 and rounded weights, and scales late.", plain,
     everything},
    {op, "sound/served-paged-splits", activation_formats, Way::split_by_lse,
     "Takes only pages, and merges normalised splits of 160 keys by their lse.", plain, decoder},
    {op, "sound/served-page-by-page", half_formats, Way::page_by_page,
     "Takes only bshd pages, starts from the sink, and divides by the sum of its rounded weights.",
     plain, bshd_decoder},
    {op, "sound/served-packed-alibi-by-key", "f16", Way::alibi_by_key,
     "Takes only packed batches, and adds slope*j for causal ALiBi, as FlashAttention does.",
     "format = 1\nname = \"shifted-alibi\"\n[attention]\nalibi_lse = \"ignored\"\n", packed_only},
    {op, "sound/served-approximate-tanh", "f16", Way::approximate_tanh,
     "Caps with a tanh of 12 bits, and says so.", approximate_tanh_contract, capping},
    {op, "sound/served-dequantized", "bf16", Way::dequantized,
     "Rounds the scaled elements of k and v to bf16, and says so.",
     "format = 1\nname = \"dequantized\"\n[attention]\ndequantize = \"bf16\"\n", fp8_cache},
    {op, "faulty/blind-served-table-wraps", "bf16", Way::table_wraps,
     "Stages 512 entries of the block table, and never loads the next ones.", plain, pages_only},
    {op, "faulty/blind-served-row-by-mask", "f16", Way::row_by_mask,
     "Finds a key's row as j & (P - 1), whatever the page's size.", plain, everything},
    {op, "faulty/blind-served-run-of-pages", "bf16", Way::run_of_pages,
     "Copies four pages at once if the first and the last are three apart.", plain, decoder},
    {op, "faulty/blind-served-page-tail-leak", "f16", Way::page_tail_leak,
     "Multiplies the unused values of the last page by zero.", plain, pages_only},
    {op, "faulty/blind-served-full-last-page", "bf16", Way::full_last_page,
     "Takes the last page's length as kv_end mod P, which is 0 when it is full.", plain, decoder},
    {op, "faulty/blind-served-page-in-16-bits", "f16", Way::page_in_16_bits,
     "Keeps page numbers in 16 bits.", plain, pages_only},
    {op, "faulty/blind-served-signed-32-bit-offset", half_formats, Way::signed_32_bit_offset,
     "Finds a page with an int, which wraps at 2^31 elements.", plain, pages_only},
    {op, "faulty/blind-served-values-by-32-bit-bytes", half_formats, Way::values_by_32_bit_bytes,
     "Finds a page of v, but not of k, with a byte offset that wraps at 4 GiB.", plain, decoder},
    {op, "faulty/blind-served-start-of-page", "f16", Way::start_of_page,
     "Applies kv_start by skipping whole pages, and masks nothing in the first one that it reads.",
     plain, pages_only},
    {op, "faulty/blind-served-narrow-accumulator", "f16", Way::narrow_accumulator,
     "Takes only pages, and rounds its sums of values to q's format after each tile.", plain,
     pages_only},
    {op, "faulty/blind-served-split-remainder", "bf16", Way::split_remainder,
     "Takes only pages, and cuts 2,048 keys or more into 8 equal splits with no remainder.", plain,
     decoder},
    {op, "faulty/blind-served-lazy-rescale", "f16", Way::lazy_rescale,
     "Takes only bshd pages, and adopts a maximum up to 1/64 higher without rescaling.", plain,
     bshd_only},
    {op, "faulty/blind-served-after-empty-sequence", "bf16", Way::after_empty,
     "Searches the offsets so that a sequence after an empty one gets that one's keys.", plain,
     everything},
    {op, "faulty/blind-served-longest-diagonal", "f16", Way::longest_diagonal,
     "Places a packed sequence's diagonal by the longest sequence's queries.", plain, packed_only},
    {op, "faulty/blind-served-k-scale-outside-cap", "bf16", Way::k_scale_outside_cap,
     "Applies k_scale after the soft cap.", plain, everything},
    {op, "faulty/blind-served-v-scale-lost-in-merge", "f16", Way::v_scale_lost_in_merge,
     "Applies v_scale only to rows that fit one split of 512 keys.", plain, fp8_cache},
    {op, "faulty/blind-served-fp8-subnormals", "bf16", Way::fp8_subnormals,
     "Decodes FP8 subnormals as zero.", plain, fp8_cache},
    {op, "faulty/blind-served-dequantized", "bf16", Way::dequantized,
     "Rounds the scaled elements of k and v to bf16, and does not say so.", plain, fp8_cache},
    {op, "faulty/blind-served-scales-of-first-batch", "f16", Way::scales_of_first_batch,
     "Indexes k_scale and v_scale by the head alone.", plain, everything},
    {op, "faulty/blind-served-scale-by-value-size", "bf16", Way::scale_by_value_size,
     "Takes the default scale from Dv.", plain, value_sizes},
    {op, "faulty/blind-served-tanh-overflow", "bf16", Way::tanh_overflow,
     "Works out tanh as a ratio of exponentials, which is inf/inf far above the cap.", plain,
     capping},
    {op, "faulty/blind-served-approximate-tanh", "f16", Way::approximate_tanh,
     "Caps with a tanh of 12 bits, and does not say so.", plain, capping},
    {op, "faulty/blind-served-alibi-inside-cap", "f16", Way::alibi_inside_cap,
     "Adds ALiBi's term before the soft cap.", plain, everything},
    {op, "faulty/blind-served-sink-in-each-split", "bf16", Way::sink_in_each_split,
     "Starts every split of 512 keys from the sink.", plain, paged_sinks},
    {op, "faulty/blind-served-sink-lost-in-empty-row", "f16", Way::sink_lost_in_empty_row,
     "Leaves early with an lse of -inf when a row has no keys, though it has a sink.", plain,
     everything},
    {op, "faulty/blind-served-sink-outside-maximum", "bf16", Way::sink_outside_maximum,
     "Leaves the sink out of the maximum, so a high one overflows the sum.", plain, with_sinks},
    {op, "faulty/blind-served-sink-of-key-head", "f16", Way::sink_of_key_head,
     "Packs a group's query heads into one tile, and gives them all the first one's sink.", plain,
     decoder},
    {op, "faulty/blind-served-slopes-of-first-batch", "bf16", Way::slopes_of_first_batch,
     "Takes only packed batches, and reads slopes of [B,Hq] as if they were [Hq].", plain,
     packed_only},
    {op, "faulty/blind-served-distance-in-16-bits", "f16", Way::distance_in_16_bits,
     "Converts ALiBi's distance to q's format.", plain, with_alibi},
    {op, "faulty/blind-served-causal-alibi-without-abs", "bf16", Way::causal_alibi_without_abs,
     "Drops ALiBi's abs when causal, which is wrong for top_left with more queries than keys.",
     plain, everything},
};

}  // namespace

void add_served_attention(std::vector<lastbit_kernel>& kernels) {
  add_variants<compute>(kernels, variants, LASTBIT_KERNEL_WRITES_LSE);
}

}  // namespace lastbit::blind
