#include <algorithm>
#include <cmath>

#include "reference/core/error.hpp"
#include "reference/ops/attention/attention.hpp"
#include "reference/ops/attention/broadcast_row.hpp"

namespace lastbit {

const Signature& attention_signature() {
  using enum AxisRole;
  constexpr std::string_view scores = "B Hq Sq Sk";
  static const Signature signature = {
      .axes = {{"B", batch},
               {.name = "Hq", .role = independent, .multiple_of = "Hkv", .noun = "heads"},
               {"Hkv", independent},
               {"Sq", positional},
               {"Sk", reduced},
               {"D", reduced, 1}},
      .inputs = {{"q", "B Hq Sq D", types::wide()},
                 {.name = "k", .axes = "B Hkv Sk D", .type_of = "q"},
                 {.name = "v", .axes = "B Hkv Sk D", .type_of = "q"},
                 {.name = "mask",
                  .axes = scores,
                  .types = {DType::boolean},
                  .optional = true,
                  .broadcasts = true},
                 {.name = "bias",
                  .axes = scores,
                  .types = types::floats(),
                  .optional = true,
                  .broadcasts = true},
                 {.name = "kv_start",
                  .axes = "B",
                  .types = types::counts(),
                  .optional = true,
                  .counts = "Sk"},
                 {.name = "kv_end",
                  .axes = "B",
                  .types = types::counts(),
                  .optional = true,
                  .counts = "Sk"}},
      .outputs = {{"y", "B Hq Sq D", "q"},
                  {.name = "lse",
                   .axes = "B Hq Sq",
                   .type = "q",
                   .at_least = DType::f32,
                   .optional = true}}};
  return signature;
}

Shape validate(const AttentionProblem& problem) {
  attention_signature().bind({{"q", &problem.q},
                              {"k", &problem.k},
                              {"v", &problem.v},
                              {"mask", problem.mask},
                              {"bias", problem.bias},
                              {"kv_start", problem.kv_start},
                              {"kv_end", problem.kv_end}});
  if (problem.scale && !std::isfinite(*problem.scale))
    reject("scale must be finite, not {}", *problem.scale);
  if (problem.window.left < -1 || problem.window.right < -1)
    reject("window [{}, {}] has a side below -1", problem.window.left, problem.window.right);
  return problem.q.shape();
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
