#include "reference/ops/attention/signature.hpp"

#include <cmath>
#include <mutex>

#include "reference/core/error.hpp"

namespace lastbit {
namespace {

using Keys = AttentionLayout::Keys;

const Tensor* find(const NamedInputs& given, std::string_view name) {
  const auto found = given.find(name);
  return found == given.end() ? nullptr : found->second;
}

// The axes of q and of k, and then those of y and of v.
std::array<std::string_view, 4> axes_in(const AttentionLayout& layout) {
  using Pair = std::array<std::string_view, 2>;
  const Pair queries = layout.packed_queries ? Pair{"T Hq D", "T Hq Dv"}
                       : layout.heads_last   ? Pair{"B Sq Hq D", "B Sq Hq Dv"}
                                             : Pair{"B Hq Sq D", "B Hq Sq Dv"};
  const Pair pages = layout.heads_last ? Pair{"pages P Hkv D", "pages P Hkv Dv"}
                                       : Pair{"pages Hkv P D", "pages Hkv P Dv"};
  const Pair keys = layout.keys == Keys::packed  ? Pair{"Tk Hkv D", "Tk Hkv Dv"}
                    : layout.keys == Keys::paged ? pages
                    : layout.heads_last          ? Pair{"B Sk Hkv D", "B Sk Hkv Dv"}
                                                 : Pair{"B Hkv Sk D", "B Hkv Sk Dv"};
  const int last = layout.value_size ? 1 : 0;
  return {queries[0], keys[0], queries.at(last), keys.at(last)};
}

std::vector<AxisSpec> axis_specs(const AttentionLayout& layout) {
  using enum AxisRole;
  std::vector<AxisSpec> axes = {
      {"B", batch},
      {.name = "Hq", .role = independent, .multiple_of = "Hkv", .noun = "heads"},
      {"Hkv", independent},
      {layout.packed_queries ? "T" : "Sq", positional}};
  if (layout.keys == Keys::paged)
    axes.insert(axes.end(), {{"pages", indexed}, {"P", indexed, 1}, {"W", reduced}});
  else
    axes.push_back({layout.keys == Keys::packed ? "Tk" : "Sk", reduced});
  axes.push_back({"D", reduced, 1});
  if (layout.value_size)
    axes.push_back(
        {.name = "Dv", .role = reduced, .least = 1, .option = "value_size", .otherwise = "D"});
  return axes;
}

Signature signature_in(const AttentionLayout& layout) {
  const auto [of_q, of_k, of_y, of_v] = axes_in(layout);
  const std::string_view of_lse = layout.packed_queries ? "T Hq" : "B Hq Sq";
  const bool paged = layout.keys == Keys::paged;
  std::vector<DType> key_types = types::wide();
  if (!layout.backward) std::ranges::copy(types::fp8(), std::back_inserter(key_types));
  Signature signature = {.axes = axis_specs(layout),
                         .inputs = {{"q", of_q, types::wide()},
                                    {"k", of_k, key_types},
                                    {.name = "v", .axes = of_v, .type_of = "k"}}};
  const auto add = [&](std::string_view name, std::string_view axes, std::vector<DType> types,
                       bool broadcasts = false) -> InputSpec& {
    return signature.inputs.emplace_back(InputSpec{.name = name,
                                                   .axes = axes,
                                                   .types = std::move(types),
                                                   .optional = true,
                                                   .broadcasts = broadcasts});
  };
  const auto add_offsets = [&](std::string_view name, std::string_view counted) {
    InputSpec& spec = add(name, "B+1", types::counts());
    spec.counts = counted;
    spec.offsets = spec.divides = true;
  };
  if (layout.backward) signature.inputs.push_back({.name = "dy", .axes = of_y, .type_of = "q"});
  if (layout.packed_queries) add_offsets("q_offsets", "T");
  if (layout.keys == Keys::packed) add_offsets("kv_offsets", "Tk");
  if (paged) add("block_table", "B W", types::counts()).indexes = "pages";
  if (!layout.packed_queries) {
    // With pages, the last axis is W*P long, which is checked apart.
    const std::string_view scores = paged ? "B Hq Sq keys" : "B Hq Sq Sk";
    add("mask", scores, {DType::boolean}, true);
    add("bias", scores, types::floats(), true);
  }
  for (const std::string_view name : {"kv_start", "kv_end"})
    add(name, "B", types::counts()).counts = layout.keys == Keys::dense ? "Sk" : "";
  add("alibi_slopes", "B Hq", {DType::f32}, true);
  add("sinks", "Hq", types::floats());
  if (layout.backward) {
    add("y", of_y, {}).type_of = "q";
    signature.inputs.back().needs = "lse";
    add("lse", of_lse, {DType::f32, DType::f64}).needs = "y";
    signature.outputs = {{"dq", of_q, "q"}, {"dk", of_k, "q"}, {"dv", of_v, "q"}};
    return signature;
  }
  for (const std::string_view name : {"k_scale", "v_scale"}) add(name, "B Hkv", {DType::f32}, true);
  signature.outputs = {
      {"y", of_y, "q"},
      {.name = "lse", .axes = of_lse, .type = "q", .at_least = DType::f32, .optional = true}};
  return signature;
}

}  // namespace

AttentionLayout AttentionLayout::of(const NamedInputs& given, bool backward, bool heads_last) {
  const auto has = [&](std::string_view name) { return find(given, name) != nullptr; };
  if (has("kv_offsets") && !has("q_offsets"))
    reject("tensor 'q_offsets' is missing; 'kv_offsets' needs it");
  if (has("kv_offsets") && has("block_table"))
    reject("tensors 'kv_offsets' and 'block_table' exclude each other: keys are packed or paged");
  for (const std::string_view name : {"mask", "bias"})
    if (has(name) && has("q_offsets"))
      reject("tensors '{}' and 'q_offsets' exclude each other: a packed batch has no {}", name,
             name);
  const Tensor* k = find(given, "k");
  const Tensor* v = find(given, "v");
  return {backward, heads_last, has("q_offsets"),
          has("kv_offsets")                 ? Keys::packed
          : has("block_table") && !backward ? Keys::paged
                                            : Keys::dense,
          k != nullptr && v != nullptr && k->rank() > 0 && v->rank() > 0 &&
              k->extent(-1) != v->extent(-1)};
}

const Signature& attention_signature(const AttentionLayout& layout) {
  static std::mutex mutex;
  static std::map<AttentionLayout, Signature> known;
  const std::scoped_lock lock(mutex);
  const auto found = known.find(layout);
  return found != known.end() ? found->second : known[layout] = signature_in(layout);
}

void check_attention_features(const NamedInputs& given, std::optional<double> softcap) {
  const DType of_q = find(given, "q")->dtype();
  const DType of_k = find(given, "k")->dtype();
  if (of_k != of_q && (!is_fp8(of_k) || of_q == DType::f64))
    reject("tensor 'k' must be {}, not {}{}", name_of(of_q), name_of(of_k),
           is_fp8(of_k) ? "; FP8 keys need a 'q' in f32, f16 or bf16" : "");
  for (const std::string_view name : {"k_scale", "v_scale", "alibi_slopes"}) {
    const Tensor* tensor = find(given, name);
    if (tensor != nullptr && name != "alibi_slopes" && of_q == DType::f64)
      reject("tensor '{}' needs a 'q' in f32, f16 or bf16, not f64", name);
    for (Index i = 0; tensor != nullptr && i < tensor->size(); ++i)
      if (!std::isfinite(tensor->at(i)))
        reject("{}{} is {}, but must be finite", name, to_string(unravel(i, tensor->shape())),
               tensor->at(i));
  }
  if (softcap && !(*softcap > 0 && std::isfinite(*softcap)))
    reject("parameter 'softcap' must be null, or positive and finite, not {}", *softcap);
}

}  // namespace lastbit
