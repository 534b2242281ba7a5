#include <algorithm>
#include <cmath>

#include "reference/core/error.hpp"
#include "reference/ops/attention/attention.hpp"
#include "reference/ops/attention/broadcast_row.hpp"
#include "reference/ops/attention/signature.hpp"

namespace lastbit {

namespace {

// Of a tensor that broadcasts to two axes.
double broadcast_at(const Tensor& tensor, Index row, Index column) {
  const Index columns = tensor.rank() == 0 ? 1 : tensor.extent(-1);
  return tensor.at((tensor.size() == columns ? 0 : row * columns) + (columns == 1 ? 0 : column));
}

}  // namespace

const Signature& attention_signature() { return attention_signature(AttentionLayout()); }

Shape validate(const AttentionProblem& problem) {
  const NamedInputs given = {{"q", &problem.q},
                             {"k", &problem.k},
                             {"v", &problem.v},
                             {"mask", problem.mask},
                             {"bias", problem.bias},
                             {"kv_start", problem.kv_start},
                             {"kv_end", problem.kv_end},
                             {"k_scale", problem.k_scale},
                             {"v_scale", problem.v_scale},
                             {"alibi_slopes", problem.alibi_slopes},
                             {"sinks", problem.sinks}};
  const BoundAxes bound = attention_signature(AttentionLayout::of(given, false, false)).bind(given);
  check_attention_features(given, problem.softcap);
  validate_parameters(problem);
  return bound.shape_of("y");
}

void validate_parameters(const AttentionProblem& problem) {
  if (problem.scale && !std::isfinite(*problem.scale))
    reject("scale must be finite, not {}", *problem.scale);
  if (problem.window.left < -1 || problem.window.right < -1)
    reject("window [{}, {}] has a side below -1", problem.window.left, problem.window.right);
}

bool AttentionProblem::is_plain() const {
  return k_scale == nullptr && v_scale == nullptr && alibi_slopes == nullptr && sinks == nullptr &&
         !softcap && k.dtype() == q.dtype() && value_depth() == depth();
}

double AttentionProblem::scale_at(const Tensor* scales, Index head) const {
  return scales == nullptr ? 1 : broadcast_at(*scales, head / key_heads(), head % key_heads());
}

double AttentionProblem::slope_of(const QueryRow& row) const {
  return alibi_slopes == nullptr ? 0 : broadcast_at(*alibi_slopes, row.batch, row.head);
}

// A float times a distance below 2^29 is exact.
void AttentionProblem::alibi_from(const QueryRow& row, Index first_key,
                                  std::span<double> out) const {
  const double slope = slope_of(row);
  const Index centre = row.query + stored_keys(row.batch).end - queries() - first_key;
  for (Index j = 0; j < std::ssize(out); ++j)
    out[j] = 0 - slope * static_cast<double>(std::abs(centre - j));
}

KeyRange AttentionProblem::stored_keys(Index batch) const {
  const Index first = kv_start != nullptr ? static_cast<Index>(kv_start->at(batch)) : 0;
  const Index end = kv_end != nullptr ? static_cast<Index>(kv_end->at(batch)) : keys();
  return {std::min(first, end), end};
}

KeyRange AttentionProblem::reachable_keys(const QueryRow& row) const {
  const KeyRange stored = stored_keys(row.batch);
  const bool from_end =
      causal == Causal::bottom_right || (causal == Causal::none && window_from_end);
  const Index centre = row.query + (from_end ? stored.end - queries() : 0);
  // A side this long is open, and a longer one could overflow.
  const auto reach = [open = keys() + queries()](Index side) {
    return side < 0 ? open : std::min(side, open);
  };
  const Index last = centre + (causal == Causal::none ? reach(window.right) : 0);
  const Index first = std::clamp(centre - reach(window.left), stored.first, stored.end);
  return {first, std::clamp(last + 1, first, stored.end)};
}

void AttentionProblem::key_biases(const QueryRow& row, std::span<double> out) const {
  key_biases_from(row, 0, out);
}

void AttentionProblem::key_biases_from(const QueryRow& row, Index first_key,
                                       std::span<double> out) const {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const auto [first, end] = reachable_keys(row).within({first_key, first_key + std::ssize(out)});
  std::ranges::fill(out.first(first - first_key), hidden);
  std::ranges::fill(out.subspan(end - first_key), hidden);
  if (first == end) return;
  const std::span<double> reachable = out.subspan(first - first_key, end - first);
  if (bias == nullptr)
    std::ranges::fill(reachable, 0);
  else if (const BroadcastRow biases(*bias, row); biases.step == 0)
    std::ranges::fill(reachable, bias->at(biases.first));
  else
    bias->read(biases.first + first, reachable);
  if (mask == nullptr) return;
  const BroadcastRow flags(*mask, row);
  const std::byte* keeps = mask->bytes().data() + flags.first;
  for (Index j = first; j < end; ++j)
    if (keeps[j * flags.step] == std::byte{0}) out[j - first_key] = hidden;
}

}  // namespace lastbit
