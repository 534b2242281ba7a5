#include "conformance/generate/shapes.hpp"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "conformance/generate/fit.hpp"
#include "conformance/io/embedded.hpp"
#include "conformance/io/files.hpp"
#include "conformance/io/toml_table.hpp"
#include "reference/core/slices.hpp"

namespace lastbit {
namespace {

// The generators hold a tensor in f64, so this is 2 GiB of it.
constexpr Index most_elements = Index{1} << 28;
constexpr std::size_t most_axes = 8;
constexpr std::string_view model_folder = "data/shapes/";
constexpr std::string_view model_extension = ".toml";

ModelWidths model_named(const std::string& name) {
  position_of("shape", name, model_names());
  const std::string path = fmt::format("{}{}{}", model_folder, name, model_extension);
  ModelWidths model;
  TomlTable::parse(embedded_files().at(path), path, [&](TomlTable& table) {
    table.format(1);
    table.read("hidden_size", model.hidden_size, 1, most_elements);
    table.read("intermediate_size", model.intermediate_size, 1, most_elements);
    table.read("moe_intermediate_size", model.moe_intermediate_size, 1, most_elements);
    table.read("num_attention_heads", model.num_attention_heads, 1, most_elements);
    table.read("num_key_value_heads", model.num_key_value_heads, 1, most_elements);
    table.read("head_dim", model.head_dim, 1, most_elements);
    table.read("sliding_window", model.sliding_window, 1, most_elements);
    table.read("qk_nope_head_dim", model.qk_nope_head_dim, 1, most_elements);
    table.read("qk_rope_head_dim", model.qk_rope_head_dim, 1, most_elements);
    table.read("v_head_dim", model.v_head_dim, 1, most_elements);
    table.read("kv_lora_rank", model.kv_lora_rank, 1, most_elements);
    table.read("query_pre_attn_scalar", model.query_pre_attn_scalar, 1, most_elements);
    table.read("attn_logit_softcapping", model.attn_logit_softcapping, 1, most_elements);
    table.read("attention_sinks", model.attention_sinks);
  });
  return model;
}

std::vector<Layer> layers_of(const ModelWidths& model, std::string_view op) {
  const Operation& operation = operation_named(op);
  std::vector<Layer> layers;
  if (operation.layers != nullptr) layers = operation.layers(model);
  std::erase_if(layers, [](const Layer& layer) { return std::ranges::count(layer.sizes, 0) > 0; });
  return layers;
}

Shape sizes_from(std::string_view text) {
  Shape sizes;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find_first_of("xX,", start), text.size());
    Index& size = sizes.emplace_back();
    const auto [stop, error] = std::from_chars(text.data() + start, text.data() + end, size);
    if (error != std::errc() || stop != text.data() + end || size < 1)
      reject("sizes must be positive integers joined by x, such as 64x4096x1024");
    start = end + 1;
  }
  if (sizes.size() > most_axes) reject("has more than {} axes", most_axes);
  return sizes;
}

bool has_any_rank(const Signature& signature) { return signature.inputs[0].axes.starts_with('*'); }

