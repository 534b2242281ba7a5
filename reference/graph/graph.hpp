#pragma once

#include <optional>

#include "reference/graph/view.hpp"

// A formula of whole tensors, as a traced reference gives it. Unlike Formula it is plain data, and
// its nodes may reduce along different axes. docs/formula-format.md defines each step.

namespace lastbit {

enum class Step : std::uint8_t {
  // clang-format off
  input, constant, iota,
  copy, negate, abs, add, multiply, divide, quotient, bit_and, maximum, minimum,
  less, less_equal, equal, is_nan, where, floor, nearest, narrow, storable,
  exp, expm1, log, log1p, sqrt, rsqrt, sigmoid, tanh, softplus, erf, sin, cos,
  gelu, gelu_tanh, silu,
  sum, variance, logsumexp, softmax, normalise, cumsum, cumprod, top, top_index,
  gather, scatter, scatter_add,
  product, assemble
  // clang-format on
};
inline constexpr auto step_names = std::to_array<std::string_view>({
    // clang-format off
    "input", "constant", "iota",
    "copy", "negate", "abs", "add", "multiply", "divide", "quotient", "bit_and", "maximum",
    "minimum", "less", "less_equal", "equal", "is_nan", "where", "floor", "nearest", "narrow", "storable",
    "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sigmoid", "tanh", "softplus", "erf", "sin",
    "cos", "gelu", "gelu_tanh", "silu",
    "sum", "variance", "logsumexp", "softmax", "normalise", "cumsum", "cumprod", "top", "top_index",
    "gather", "scatter", "scatter_add",
    "product", "assemble"
    // clang-format on
});
constexpr std::string_view name_of(Step step) { return step_names[static_cast<std::size_t>(step)]; }

constexpr bool is_elementwise(Step step) { return step >= Step::constant && step < Step::sum; }
constexpr bool is_function(Step step) { return step >= Step::exp && step < Step::sum; }
// A row of the node depends only on the same row of each argument.
constexpr bool is_rowwise(Step step) { return step >= Step::sum && step < Step::product; }

struct GraphNode {
  Step step = Step::constant;
  Index rows = 1;
  Index width = 1;
  std::vector<NodeView> arguments;  // of earlier nodes

  std::string name;              // of an input
  double value = 0;              // a constant, or a norm's eps
  std::optional<DType> format;   // to which a kernel may round here
  bool whole = false;            // it works on integers, and so has no error
  bool centred = false;          // a norm takes the mean away
  bool first = false;            // of equal values, the first ranks highest
  bool convex = false;           // a product's first operand is a softmax
  Index batches = 1;             // of a product
  Index terms = 0;               // a sum of this many may start from an addition's second argument
  std::vector<NodeView> places;  // where in itself `assemble` puts each argument

  Index size() const { return rows * width; }
  // The length of a product's sums.
  Index depth() const { return rows == 0 ? 0 : arguments[0].size() / rows; }
};

struct GraphTensor {
  std::string name;
  DType type = DType::f32;
  Shape shape;
  std::vector<std::string> axes;  // of an input: equal names agree, and an empty one is fixed
  Index node = 0;                 // of an output
};

struct Graph {
  static constexpr Index current_version = 1;
  static constexpr std::string_view first_output = "y";
  static constexpr Index most_nodes = 16384;
  static constexpr Index most_depth = 2048;
  static constexpr Index most_tensors = 1024;
  static constexpr Index most_elements = Index{1} << 30;  // of one node
  static constexpr double most_work = 0x1p42;             // multiply-adds and elements, in all

  Index version = current_version;
  std::vector<GraphTensor> inputs;  // the first gives the case its format
  std::vector<GraphNode> nodes;
  std::vector<GraphTensor> outputs;

  // Throws InputError unless it is well formed and within the limits.
  void validate() const;
  double work() const;
  bool has(Step step) const { return std::ranges::count(nodes, step, &GraphNode::step) > 0; }
};

}  // namespace lastbit
