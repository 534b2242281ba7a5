#include "reference/graph/graph.hpp"

#include <cmath>
#include <set>

#include "reference/core/error.hpp"

namespace lastbit {
namespace {

constexpr std::size_t most_view_rank = 32;

void require(bool holds, std::string_view what) {
  if (!holds) reject("{}", what);
}

void require_inside(const NodeView& view, Index node_size) {
  require(view.shape.size() == view.strides.size() && view.shape.size() <= most_view_rank,
          "a view needs one stride for each of at most 32 axes");
  const auto is_modest = [](Index step) {
    return step >= -Graph::most_elements && step <= Graph::most_elements;
  };
  require(is_modest(view.offset) && std::ranges::all_of(view.strides, is_modest),
          "a view has a stride or an offset past 2^30");
  if (view.size() == 0) return;
  auto low = static_cast<double>(view.offset);
  double high = low;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.strides[axis] < 0 ? low : high) +=
        static_cast<double>(view.shape[axis] - 1) * static_cast<double>(view.strides[axis]);
  require(low >= 0 && high < static_cast<double>(node_size), "a view reaches outside its node");
}

std::size_t arity_of(const GraphNode& node) {
  using enum Step;
  const auto is_among = [&](std::initializer_list<Step> steps) {
    return std::ranges::count(steps, node.step) > 0;
  };
  if (node.step == assemble) return node.places.size();
  if (is_among({input, constant, iota})) return 0;
  if (is_among({where, scatter, scatter_add})) return 3;
  return is_among({gather, product}) || (node.step >= add && node.step <= equal) ? 2 : 1;
}

bool fits_rows(const GraphNode& node) {
  using enum Step;
  Shape lengths;
  for (const NodeView& argument : node.arguments) {
    if (node.rows == 0 ? argument.size() != 0 : argument.size() % node.rows != 0) return false;
    lengths.push_back(argument.size() / std::max<Index>(node.rows, 1));
  }
  if (node.rows == 0) return true;
  if (std::ranges::max(lengths) > Graph::most_elements) return false;
  if (node.step == sum) return node.width == 1;
  if (node.step == variance || node.step == logsumexp) return node.width == 1 && lengths[0] > 0;
  if (node.step == top || node.step == top_index) return node.width <= lengths[0];
  if (node.step == gather) return node.width == lengths[1];
  return node.width == lengths[0] && (lengths.size() == 1 || lengths[1] == lengths[2]);
}

bool fits_arguments(const GraphNode& node) {
  if (is_rowwise(node.step)) return fits_rows(node);
  if (node.step == Step::assemble)
    return std::ranges::equal(node.arguments, node.places, {}, &NodeView::size, &NodeView::size);
  if (node.step != Step::product)
    return std::ranges::count(node.arguments, node.size(), &NodeView::size) ==
           std::ssize(node.arguments);
  if (node.size() == 0) return true;
  return node.batches > 0 && node.rows % node.batches == 0 &&
         node.depth() <= Graph::most_elements &&
         node.arguments[0].size() == node.rows * node.depth() &&
         node.arguments[1].size() == node.batches * node.width * node.depth();
}

void check_node(const Graph& graph, Index position) {
  const GraphNode& node = graph.nodes[position];
  require(element_count({node.rows, node.width}) <= Graph::most_elements,
          "it has more than 2^30 elements, which is the limit");
  require(node.arguments.size() == arity_of(node), "it has the wrong number of arguments");
  for (const NodeView& argument : node.arguments) {
    require(argument.node >= 0 && argument.node < position, "an argument is no earlier node");
    require_inside(argument, graph.nodes[argument.node].size());
  }
  for (const NodeView& place : node.places) require_inside(place, node.size());
  require(fits_arguments(node), "its arguments do not fit its size");
  require(node.format ? is_float(*node.format)
                      : node.step != Step::narrow && node.step != Step::storable,
          "it needs a float format");
  require(node.terms >= 0, "its terms are negative");
  require(node.step != Step::normalise || (node.value >= 0 && std::isfinite(node.value)),
          "its eps must be finite and not negative");
  if (node.step != Step::input) return;
  const auto input = std::ranges::find(graph.inputs, node.name, &GraphTensor::name);
  require(input != graph.inputs.end() && element_count(input->shape) == node.size(),
          "it is no input of that size");
}

void check_tensors(const Graph& graph) {
  require(!graph.inputs.empty() && !graph.outputs.empty() &&
              graph.outputs[0].name == Graph::first_output,
          "it needs an input, and a first output named y");
  if (std::ssize(graph.inputs) + std::ssize(graph.outputs) > Graph::most_tensors)
    reject("it has more than {} inputs and outputs, which is the limit", Graph::most_tensors);
  std::set<std::string_view> names;
  for (const auto* tensors : {&graph.inputs, &graph.outputs})
    for (const GraphTensor& tensor : *tensors) {
      if (tensor.name.empty() || !names.insert(tensor.name).second)
        reject("the name '{:.80}' is empty or stands twice", tensor.name);
      element_count(tensor.shape);
      if (!tensor.axes.empty() && tensor.axes.size() != tensor.shape.size())
        reject("tensor '{:.80}' needs one name for each axis", tensor.name);
    }
  for (const GraphTensor& output : graph.outputs)
    if (output.node < 0 || output.node >= std::ssize(graph.nodes) ||
        graph.nodes[output.node].step == Step::input || is_packed(output.type) ||
        output.type == DType::e8m0 ||
        graph.nodes[output.node].size() != element_count(output.shape))
      reject("output '{:.80}' is no computed node of that size and of a plain type", output.name);
}

}  // namespace

double Graph::work() const {
  double total = 0;
  for (const GraphNode& node : nodes) {
    const Index terms = node.step == Step::product ? node.depth() + 1 : 1;
    total += static_cast<double>(node.size()) * static_cast<double>(terms);
    for (const NodeView& argument : node.arguments) total += static_cast<double>(argument.size());
  }
  return total;
}

void Graph::validate() const {
  if (std::ssize(nodes) > most_nodes)
    reject("it has {} nodes, and the limit is {}", nodes.size(), most_nodes);
  Shape depths;
  for (Index position = 0; position < std::ssize(nodes); ++position) {
    try {
      check_node(*this, position);
    } catch (const InputError& error) {
      reject("node {} ({}): {}", position, name_of(nodes[position].step), error.what());
    }
    Index depth = 1;
    for (const NodeView& argument : nodes[position].arguments)
      depth = std::max(depth, depths[argument.node] + 1);
    if (depths.emplace_back(depth) > most_depth)
      reject("it has more than {} steps in series, which is the limit", most_depth);
  }
  check_tensors(*this);
  require(work() <= most_work, "it needs more than 2^42 operations, which is the limit");
}

}  // namespace lastbit