// A shape has a length for each axis of the signature, or is that of a first input of any rank.
Limits limits_for(const SizedSuite& sized, const Operation& operation) {
  const Signature& signature = *operation.signature;
  Sizes sizes;
  if (has_any_rank(signature)) {
    sized.require_fits(sized.sizes);
    const Names axes = axis_names(signature.inputs[0].axes);
    Index rest = element_count(sized.sizes);
    if (signature.placed_by.empty()) {
      if (sized.sizes.size() + 1 < axes.size())
        reject("{} takes {}", operation.name, describe_axes(signature.inputs[0].axes));
      for (std::size_t i = 1; i < axes.size(); ++i)
        rest /= sizes[std::string(axes.end()[-i])] = sized.sizes.end()[-i];
    } else {
      const auto place = sized.given.find(signature.placed_by);
      const Slices slices(sized.sizes,
                          place == sized.given.end() ? -1 : std::get<Index>(place->second));
      sizes[std::string(axes.back())] = slices.length;
      rest = slices.count();
    }
    sizes[std::string(axes.front())] = rest;
  } else {
    Names axes;
    for (const AxisSpec& axis : signature.axes)
      if (!Form().is_idle(axis)) axes.push_back(axis.name);
    // A leading axis that a case may lack may be left out here too.
    const std::string_view words = signature.inputs[0].axes;
    if (words.starts_with(fmt::format("{}?", axes[0])) && sized.sizes.size() != axes.size()) {
      sizes[std::string(axes[0])] = 1;
      axes.erase(axes.begin());
    }
    sized.require_axes(fmt::format("{}", fmt::join(axes, "x")));
    for (std::size_t i = 0; i < axes.size(); ++i) sizes[std::string(axes[i])] = sized.sizes[i];
    for (const AxisSpec& axis : signature.axes)
      if (!axis.multiple_of.empty() &&
          sizes[std::string(axis.name)] % sizes[std::string(axis.multiple_of)] != 0)
        reject("{} must divide {}", axis.multiple_of, axis.name);
    add_ratios(signature, sizes);
    const auto require_fits = [&](const auto& tensor) {
      Shape shape;
      for (const std::string_view axis : axis_names(tensor.axes))
        if (sizes.contains(axis)) shape.push_back(sizes[std::string(axis)]);
      if (!tensor.optional) sized.require_fits(shape);
    };
    std::ranges::for_each(signature.inputs, require_fits);
    std::ranges::for_each(signature.outputs, require_fits);
    for (const Index length : sized.sizes) sized.require_fits({length});
  }
  if (sized.layer != nullptr)
    sizes.insert(sized.layer->lengths.begin(), sized.layer->lengths.end());
  Limits limits;
  for (const auto& [axis, length] : sizes) limits.sizes[axis].values = {length};
  return limits;
}

// The recipe's design at that shape and with those parameters, unless it needs others.
std::optional<Recipe> at_shape(const SizedSuite& sized, const Limits& limits,
                               const Recipe& recipe) {
  if (!recipe.pattern || recipe.traits.spread) return std::nullopt;
  const Operation& operation = operation_named(recipe.op);
  Pattern pattern = *recipe.pattern;
  for (auto& [name, need] : pattern.needs.sizes)
    if (limits.sizes.contains(name)) {
      const std::optional<Index> length = best_length(need, limits.of(name));
      if (!length) return std::nullopt;
      need = need::exactly(*length);
    }
  if (has_any_rank(*operation.signature)) pattern.shape = sized.sizes;
  for (const ParamSpec& spec : operation.params) {
    std::vector<ParamValue>& values = pattern.needs.options[std::string(spec.name)];
    const auto given = sized.given.find(spec.name);
    // The shape says which axis is which, so a design may not move them.
    if (given == sized.given.end() && spec.name != operation.signature->placed_by) continue;
    const ParamValue value = given == sized.given.end() ? spec.initial : given->second;
    // A design that can do with the default is not about this parameter.
    if (std::ranges::count(values, value) + std::ranges::count(values, spec.initial) == 0)
      return std::nullopt;
    values = {value};
  }
  Recipe shaped = recipe;
  if (sized.layer != nullptr && !sized.layer->feature.empty()) {
    const std::string_view feature = sized.layer->feature;
    std::erase(pattern.needs.options.find(feature)->second, no_input);
    if (recipe.traits.feature.empty() && std::ranges::count(operation.features, feature) > 0)
      shaped.traits.feature = feature;
  }
  const Form form = Fitter(operation, pattern).wanted();
  if (cost_of(operation, form).elements > most_elements || legal_form(recipe, form) != form)
    return std::nullopt;
  const std::string_view id = recipe.id;
  const std::size_t name = recipe.op.size() + name_of(recipe.dtype).size() + 2;
  pattern.id = id_of(operation, recipe.dtype,
                     fmt::format("{}_{}", sized.label, id.substr(name, id.find('-', name) - name)),
                     form.options);
  shaped.pattern = std::make_shared<Pattern>(std::move(pattern));
  return in_form(shaped, form);
}

