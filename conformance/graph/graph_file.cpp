#include "conformance/graph/graph_file.hpp"

#include <fmt/format.h>

#include <cctype>
#include <list>

#include "conformance/io/json_fields.hpp"

namespace lastbit {

constexpr std::span<const std::string_view> names_of(Step) { return step_names; }

void fields(auto& io, NodeView& view) {
  io.sparse("node", view.node);
  io("shape", view.shape);
  io("strides", view.strides);
  io.sparse("offset", view.offset);
}

void fields(auto& io, GraphNode& node) {
  io("step", node.step);
  io("rows", node.rows);
  io("width", node.width);
  io.sparse("arguments", node.arguments);
  io.sparse("name", node.name);
  io.sparse("value", node.value);
  io.sparse("format", node.format);
  io.sparse("whole", node.whole);
  io.sparse("centred", node.centred);
  io.sparse("first", node.first);
  io.sparse("convex", node.convex);
  io.sparse("batches", node.batches);
  io.sparse("terms", node.terms);
  io.sparse("places", node.places);
}

void fields(auto& io, GraphTensor& tensor) {
  io("name", tensor.name);
  io("type", tensor.type);
  io("shape", tensor.shape);
  io.sparse("axes", tensor.axes);
  io.sparse("node", tensor.node);
}

void fields(auto& io, Graph& graph) {
  io("version", graph.version);
  if (graph.version != Graph::current_version)
    reject("it has version {}, and this release reads version {}", graph.version,
           Graph::current_version);
  io("inputs", graph.inputs);
  io("nodes", graph.nodes);
  io("outputs", graph.outputs);
}

namespace {

// It must not be taken for one of a signature's other words.
bool is_axis_name(std::string_view name) {
  return name.find('.') != std::string_view::npos &&
         std::isdigit(static_cast<unsigned char>(name[0])) == 0 && name[0] != '-' &&
         name.find_first_of(" *|?+/") == std::string_view::npos;
}

}  // namespace

StoredGraph::StoredGraph(std::string text) : text_(std::move(text)) {
  naming("the formula", [&] {
    if (text_.size() > most_bytes) reject("it has more than 8 MiB of text, which is the limit");
    graph_ = from_json_text<Graph>(text_, "its text");
    graph_.validate();
  });
  words_.reserve(graph_.inputs.size() + graph_.outputs.size());
  for (const GraphTensor& input : graph_.inputs) {
    std::vector<std::string_view> axes(input.shape.size(), "P");
    for (std::size_t i = 0; i < input.axes.size(); ++i) {
      if (input.axes[i].empty()) continue;
      axes[i] = input.axes[i];
      if (!is_axis_name(axes[i]))
        reject("the formula: an axis is named as in x.0, and not '{:.80}'", axes[i]);
      if (std::ranges::count(signature_.axes, axes[i], &AxisSpec::name) == 0)
        signature_.axes.push_back({axes[i], AxisRole::independent});
    }
    signature_.inputs.push_back(
        {input.name, words_.emplace_back(fmt::format("{}", fmt::join(axes, " "))), {input.type}});
  }
  for (const GraphTensor& output : graph_.outputs)
    signature_.outputs.push_back(
        {output.name, words_.emplace_back(fmt::format("{}", fmt::join(output.shape, " "))),
         name_of(output.type)});
}

std::shared_ptr<const StoredGraph> graph_of(const Case& problem) {
  constexpr std::size_t most_kept = 32;
  thread_local std::list<std::shared_ptr<const StoredGraph>> recent;
  const auto* text = problem.optional_param<std::string>("formula");
  if (text == nullptr || text->empty())
    reject("parameter 'formula' is missing; lastbit.qualify writes it into its case files");
  const auto found = std::ranges::find(recent, *text, &StoredGraph::text);
  if (found != recent.end())
    recent.splice(recent.begin(), recent, found);
  else
    recent.push_front(std::make_shared<StoredGraph>(*text));
  if (recent.size() > most_kept) recent.pop_back();
  return recent.front();
}

}  // namespace lastbit
