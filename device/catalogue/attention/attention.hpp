#pragma once

#include <optional>
#include <vector>

#include "device/catalogue/call.hpp"
#include "device/runtime/matrix_unit/matrix_unit.hpp"

namespace lastbit::catalogue::attention {

// kernels.cpp describes each.
enum class Fault : std::uint8_t {
  none,
  // Which keys a query sees.
  diagonal_hidden,
  next_key_visible,
  diagonal_tile_skipped,
  always_top_left,
  aligned_to_all_keys,
  query_position_wraps,
  window_left_short,
  window_left_long,
  window_right_short,
  window_right_long,
  zero_window_is_open,
  window_overrides_causal,
  window_tile_skipped,
  start_exclusive,
  start_rounded_down,
  end_inclusive,
  end_is_length,
  first_batch_range,
  lone_last_key,
  keys_past_1024,
  first_head_mask,
  first_batch_mask,
  bias_by_key_head,
  huge_bias_hides,
  interleaved_heads,
  // How hidden keys are hidden.
  mask_subtracts_10000,
  mask_is_finite,
  padding_key_counts,
  stored_values_leak,
  masked_values_leak,
  // Scores.
  bf16_scale,
  f32_scale,
  padded_depth_scale,
  zero_scale_is_default,
  narrow_scaled_q,
  narrow_scores,
  tf32_inputs,
  depth_tail,
  depth_past_128,
  bias_scaled,
  narrow_bias,
  bias_not_in_base_2,
  nan_score_ignored,
  // The softmax.
  no_maximum,
  maximum_starts_at_zero,
  maximum_starts_finite,
  maximum_before_scale,
  fused_maximum,
  output_not_rescaled,
  small_rise_ignored,
  late_rise_ignored,
  fast_exp,
  f32_exp,
  small_weights_skipped,
  bf16_weights,
  f16_weights,
  truncated_weights,
  narrow_accumulator,
  narrow_denominator,
  denominator_epsilon,
  // Splits.
  bf16_partials,
  splits_not_rescaled,
  empty_split_is_nan,
  racing_splits,
  // Results.
  lse_in_base_2,
  narrow_lse,
  empty_lse_is_zero,
  empty_row_is_nan,
  empty_row_unwritten,
  // Seen only under a strict contract.
  nan_in_empty_tile,
  maximum_shared
};

inline constexpr Index untiled = Index{1} << 40;

struct Recipe {
  Fault fault = Fault::none;
  Slip slip = Slip::none;
  Index tile = 64;  // keys for each step of the online softmax
  Index splits = 1;
  bool base_2 = false;
  bool backward = false;
  bool rounds_weights = false;        // to the input format, before they meet v
  bool sums_rounded_weights = false;  // for the denominator too
  bool normalises_first = false;      // divides the weights, not the sums; needs `untiled`
  bool scales_q = false;
  bool in_f64 = false;
  std::optional<matrix_unit::Model> unit;  // for both products; needs `rounds_weights`
};

struct Row {
  Index batch;
  Index head;
  Index query;
};

struct Key {
  Index position;
  double bias;              // -inf for a hidden key that a faulty kernel still reads
  bool is_padding = false;  // past the last key, and loaded as zeros
};

// Decides which keys each query sees.
class Visibility {
 public:
  Visibility(const Call& call, Fault fault);

  Index key_head(Index head) const;
  // Replaces `keys` with the row's, in order.
  void list_keys(const Row& row, std::vector<Key>& keys) const;

 private:
  // Keys in [first, end).
  struct Range {
    Index first;
    Index end;
  };

  Range stored(Index batch) const;
  Range reachable(const Row& row, Range range) const;
  void add_hidden(Index position, double bias, std::vector<Key>& keys) const;

  Fault fault_;
  View mask_, bias_, start_, end_;
  Index query_heads_, key_heads_, queries_, keys_;
  bool causal_, from_end_;
  Index left_ = -1;
  Index right_ = -1;
};

void run(const Call& call, const Recipe& recipe);

}  // namespace lastbit::catalogue::attention
