// Attention's gradients, one query at a time. Each fault has the effect that its mistake would have
// in a tiled kernel.
#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "device/catalogue/blind/sequences.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  plain,
  flash,
  reversed,
  own_forward,
  // These are sound only under a contract that allows them.
  rounded_sums,
  approximate_tanh,
  // Each of these is one mistake.
  group_tree,
  cap_slope_with_bias,
  cap_slope_lost_in_dk,
  sink_forgotten,
  unseen_tile_unwritten,
  no_queries_unwritten,
  masked_row,
  delta_of_128,
  first_query_tile,
  last_query_tile,
  lse_in_16_bits,
  alibi_unshifted,
  clamped_last_query,
  default_scale_in_dk,
  flushed_z,
  dq_slots,
};

constexpr int64_t tile = 64;

template <class T>
class Backward : Sequences {
 public:
  Backward(const lastbit_call& of, Way way) : Sequences(of), way_(way) {}

  void run() {
    for (int64_t batch = 0; batch < batches; ++batch) {
      s_ = sequence(batch);
      if (way_ == Way::no_queries_unwritten && s_.queries == 0) continue;
      shift_ = diagonal(s_);
      loaded_ = {visible(s_, shift_).first, visible(s_, shift_ + s_.queries - 1).end};
      for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) run_group(kv_head);
    }
  }

 private:
  T narrow(T x) const { return round_if_16_bit(q.dtype, static_cast<float>(x)); }

  void narrow_all(T* x, int64_t count) const {
    for (int64_t at = 0; at < count; ++at) x[at] = narrow(x[at]);
  }

  T* row_of(std::vector<T>& rows, int64_t j, int64_t pitch) const {
    return rows.data() + (j - loaded_.first) * pitch;
  }

  void load_rows(const lastbit_tensor& tensor, int64_t head, std::vector<T>& to) const {
    const int64_t pitch = padded(width_of(tensor));
    to.assign(loaded_.count() * pitch, 0);
    for (int64_t j = loaded_.first; j < loaded_.end; ++j)
      load_line(tensor, key_at(tensor, s_, head, j), row_of(to, j, pitch));
  }

  void store_keys(const lastbit_tensor& tensor, int64_t head, std::vector<T>& from) const {
    const int64_t pitch = padded(width_of(tensor));
    const std::vector<T> zeros(pitch);
    for (int64_t j = 0; j < s_.keys; ++j) {
      if (way_ == Way::unseen_tile_unwritten && j / tile * tile + tile <= loaded_.first) continue;
      const bool is_loaded = j >= loaded_.first && j < loaded_.end;
      store_line(tensor, key_at(tensor, s_, head, j),
                 is_loaded ? row_of(from, j, pitch) : zeros.data());
    }
  }

  // Moves a share of a gradient into its total.
  void gather(std::vector<T>& share, T factor, std::vector<T>& total) const {
    for (int64_t at = 0; at < std::ssize(share); ++at)
      total[at] += way_ == Way::flash ? narrow(share[at] * factor) : share[at] * factor;
    std::fill(share.begin(), share.end(), T{0});
  }

  void run_group(int64_t kv_head) {
    load_rows(k, kv_head, keys_);
    load_rows(v, kv_head, values_);
    for (auto* sums : {&dk_, &dk_total_}) sums->assign(keys_.size(), 0);
    for (auto* sums : {&dv_, &dv_total_}) sums->assign(values_.size(), 0);
    terms_.assign(loaded_.count(), 0);
    const T dk_scale = way_ == Way::default_scale_in_dk ? default_scale : late_scale_;
    for (int64_t member = 0; member < group; ++member) {
      for (int64_t i = 0; i < s_.queries; ++i)
        run_row(kv_head * group + member, way_ == Way::reversed ? s_.queries - 1 - i : i);
      const bool is_last =
          member + 1 ==
          (way_ == Way::group_tree ? static_cast<int64_t>(std::bit_floor<uint64_t>(group)) : group);
      if (!is_last && way_ != Way::flash) continue;
      gather(dk_, dk_scale, dk_total_);
      gather(dv_, 1, dv_total_);
    }
    store_keys(tensor_of(call, "dk"), kv_head, dk_total_);
    store_keys(tensor_of(call, "dv"), kv_head, dv_total_);
  }

  // Fills the scores, with -inf for hidden keys, and the soft cap's slopes. Returns the highest.
  T score(int64_t head, int64_t i, Keys keys) {
    load_biases(s_.batch, head, i, keys, scores_);
    cap_slopes_.assign(keys.count(), 1);
    const T slope = of_head(slopes, s_.batch, head, 0);
    const int64_t origin = i + (way_ == Way::alibi_unshifted ? shift_ : s_.range.end - s_.queries);
    const T cap = softcap;
    T top = -infinity;
    for (int64_t j = keys.first; j < keys.end; ++j) {
      T& total = scores_[j - keys.first];
      if (total == -infinity) continue;
      const T z = scale * dot(query_.data(), row_of(keys_, j, key_pitch), key_pitch);
      T bent = cap > 0 ? std::tanh(z / cap) : 0;
      if (way_ == Way::approximate_tanh) bent = truncated(static_cast<float>(bent), 11);
      total += (cap > 0 ? cap * bent : z) - slope * std::abs(origin - j);
      if (way_ == Way::cap_slope_with_bias && cap > 0) bent = total / cap;
      cap_slopes_[j - keys.first] = 1 - bent * bent;
      top = std::max(top, total);
    }
    return top;
  }

  // Fills the weights from the stored lse, or else from the scores alone.
  void weigh(int64_t head, int64_t i, T top) {
    const T sink = way_ == Way::sink_forgotten ? -infinity : of_head(sinks, 0, head, -infinity);
    top = lse ? static_cast<T>(load(*lse, lse_at(s_, head, i))) : std::max(top, sink);
    if (way_ == Way::lse_in_16_bits) top = narrow(top);
    weights_.resize(scores_.size());
    double sum = weight_of(sink - top);
    for (int64_t at = 0; at < std::ssize(scores_); ++at) {
      weights_[at] = weight_of(scores_[at] - top, way_ == Way::flash);
      sum += weights_[at];
    }
    if (lse) return;
    if (way_ == Way::own_forward) {
      const T log_sum = top + std::log(static_cast<T>(sum));
      for (int64_t at = 0; at < std::ssize(scores_); ++at)
        weights_[at] = weight_of(scores_[at] - log_sum);
      return;
    }
    for (T& weight : weights_) weight /= static_cast<T>(sum);
  }

  // Fills the products of dy with the values, and returns that of dy with y.
  T delta(int64_t head, int64_t i, Keys keys) {
    products_.resize(keys.count());
    std::fill(y_.begin(), y_.end(), T{0});
    T sum = 0;
    for (int64_t at = 0; at < keys.count(); ++at) {
      if (scores_[at] == -infinity) continue;
      const T* value = row_of(values_, keys.first + at, value_pitch);
      products_[at] = dot(dy_.data(), value, value_pitch);
      if (way_ == Way::own_forward) add_scaled(y_.data(), weights_[at], value, value_pitch);
      sum += weights_[at] * products_[at];
    }
    if (y) {
      load_line(*y, query_at(*y, s_, head, i), y_.data());
    } else if (way_ == Way::own_forward) {
      narrow_all(y_.data(), value_pitch);
    } else {
      return sum;
    }
    return dot(dy_.data(), y_.data(),
               way_ == Way::delta_of_128 ? std::min<int64_t>(value_pitch, 128) : value_pitch);
  }

  // Says whether the block that owns key j's tile visits query i's tile.
  bool is_visited(int64_t i, int64_t j) const {
    const int64_t first_query = i / tile * tile;
    const int64_t first_key = j / tile * tile;
    if (way_ == Way::first_query_tile && is_causal)
      return first_query >= first_key - shift_ || j < tile;
    if (way_ == Way::last_query_tile) return first_query < first_key + tile - 1 + left - shift_;
    return true;
  }

  void add_pairs(int64_t i, Keys keys, T d) {
    const bool is_repeated = way_ == Way::clamped_last_query && i + 1 == s_.queries &&
                             i > 2 * tile && s_.queries % 2 == 1;
    const T copies = is_repeated ? 2 : 1;
    int64_t dq_terms = 0;
    for (int64_t step = 0; step < keys.count(); ++step) {
      const int64_t at = way_ == Way::reversed ? keys.count() - 1 - step : step;
      const int64_t j = keys.first + at;
      if (scores_[at] == -infinity || !is_visited(i, j)) continue;
      T p = weights_[at];
      const T uncapped = p * (products_[at] - d);
      T z = uncapped * cap_slopes_[at];
      if (scales_early_) z *= static_cast<T>(scale);
      if (way_ == Way::flash) {
        p = narrow(p);
        z = narrow(z);
      }
      if (way_ == Way::flushed_z && std::abs(z) < 0x1p-14F) z = 0;
      T* dk = row_of(dk_, j, key_pitch);
      T* dv = row_of(dv_, j, value_pitch);
      if (way_ != Way::dq_slots || (j / tile + 64) * tile >= keys.end)
        add_scaled(dq_.data(), z, row_of(keys_, j, key_pitch), key_pitch);
      add_scaled(dk, copies * (way_ == Way::cap_slope_lost_in_dk ? uncapped : z), query_.data(),
                 key_pitch);
      add_scaled(dv, copies * p, dy_.data(), value_pitch);
      if (way_ != Way::rounded_sums) continue;
      if (++dq_terms % tile == 0) narrow_all(dq_.data(), key_pitch);
      if (++terms_[j - loaded_.first] % tile != 0) continue;
      narrow_all(dk, key_pitch);
      narrow_all(dv, value_pitch);
    }
  }

  void run_row(int64_t head, int64_t i) {
    const Keys keys = visible(s_, i + shift_);
    load_line(q, query_at(q, s_, head, i), query_.data());
    load_line(dy_tensor_, query_at(dy_tensor_, s_, head, i), dy_.data());
    std::fill(dq_.begin(), dq_.end(), T{0});
    if (const T top = score(head, i, keys); top != -infinity) {
      weigh(head, i, top);
      add_pairs(i, keys, delta(head, i, keys));
      for (T& x : dq_) x *= late_scale_;
    } else if (way_ == Way::masked_row && keys.count() > 0 && !sinks) {
      std::fill(dq_.begin(), dq_.end(), not_a_number);
    }
    store_line(dq_tensor_, query_at(dq_tensor_, s_, head, i), dq_.data());
  }

  Way way_;
  const lastbit_tensor& dy_tensor_ = tensor_of(call, "dy");
  const lastbit_tensor& dq_tensor_ = tensor_of(call, "dq");
  bool scales_early_ = way_ == Way::reversed || way_ == Way::rounded_sums;
  T late_scale_ = scales_early_ ? 1 : scale;
  Sequence s_ = {};
  int64_t shift_ = 0;
  Keys loaded_ = {};
  std::vector<T> keys_, values_, dk_, dv_, dk_total_, dv_total_;
  std::vector<T> scores_, cap_slopes_, weights_, products_;
  std::vector<int64_t> terms_;
  std::vector<T> query_ = std::vector<T>(key_pitch);
  std::vector<T> dq_ = std::vector<T>(key_pitch);
  std::vector<T> dy_ = std::vector<T>(value_pitch);
  std::vector<T> y_ = std::vector<T>(value_pitch);
};

