#include "conformance/generate/shapes.hpp"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "conformance/io/embedded.hpp"
#include "conformance/io/files.hpp"
#include "conformance/io/toml_table.hpp"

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
  element_count(sizes);
  return sizes;
}

void design(const SizedSuite& sized) {
  const std::string_view op = sized.suite.op();
  if (op == "attention") return design_sized_attention(sized);
  if (op.starts_with("fp8_gemm")) return design_sized_gemm(sized);
  sized.require_fits(sized.sizes);
  if (op.starts_with("beta")) return design_sized_beta(sized);
  design_sized_slices(sized);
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
    design({suite, lower_case(shape) + "_" + layer.name, layer.sizes, given});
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
