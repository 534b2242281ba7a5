#include "conformance/io/case_file.hpp"

#include <sstream>

#include "conformance/io/numpy_file.hpp"
#include "conformance/model/params.hpp"

namespace lastbit {
namespace {

// Not "format", which PyTorch's own dumps set.
constexpr const char* format_key = "lastbit_format";

Tensors read_list(const std::string& list) {
  Tensors tensors;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t equals = item.find('=');
    const Path file = equals == std::string::npos ? item : item.substr(equals + 1);
    std::string name = equals == std::string::npos ? file.stem().string() : item.substr(0, equals);
    if (name.empty() || file.empty()) reject("{}: an item has no name or no file", list);
    std::optional<DType> bits_of;
    if (const std::size_t colon = name.find(':'); colon != std::string::npos) {
      bits_of = format_named(name.substr(colon + 1));
      name.resize(colon);
    }
    if (tensors.contains(name)) reject("{}: two files are named '{}'", list, name);
    tensors[name] = read_npy(file, bits_of);
  }
  return tensors;
}

}  // namespace

bool is_npy_list(const Path& path) {
  std::error_code absent;
  return path.extension() == ".npy" && path.string().find_first_of(",=") != std::string::npos &&
         !std::filesystem::exists(path, absent);
}

TensorFile read_tensors(const Path& path, std::string_view lone_name) {
  const std::string extension = lower_case(path.extension().string());
  TensorFile file;
  if (is_npy_list(path))
    file.tensors = read_list(path.string());
  else if (extension == ".npy")
    file.tensors[std::string(lone_name)] = read_npy(path);
  else if (extension == ".npz")
    file.tensors = read_npz(path);
  else
    file = read_safetensors(path);
  return file;
}

Metadata metadata_of(const Case& problem) {
  const auto name = [](Layout layout) {
    return std::string(layout_names[static_cast<std::size_t>(layout)]);
  };
  const bool mixed = problem.layout == Layout::mixed;
  Metadata metadata = {{format_key, std::to_string(case_format)},
                       {"op", problem.op},
                       {"params", to_json(problem.params)},
                       {"layout", name(mixed ? Layout::contiguous : problem.layout)}};
  Params layouts;
  for (const auto& [tensor, layout] : problem.layouts) layouts[tensor] = name(layout);
  if (mixed) metadata["layouts"] = to_json(layouts);
  if (problem.second_call) metadata["second_call"] = "true";
  return metadata;
}

Case case_from(TensorFile file, const CaseOverrides& overrides) {
  const auto entry = [&](const char* key, const std::string& absent) {
    return file.metadata.try_emplace(key, absent).first->second;
  };
  const std::string format = entry(format_key, "1");
  if (format != "1")
    reject("has case format '{:.20}', and this release reads format {}", format, case_format);

  Case problem;
  problem.op = overrides.op.empty() ? entry("op", "") : overrides.op;
  if (problem.op.empty()) reject("its metadata names no op; give one with --op");
  for (const std::string& note : vet_metadata(file.metadata, problem.op))
    if (overrides.on_note) overrides.on_note(note);
  problem.params = params_from_json(entry("params", "{}"));
  for (const auto& [name, value] : overrides.params) problem.params[name] = value;
  const auto own_layouts = std::span(layout_names).first(static_cast<std::size_t>(Layout::mixed));
  const std::string whole = entry("layout", "contiguous");
  problem.layout = whole == layout_names.back() ? Layout::spread
                                                : enum_named<Layout>("layout", whole, own_layouts);
  for (const auto& [tensor, value] :
       naming("layouts", [&] { return params_from_json(entry("layouts", "{}")); })) {
    const auto* text = std::get_if<std::string>(&value);
    problem.layouts[tensor] =
        enum_named<Layout>("layout", text != nullptr ? *text : to_json(value), own_layouts);
    problem.layout = Layout::mixed;
  }
  problem.second_call =
      position_of("second_call", entry("second_call", "false"), Names{"false", "true"}) == 1;
  problem.inputs = std::move(file.tensors);
  return problem;
}

void write_case(const Path& path, const Case& problem) {
  write_safetensors(path, metadata_of(problem), problem.inputs);
}

}  // namespace lastbit
