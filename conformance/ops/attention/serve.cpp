#include "conformance/ops/attention/serve.hpp"

#include <cstring>
#include <numeric>
#include <utility>

#include "conformance/generate/rows.hpp"
#include "conformance/model/names.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

double real(Index value) { return static_cast<double>(value); }

bool packs_queries(const Form& form) { return form.has("q_offsets") || form.has("kv_offsets"); }

// Columns past the last are the first ones again, in another order and with the other sign.
Tensor with_width(const Tensor& tensor, Index width) {
  Shape shape = tensor.shape();
  const Index own = std::exchange(shape.back(), width);
  return tabulate(tensor.dtype(), shape, [&](Index flat) {
    const Index turn = flat % width / own;
    return tensor.at(flat / width * own + (flat % width + turn) % own) * (turn % 2 == 0 ? 1 : -1);
  });
}

// The heads and the sequences have scales of their own, and none is a power of two.
void quantise(AttentionDraft& draft, const Form& form, const std::string& name) {
  const std::string scale_name = name + "_scale";
  if (!form.has("fp8_kv") && !form.has(scale_name)) return;
  Tensor& tensor = draft.inputs.at(name);
  const DType type = form.has("fp8_kv") ? format_named(form.text("fp8_kv")) : tensor.dtype();
  const Row values = tensor.values();
  Tensor scales = constant(DType::f32, {1}, 1);
  if (form.has(scale_name)) {
    double largest = 0x1p-40;
    for (const double value : values)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    const double base =
        is_fp8(type) ? std::min(largest, 0x1p40) / std::min(format_of(type).max, 448.0) : 0.7;
    const std::string& axes = form.text(scale_name);
    const Shape shape = axes == "bh" ? Shape{draft.size.batches, draft.size.key_heads}
                                     : Shape{axes == "h" ? draft.size.key_heads : 1};
    scales = draft.inputs[scale_name] = tabulate(DType::f32, shape, [&](Index i) {
      return base * (1.1 + 0.37 * real((i + (name == "v" ? 2 : 0)) % 5));
    });
  }
  const Index per_head = draft.size.keys * tensor.extent(3);
  tensor = tabulate(type, Shape(tensor.shape()), [&](Index flat) {
    return values[flat] / scales.at(flat / per_head % scales.size());
  });
}

void add_scores(AttentionDraft& draft, const Form& form) {
  const Index heads = draft.size.query_heads;
  if (form.has("alibi_slopes"))
    draft.inputs["alibi_slopes"] = tabulate(
        DType::f32,
        form.text("alibi_slopes") == "h" ? Shape{heads} : Shape{draft.size.batches, heads},
        [](Index i) { return std::array{0.35, 0.0625, 0.011, 0.7, 0.0023, 0.17, 0.0004}[i % 7]; });
  if (!form.has("sinks")) return;
  // Most weigh about as much as all the keys. One is past exp's range, and one has no weight.
  const double all_keys = 0.7 * std::ilogb(real(draft.size.keys + 1));
  const Row sinks = {all_keys + 0.9, 0.3, all_keys + 3.3, -1.7, 95, all_keys - 1.2, -110};
  draft.inputs["sinks"] = tabulate(form.text("sinks") == "own" ? draft.format.dtype : DType::f32,
                                   {heads}, [&](Index i) { return sinks[i % sinks.size()]; });
}

class Server {
 public:
  Server(Random& random, AttentionDraft& draft, const Form& form)
      : random_(random),
        draft_(draft),
        form_(form),
        inputs_(draft.inputs),
        size_(draft.size),
        queries_(draft.serving.queries),
        keys_(draft.serving.keys) {
    if (queries_.empty() || !packs_queries(form)) queries_.assign(size_.batches, size_.queries);
    if (keys_.empty()) keys_.assign(size_.batches, size_.keys);
  }

