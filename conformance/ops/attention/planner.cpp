#include "conformance/ops/attention/planner.hpp"

#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/serve.hpp"

namespace lastbit {
namespace {

const Names broadcasts = {"bhqk", "b1qk", "11qk", "1hqk", "bh1k", "b11k", "111k"};

std::vector<ParamValue> broadcasts_from(std::string_view axes) {
  Names fitting = {axes};
  for (const std::string_view other : broadcasts)
    if (other != axes && std::ranges::equal(axes, other, [](char own, char more) {
          return own == '1' || own == more;
        }))
      fitting.push_back(other);
  return one_of(fitting);
}

// The tensors of a form, with harmless values.
AttentionDraft draft_of(const Form& form, DType dtype, bool backward) {
  const AttentionSize size = {form.size("B"),  form.size("Hq"), form.size("Hkv"),
                              form.size("Sq"), form.size("Sk"), form.size("D")};
  // The designs divide by the scale that they aim at, so a zero will not do.
  const auto* scale = std::get_if<double>(&form.option("scale"));
  const auto* window = std::get_if<std::vector<Index>>(&form.option("window"));
  AttentionDraft draft = {
      .size = size,
      .format = format_of(dtype),
      .scale =
          scale != nullptr && *scale != 0 ? *scale : 1 / std::sqrt(static_cast<double>(size.depth)),
      .causal = enum_named<Causal>("causal", form.text("causal"), causal_names),
      .window = window != nullptr ? Window{(*window)[0], (*window)[1]} : Window{},
      .first_batch = form.first("B")};
  draft.inputs["q"] =
      constant(dtype, {size.batches, size.query_heads, size.queries, size.depth}, 0.5);
  if (backward) draft.inputs["dy"] = draft.inputs["q"];
  for (const char* name : {"k", "v"})
    draft.inputs[name] =
        constant(dtype, {size.batches, size.key_heads, size.keys, size.depth}, 0.5);

  const std::string& type = form.text("bias_type");
  const DType bias_type = type == "f16"                          ? DType::f16
                          : type == "own" || dtype == DType::f64 ? dtype
                                                                 : DType::f32;
  for (const auto& [name, own_type] : {std::pair("mask", DType::boolean), {"bias", bias_type}}) {
    if (!form.has(name)) continue;
    Shape shape = draft.score_shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      if (form.text(name)[axis] == '1') shape[axis] = 1;
    draft.inputs[name] = constant(own_type, shape, 1);
  }
  for (const auto& [name, value] : {std::pair("kv_start", Index{0}), {"kv_end", size.keys}})
    if (form.has(name))
      draft.inputs[name] = constant(form.text("counts") == "i32" ? DType::i32 : DType::i64,
                                    {size.batches}, static_cast<double>(value));
  return draft;
}

Needs needs_of(const AttentionPlan& plan, DType dtype, bool backward) {
  AttentionPlan::Sizes sizes = plan.sizes;
  // A kernel of few queries, or without grouped heads, still gets as many rows.
  sizes.batches.makes_up_for = "Sq";
  sizes.key_heads.makes_up_for = "Hq/Hkv";
  Needs needs = {{{"B", sizes.batches},
                  {"Hkv", sizes.key_heads},
                  {"Hq/Hkv", sizes.group},
                  {"Sq", sizes.queries},
                  {"Sk", sizes.keys},
                  {"D", sizes.head_dim},
                  {"Dv", sizes.value_dim}},
                 plan.options};
  if (!backward) needs.sizes["P"] = sizes.page;
  for (auto& [name, values] : serving_options(dtype, backward))
    // A format that cannot have a feature leaves it out.
    if (!needs.options.contains(name) || values.size() == 1)
      needs.options[name] = std::move(values);
  const bool has_counts = std::ranges::any_of(
      Names{"kv_start", "kv_end"}, [&](auto name) { return plan.options.contains(name); });
  if (!plan.options.contains("bias")) needs.options["bias_type"] = one_of({"own"});
  const bool is_served =
      std::ranges::any_of(Names{"block_table", "q_offsets", "kv_offsets"},
                          [&](auto name) { return plan.options.contains(name); });
  needs.options["counts"] = (has_counts || is_served) && sizes.keys.wanted % 2 == 1
                                ? one_of({"i64", "i32"})
                                : one_of({"i32", "i64"});
  return needs;
}

std::vector<ParamValue> modes_of(const AttentionPlan& plan) {
  return plan.options.contains("causal") ? plan.options.at("causal")
                                         : one_of({causal_names.begin(), causal_names.end()});
}

}  // namespace

namespace attention_options {

AttentionOption mask(std::string_view axes) { return {"mask", broadcasts_from(axes)}; }
AttentionOption bias(std::string_view axes) { return {"bias", broadcasts_from(axes)}; }
AttentionOption bias_types(const Names& types) { return {"bias_type", one_of(types)}; }
AttentionOption kv_start() { return {"kv_start", one_of({"given"})}; }
AttentionOption kv_end() { return {"kv_end", one_of({"given"})}; }
AttentionOption scale(double value) { return {"scale", {value}}; }
AttentionOption causal(const Names& modes) { return {"causal", one_of(modes)}; }

AttentionOption window(Index left, Index right) {
  AttentionOption option = {"window", {std::vector{left, right}}};
  for (const Index other : {Index{0}, Index{-1}, left})
    if (left >= 0 && std::ranges::count(option.second, ParamValue(std::vector{left, other})) == 0)
      option.second.emplace_back(std::vector{left, other});
  return option;
}

AttentionOption with(std::string_view feature, std::size_t first) {
  std::vector<ParamValue> values =
      serving_options(DType::f32, feature == "y").find(feature)->second;
  values.erase(values.begin());
  std::ranges::rotate(values, values.begin() + static_cast<Index>(first % values.size()));
  return {std::string(feature), values};
}

AttentionOption if_taken(AttentionOption option) {
  option.second.push_back(std::holds_alternative<std::string>(option.second[0]) ? no_input
                                                                                : Null());
  return option;
}

}  // namespace attention_options

AttentionPlanner::AttentionPlanner(Suite& suite)
    : suite_(suite), backward_(suite.op() == "attention_backward") {
  using namespace attention_options;
  const auto up_to = [](Index first, Index most) { return need::between(1, first, most); };
  Needs needs = needs_of({{up_to(1, 8), up_to(1, 8), up_to(1, 16), up_to(128, 256), up_to(128, 256),
                           up_to(64, 256), up_to(16, 128), up_to(128, 256)}},
                         dtype(), backward_);
  for (const AttentionOption& option :
       {mask("1111"), bias("1111"), kv_start(), kv_end(), window(16, 16), scale(0.125)}) {
    std::vector<ParamValue>& values = needs.options[option.first] = if_taken(option).second;
    std::ranges::rotate(values, values.end() - 1);
  }
  needs.options["bias_type"] = one_of({"own", "wide", "f16"});
  needs.options["counts"] = one_of({"i32", "i64"});
  suite.plain(std::move(needs),
              [dtype = suite.dtype(), backward = backward_](Random& random, const Form& form) {
                return serve(random, draft_of(form, dtype, backward), form, true);
              });
}

void AttentionPlanner::add(std::string_view variant, const AttentionPlan& plan,
                           const ParamValue& mode, Traits traits) {
  Needs needs = needs_of(plan, dtype(), backward_);
  std::vector<ParamValue>& modes = needs.options["causal"] = modes_of(plan);
  std::ranges::rotate(modes, std::ranges::find(modes, mode));
  suite_.add(
      variant, {}, std::move(needs),
      [steps = plan.steps, dtype = suite_.dtype(), backward = backward_](Random& random,
                                                                         const Form& form) {
        AttentionDraft draft = draft_of(form, dtype, backward);
        for (const char* name : {"q", "k", "v", "dy"})
          if (draft.inputs.contains(name))
            draft.inputs[name] =
                recycled(random, dtype, draft.inputs[name].shape(), [&] { return random.bell(); });
        for (const AttentionDesign& step : steps) step(random, draft);
        return serve(random, std::move(draft), form, false);
      },
      traits);
}

void AttentionPlanner::once(std::string_view variant, const AttentionPlan& plan, Traits traits) {
  const std::vector<ParamValue> modes = modes_of(plan);
  add(variant, plan, modes[plan.options.contains("causal") ? 0 : turn_++ % modes.size()], traits);
}

void AttentionPlanner::each_mode(std::string_view variant, const AttentionPlan& plan,
                                 Traits traits) {
  for (const ParamValue& mode : modes_of(plan)) add(variant, plan, mode, traits);
}

void AttentionPlanner::on_other_paths(AttentionPlan plan, Traits traits) {
  const auto resize = [](Need& need, Index length) {
    need.wanted = std::clamp(length, need.least, need.most);
  };
  AttentionPlan::Sizes& sizes = plan.sizes;
  // With few queries, a top-left mask would leave out most keys.
  plan.options.insert(attention_options::causal(turn_++ % 2 == 0
                                                    ? Names{"none", "bottom_right", "top_left"}
                                                    : Names{"bottom_right", "none", "top_left"}));
  resize(sizes.key_heads, 1);
  resize(sizes.group, 1);
  resize(sizes.queries, 128);
  resize(sizes.keys, sizes.batches.wanted > 1 ? 256 : 512);
  resize(sizes.head_dim, 64);
  once("on_whole_tiles", plan, traits);
  resize(sizes.group, 8);
  resize(sizes.queries, 1);
  resize(sizes.keys, sizes.batches.wanted > 1 ? 2100 : 4224);
  once("in_a_long_cache", plan, traits);
}

void design_attention(Suite& suite) {
  AttentionPlanner planner(suite);
  design_attention_values(planner);
  design_attention_masks(planner);
  design_attention_sizes(planner);
  design_attention_serving(planner);
}

}  // namespace lastbit