// A case of the user's size can be costly, so the smoke tier has one of each design. They take the
// choices of the parameters in turn, and the standard tier has the rest.
void design(const SizedSuite& sized) {
  const Operation& operation = operation_named(sized.suite.op());
  const Limits limits = limits_for(sized, operation);
  std::vector<Recipe> usual;
  Suite suite(operation, sized.suite.dtype(), usual);
  operation.design(suite);
  std::vector<Recipe> recipes;
  std::map<std::string, std::vector<std::size_t>> in_smoke;
  for (const Recipe& recipe : usual) {
    std::optional<Recipe> shaped = at_shape(sized, limits, recipe);
    if (!shaped || std::ranges::any_of(recipes, [&](const Recipe& other) {
          return other.id == shaped->id ||
                 (other.design == shaped->design && other.form == shaped->form);
        }))
      continue;
    if (shaped->traits.tier == Tier::smoke) in_smoke[shaped->design].push_back(recipes.size());
    recipes.push_back(std::move(*shaped));
  }
  std::size_t turn = 0;
  for (const auto& [name, members] : in_smoke) {
    const std::size_t kept = recipes[members[0]].traits.ordinary ? 0 : turn++ % members.size();
    for (const std::size_t member : members)
      if (Traits& traits = recipes[member].traits; member != members[kept] && !traits.each_choice) {
        traits.tier = Tier::standard;
        traits.ordinary = false;
      }
  }
  for (Recipe& recipe : recipes) sized.suite.add(std::move(recipe));
}

void design_shape(Suite& suite, const std::string& shape, bool op_was_named, const Params& params) {
  if (shape.find_first_of("0123456789-") == 0) {
    if (!op_was_named) reject("sizes mean something else to each operation, so give --op");
    const Shape sizes = sizes_from(shape);
    return design({suite, fmt::format("{}", fmt::join(sizes, "x")), sizes, params});
  }
  const std::vector<Layer> layers = layers_of(model_named(lower_case(shape)), suite.op());
  if (layers.empty() && op_was_named) reject("this model has no shapes for {}", suite.op());
  for (const Layer& layer : layers) {
    Params given = params;
    given.insert(layer.params.begin(), layer.params.end());
    design({suite, lower_case(shape) + "_" + layer.name, layer.sizes, given, &layer});
  }
}

}  // namespace

void design_shapes(Suite& suite, const Selection& selection, const Params& params) {
  std::set<std::string> seen;
  for (const std::string& shape : selection.shapes) {
    std::string spelling = lower_case(shape);
    std::ranges::replace(spelling, ',', 'x');
    if (seen.insert(spelling).second)
      naming("--shape " + shape,
             [&] { design_shape(suite, shape, !selection.ops.empty(), params); });
  }
}

Names model_names() {
  Names names;
  for (const auto& [path, text] : embedded_files())
    if (path.starts_with(model_folder))
      names.push_back(path.substr(model_folder.size(),
                                  path.size() - model_folder.size() - model_extension.size()));
  return names;
}

std::string shape_help() {
  return fmt::format(
      "Your own sizes: MxNxK, BxMxNxK, BxHqxHkvxSqxSkxD, or the input's shape; --param then sets "
      "parameters. Or a model's: {}",
      fmt::join(model_names(), ", "));
}

void design_sized_slices(const SizedSuite& sized) { design(sized); }
void design_sized_beta(const SizedSuite& sized) { design(sized); }
void design_sized_gemm(const SizedSuite& sized) { design(sized); }
void design_sized_attention(const SizedSuite& sized) { design(sized); }

void SizedSuite::add(std::string_view design, Params params, Maker make, Traits traits) const {
  for (const auto& [name, value] : given) params[name] = value;
  suite.add(fmt::format("{}_{}", label, design), params, std::move(make), traits);
}

void SizedSuite::require_axes(std::string_view axes) const {
  if (std::ssize(sizes) != std::ranges::count(axes, 'x') + 1)
    reject("{} takes {}", suite.op(), axes);
}

void SizedSuite::require_fits(const Shape& tensor) const {
  if (element_count(tensor) > most_elements)
    reject("a tensor of shape {} has more than the limit of 2^28 elements", to_string(tensor));
}

}  // namespace lastbit