  Tensors finish() && {
    end_ranges();
    for (const char* name : {"q", "dy"})
      if (inputs_.contains(name) && packs_queries(form_)) pack(name, queries_, "q_offsets");
    for (const char* name : {"k", "v"})
      if (form_.has("kv_offsets")) pack(name, keys_, "kv_offsets");
    if (form_.has("block_table")) page();
    for (const char* name : {"q", "k", "v", "dy"})
      if (inputs_.contains(name) && inputs_[name].rank() == 4 && form_.text("order") == "bshd")
        swap_heads(name);
    return std::move(inputs_);
  }

 private:
  DType counts() const { return form_.text("counts") == "i32" ? DType::i32 : DType::i64; }

  void end_ranges() {
    if (form_.has("block_table"))
      inputs_.try_emplace("kv_end", constant(counts(), {size_.batches}, real(size_.keys)));
    for (const char* name : {"kv_start", "kv_end"})
      for (Index i = 0; inputs_.contains(name) && i < size_.batches; ++i)
        inputs_[name].set(i, std::min(inputs_[name].at(i), real(keys_[i])));
  }

  // [B,H,S,D] as [T,H,D], with the first rows of each sequence.
  Tensor packed(const Tensor& dense, const std::vector<Index>& lengths, const Shape& shape) const {
    Tensor result(dense.dtype(), shape);
    const Index bytes = dense.extent(3) * size_of(dense.dtype());
    std::byte* to = result.bytes().data();
    for (Index batch = 0; batch < size_.batches; ++batch)
      for (Index row = 0; row < lengths[batch]; ++row)
        for (Index head = 0; head < dense.extent(1); ++head)
          to = std::copy_n(
              &dense.bytes()[((batch * dense.extent(1) + head) * dense.extent(2) + row) * bytes],
              bytes, to);
    return result;
  }

  void pack(const char* name, const std::vector<Index>& lengths, const char* offsets) {
    Index total = 0;
    inputs_[offsets] = tabulate(counts(), {size_.batches + 1}, [&](Index i) {
      return real(total += i == 0 ? 0 : lengths[i - 1]);
    });
    Tensor& tensor = inputs_[name];
    tensor = packed(tensor, lengths, {total, tensor.extent(1), tensor.extent(3)});
  }

  // Pages count as sequences here.
  void swap_heads(const char* name) {
    const Tensor& dense = inputs_[name];
    Tensor result(dense.dtype(),
                  {dense.extent(0), dense.extent(2), dense.extent(1), dense.extent(3)});
    const Index bytes = dense.extent(3) * size_of(dense.dtype());
    for (Index row = 0, heads = dense.extent(1), length = dense.extent(2);
         row * dense.extent(3) < dense.size(); ++row)
      std::memcpy(&result.bytes()[((row / length / heads * length + row % length) * heads +
                                   row / length % heads) *
                                  bytes],
                  &dense.bytes()[row * bytes], bytes);
    inputs_[name] = std::move(result);
  }

  KeyRange stored(Index batch) const {
    const Index end = inputs_.at("kv_end").index_at(batch);
    return {
        inputs_.contains("kv_start") ? std::min(inputs_.at("kv_start").index_at(batch), end) : 0,
        end};
  }

  Tensor cache_of(const Tensor& dense, const Row& order, Index slots, double stale) const {
    const Index page = form_.size("P");
    const AttentionDraft::Serving& serving = draft_.serving;
    Tensor cache = recycled(
        random_, dense.dtype(), {std::ssize(order), size_.key_heads, page, dense.extent(3)},
        [&] { return serving.nan_tails ? not_a_number : stale * random_.bell(); });
    const Index bytes = dense.extent(3) * size_of(dense.dtype());
    for (Index batch = 0; batch < size_.batches; ++batch)
      for (Index head = 0; head < size_.key_heads; ++head) {
        const KeyRange keys = serving.nan_tails ? stored(batch) : KeyRange{0, keys_[batch]};
        for (Index key = keys.first; key < keys.end; ++key) {
          const auto own = static_cast<Index>(order[batch * slots + key / page]);
          std::memcpy(&cache.bytes()[((own * size_.key_heads + head) * page + key % page) * bytes],
                      &dense.bytes()[((batch * size_.key_heads + head) * size_.keys + key) * bytes],
                      bytes);
        }
      }
    return cache;
  }