void compute(const lastbit_call& call, Way way) {
  if (needs_doubles(call)) {
    Backward<double>(call, way).run();
  } else {
    Backward<float>(call, way).run();
  }
}

constexpr const char* op = "attention_backward";
constexpr Terms recomputes = {"without=y,lse"};
constexpr Terms stored_only = {nullptr, "lse"};

constexpr Variant<Way> variants[] = {
    {op, "sound/backward-recomputing", wide_formats, Way::plain,
     "Reruns the softmax, and takes d as the sum of p*g.", "default", recomputes},
    {op, "sound/backward-flash", half_formats, Way::flash,
     "Needs y and lse, uses exp2, and rounds p, z and each head's share, as FlashAttention-2 does.",
     "default", stored_only},
    {op, "sound/backward-reversed", wide_formats, Way::reversed,
     "Uses y and lse if it has them, scales z, and adds from the last query and key."},
    {op, "sound/backward-own-forward", half_formats, Way::own_forward,
     "Reruns the forward pass, and works from its f32 lse and its rounded y.", "default",
     recomputes},
    {op, "sound/backward-approximate-tanh", "f16", Way::approximate_tanh,
     "Takes the soft cap and its slope from a tanh of 12 bits, and says so.",
     approximate_tanh_contract},
    {op, "sound/backward-rounded-sums", half_formats, Way::rounded_sums,
     "Rounds each gradient to its format after every 64 terms, and says so.",
     "format = 1\nname = \"rounded-sums\"\n[attention]\nrounding_interval = 64\n"},
    {op, "faulty/blind-backward-rounded-sums", "bf16", Way::rounded_sums,
     "Rounds each gradient to its format after every 64 terms, and does not say so."},
    {op, "faulty/blind-backward-group-tree", "bf16", Way::group_tree,
     "Adds a group's shares of dk and dv by a tree that takes a power of two of them."},
    {op, "faulty/blind-backward-cap-slope-with-bias", "f16", Way::cap_slope_with_bias,
     "Recovers the soft cap's tanh from a score that already has its bias."},
    {op, "faulty/blind-backward-cap-slope-lost-in-dk", "bf16", Way::cap_slope_lost_in_dk,
     "Applies the soft cap's slope in the kernel for dq, but not in that for dk."},
    {op, "faulty/blind-backward-sink-forgotten", "bf16", Way::sink_forgotten,
     "Reruns the softmax without the sink.", "default", recomputes},
    {op, "faulty/blind-backward-unseen-tile-unwritten", "f16", Way::unseen_tile_unwritten,
     "Writes no zeros for a tile of keys that lies before all that the queries see."},
    {op, "faulty/blind-backward-no-queries-unwritten", "bf16", Way::no_queries_unwritten,
     "Writes no dk or dv for a sequence that has no queries."},
    {op, "faulty/blind-backward-masked-row", "f16", Way::masked_row,
     "Takes -inf from -inf for the dq of a row that a mask or bias hides wholly.", "default",
     stored_only},
    {op, "faulty/blind-backward-delta-of-128", "bf16", Way::delta_of_128,
     "Takes d from the first 128 columns of dy and y.", "default", stored_only},
    {op, "faulty/blind-backward-first-query-tile", "f16", Way::first_query_tile,
     "Rounds up to find the first causal query tile of each key tile but the first."},
    {op, "faulty/blind-backward-last-query-tile", "bf16", Way::last_query_tile,
     "Ends a key tile's queries one short of the window, which shows if that one starts a tile."},
    {op, "faulty/blind-backward-lse-in-16-bits", "f16", Way::lse_in_16_bits,
     "Stages lse in q's format.", "default", stored_only},
    {op, "faulty/blind-backward-alibi-unshifted", "f16", Way::alibi_unshifted,
     "Measures ALiBi's distance from the mask's diagonal, which is right only for bottom_right."},
    {op, "faulty/blind-backward-clamped-last-query", "bf16", Way::clamped_last_query,
     "Loads over 129 queries in clamped pairs, so an odd last one counts twice in dk and dv."},
    {op, "faulty/blind-backward-default-scale-in-dk", "f32", Way::default_scale_in_dk,
     "Multiplies dk by 1/sqrt(D), whatever the scale."},
    {op, "faulty/blind-backward-flushed-z", "f16", Way::flushed_z,
     "Flushes a z that is subnormal in f16."},
    {op, "faulty/blind-backward-dq-slots", "bf16", Way::dq_slots,
     "Keeps 64 slots for the key tiles' shares of dq, and later tiles overwrite them."},
};

}  // namespace

void add_attention_backward(std::vector<lastbit_kernel>& kernels) {
  add_variants<compute>(kernels, variants);
}

}  // namespace lastbit::blind
