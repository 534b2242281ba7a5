#pragma once

#include "reference/core/signature.hpp"

namespace lastbit {

// How the tensors of attention, or of its backward pass, are laid out.
struct AttentionLayout {
  enum class Keys : std::uint8_t { dense, paged, packed };

  bool backward = false;
  bool heads_last = false;  // the order bshd
  bool packed_queries = false;
  Keys keys = Keys::dense;
  bool value_size = false;  // v has a last axis of its own

  // The layout that those tensors say they have. Throws InputError if they contradict each other.
  static AttentionLayout of(const NamedInputs& given, bool backward, bool heads_last);
  auto operator<=>(const AttentionLayout&) const = default;
};

const Signature& attention_signature(const AttentionLayout& layout);

// The rules on formats and values that no signature can state. The tensors must have been bound.
void check_attention_features(const NamedInputs& given, std::optional<double> softcap);

}  // namespace lastbit
