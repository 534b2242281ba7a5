#pragma once

#include "conformance/generate/random.hpp"
#include "conformance/operation/limits.hpp"

// A design states what it needs, and is built in whatever form the kernel takes.

namespace lastbit {

// What a design needs of one axis. A plain number is a length that it would like, but can do
// without.
struct Need {
  Index wanted = 1;  // where nothing limits it
  Index least = 1;
  Index most = unbounded;
  bool at_edge = false;  // the nearest length on either side will do; otherwise longer is better
  bool splits = false;   // its positions are separate tries, which several cases may share out
  std::string_view makes_up_for;  // an axis: as that one is cut short, this one grows

  Need(Index length = 1)
      : wanted(length), least(length == 0 ? 0 : 1), most(length == 0 ? 0 : unbounded) {}
};

namespace need {
Need at_least(Index least, Index wanted);
Need between(Index least, Index wanted, Index most);
Need exactly(Index length);
// Just below, at or just above a tile's edge.
Need edge(Index wanted);
Need tries(Index wanted);
}  // namespace need

struct Needs {
  // One for each axis. An axis that is a multiple of another gives their ratio in its own place.
  std::map<std::string, Need, std::less<>> sizes;
  // The values that will do for each option, the best first. An option is a parameter, an optional
  // input, or any other choice about the tensors, such as a type.
  std::map<std::string, std::vector<ParamValue>, std::less<>> options;
};

// All of a case but its values.
struct Form {
  Sizes sizes;
  Params options;              // every parameter is among them
  Index part = 0;              // among the cases that share out a design's tries
  std::optional<Shape> shape;  // of a first input with any number of axes, if the user gave it

  Index size(std::string_view axis) const { return sizes.find(axis)->second; }
  // How many tries along that axis the earlier parts have.
  Index first(std::string_view axis) const { return part * size(axis); }
  const ParamValue& option(std::string_view name) const { return options.find(name)->second; }
  const std::string& text(std::string_view name) const {
    return std::get<std::string>(option(name));
  }
  bool has(std::string_view input) const {
    return options.contains(input) && option(input) != no_input;
  }

  // Whether the axis's length here decides nothing of the case.
  bool is_idle(const AxisSpec& axis) const {
    return !axis.set_by.empty() || (!axis.option.empty() && !has(axis.option));
  }
  bool is_idle(const Signature& signature, std::string_view axis) const {
    const auto found = std::ranges::find(signature.axes, axis, &AxisSpec::name);
    return found != signature.axes.end() && is_idle(*found);
  }

  bool operator==(const Form&) const = default;
};

using Builder = std::function<Tensors(Random&, const Form&)>;

// How to make one case of a design in any form.
struct Pattern {
  std::string id;  // of the form that it wants
  Needs needs;
  Builder build;
  // Tensors of the same shapes and types, with harmless values, to ask a kernel what it takes. Its
  // needs give the form to try first, the longest length to try, and every value of each option.
  std::shared_ptr<const Pattern> plain;
  std::optional<Shape> shape;  // see Form
  Params pinned;               // options to which the user has given a value
};

// Text values for Needs::options.
std::vector<ParamValue> one_of(const Names& names);

// Values from `draw`. A large tensor repeats runs of its first ones, which is many times faster.
Tensor recycled(Random& random, DType dtype, const Shape& shape,
                const std::function<double()>& draw);

// A tensor with one value throughout.
Tensor constant(DType dtype, const Shape& shape, double value);

}  // namespace lastbit