  // The pages come in no order, and two are spare.
  void page() {
    const Index page = form_.size("P");
    const Index slots = std::max<Index>(divide_up(size_.keys, page), 1);
    Row order(size_.batches * slots + 2);
    std::iota(order.begin(), order.end(), 0);
    random_.shuffle(order);
    inputs_["k"] = cache_of(inputs_["k"], order, slots, 8);
    inputs_["v"] = cache_of(inputs_["v"], order, slots, 60);
    inputs_["block_table"] = tabulate(counts(), {size_.batches, slots}, [&](Index flat) {
      const Index slot = flat % slots;
      const KeyRange keys = stored(flat / slots);
      if (keys.size() == 0 || slot < keys.first / page || slot * page >= keys.end)
        return !draft_.serving.wild_entries ? order[flat] : slot % 2 == 0 ? -1 : 0x1p30;
      // The first sequence's whole pages are a prefix that the others share.
      return order[draft_.serving.shares_pages && (slot + 1) * page <= stored(0).end / 2 ? slot
                                                                                         : flat];
    });
    for (const char* name : {"mask", "bias"})
      if (inputs_.contains(name) && inputs_[name].extent(3) > 1)
        inputs_[name] = with_width(inputs_[name], slots * page);
  }

  Random& random_;
  const AttentionDraft& draft_;
  const Form& form_;
  Tensors& inputs_;
  const AttentionSize& size_;
  std::vector<Index> queries_;
  std::vector<Index> keys_;
};

// What a correctly rounding forward pass stores.
void add_stored(Tensors& inputs, const Form& form, bool harmless) {
  Case forward = {.op = "attention", .inputs = inputs};
  forward.inputs.erase("dy");
  for (const ParamSpec& spec : operation_named(forward.op).params)
    forward.params.emplace(spec.name, form.option(spec.name));
  if (harmless)
    for (const OutputSpec& spec : outputs_of(forward))
      inputs[spec.name] = constant(spec.dtype, spec.shape, spec.name == "y" ? 0.5 : 8);
  else
    for (auto& [name, truth] : truth_of(forward)) inputs[name] = std::move(truth.rounded);
}

}  // namespace

decltype(Needs::options) serving_options(DType dtype, bool backward) {
  const auto given = one_of({"none", "given"});
  decltype(Needs::options) options = {{"value_size", given},
                                      {"q_offsets", given},
                                      {"kv_offsets", given},
                                      {"alibi_slopes", one_of({"none", "bh", "h"})},
                                      {"sinks", one_of({"none", "f32", "own"})},
                                      {"softcap", {Null(), 30.0}},
                                      {"order", one_of({"bhsd", "bshd"})}};
  if (backward) {
    options["y"] = given;
    return options;
  }
  options["block_table"] = given;
  const bool wide = dtype == DType::f64;
  options["fp8_kv"] =
      one_of(wide ? Names{"none"} : Names{"none", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"});
  options["k_scale"] = options["v_scale"] =
      one_of(wide ? Names{"none"} : Names{"none", "bh", "1", "h"});
  return options;
}

Names brought_by_attention_option(std::string_view option, const ParamValue& value) {
  if (value == no_input) return {};
  return option == "block_table"  ? Names{"kv_end"}
         : option == "kv_offsets" ? Names{"q_offsets"}
                                  : Names();
}

bool is_impossible_attention(const Form& form) {
  return (form.has("kv_offsets") && form.has("block_table")) ||
         (packs_queries(form) && (form.has("mask") || form.has("bias")));
}

Tensors serve(Random& random, AttentionDraft draft, const Form& form, bool harmless) {
  for (const char* name : {"v", "dy"})
    if (form.has("value_size") && draft.inputs.contains(name))
      draft.inputs[name] = with_width(draft.inputs[name], form.size("Dv"));
  quantise(draft, form, "k");
  quantise(draft, form, "v");
  add_scores(draft, form);
  Tensors inputs = Server(random, draft, form).finish();
  if (form.has("y")) add_stored(inputs, form, harmless);
  return inputs;
}

}  // namespace lastbit
