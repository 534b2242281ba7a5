#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "reference/core/tensor.hpp"

// An operation's tensors, their named axes and what each axis does. Validation, output shapes,
// pieces, shrinking and the fitting of sizes all follow from it.

namespace lastbit {

enum class AxisRole : std::uint8_t {
  batch,        // independent, and a batch-invariant kernel gives the same bits without the rest
  independent,  // each position gives outputs of its own
  listed,       // independent, but its positions share the costly work, so pieces keep it whole
  positional,   // each position gives outputs of its own, which depend on where it stands
  reduced,      // summed over; an output may have it too
  sorted,       // every output along it depends on all of it
  indexed,      // another input's values say which position to use
  derived       // no signature lists it: its length follows from others, or is free
};
inline constexpr std::array<std::string_view, 8> axis_role_names = {
    "batch", "independent", "listed", "positional", "reduced", "sorted", "indexed", "derived"};

struct AxisSpec {
  std::string_view name;
  AxisRole role;
  Index least = 0;
  // Each position of that other axis serves an equal run of this one's, as a key head does.
  std::string_view multiple_of;
  std::string_view noun = "positions";
  // The option without which a generated case lacks it, and the axis that it then equals, if any.
  std::string_view option;
  std::string_view otherwise;
  // For one that no input has: the parameter that gives it, or by default the longest segment.
  std::string_view set_by;
};

// A tensor's `axes` are words with spaces between them. Besides the name of an axis, a word may be:
//
//   M|1       M, or the length 1
//   *rows     any number of axes, whose lengths multiply to that of `rows`
//   B?        B, if the first input has it
//   3, G+1    just that length
//   n/2       half of n, which must be even
//   K/block   one position for each block of K; the parameter `block` may give the blocks' sizes
//   P         any length, if the signature has no such axis
struct InputSpec {
  std::string_view name;
  std::string_view axes;
  std::vector<DType> types;
  std::string_view type_of;  // in place of `types`: an earlier input, whose type it shares
  bool optional = false;
  bool broadcasts = false;  // it may lack leading axes, and have the length 1 along any
  std::string_view counts;  // an axis, from 0 to whose length its values count
  std::optional<std::array<double, 2>> range;  // of its values
  bool offsets = false;                        // its counts start at 0 and never fall
  std::string_view indexes;                    // an axis, whose positions its values name
  std::string_view needs;                      // another optional input, which must come with it
  bool divides = false;                        // its offsets end at the length that they count
  bool may_skip = false;                       // each of its indices is in range, or is -1
  std::string_view
      squares;  // an axis, along which squares lie end to end, with its values as sides
};

struct ResultSpec {
  std::string_view name;
  std::string_view axes;
  std::string_view type;          // the name of an input, of a parameter or of a type
  std::optional<DType> at_least;  // replaces a narrower format
  bool optional = false;
  bool by_value = false;   // a kernel may give it in any float or integer type
  bool as_stored = false;  // a kernel must give it in just this type
  std::string_view needs;  // an optional input, without which there is no such output
};

// Null for one that is left out.
using NamedInputs = std::map<std::string_view, const Tensor*>;
// The rows and columns of a block, by the parameter that gives them. -1 is a whole axis.
using BlockSizes = std::map<std::string_view, std::array<Index, 2>>;
// The integer parameters, for AxisSpec::set_by.
using GivenLengths = std::map<std::string_view, Index>;

// A signature's axes as one set of inputs has them.
struct BoundAxes {
  static constexpr int broadcast = -1;

  struct Axis {
    const AxisSpec* spec;
    Index extent;
    // A derived axis may have one position for each `block` of the axis `of`, and `extra` more.
    int of = -1;
    Index block = 1;
    Index extra = 0;
  };
  // In the signature's order, and then the derived ones. A starred name stands once for each of its
  // axes.
  std::vector<Axis> axes;
  // For each output and each given input, which of `axes` each of its own is.
  std::map<std::string_view, std::vector<int>> tensors;

  // The first of that name.
  int find(std::string_view name) const;
  Shape shape_of(std::string_view output) const;
  // The sizes of the blocks that a tensor's last two axes count.
  std::array<Index, 2> blocks_of(std::string_view tensor) const;
};

struct Signature {
  std::vector<AxisSpec> axes;
  std::vector<InputSpec> inputs;
  std::vector<ResultSpec> outputs;
  // The parameter that says where the last of `axes` stands among the starred ones, if any does.
  std::string_view placed_by;

  // `place` is that parameter's value. Throws InputError, naming the tensor and the cause, unless
  // the inputs fit together.
  BoundAxes bind(const NamedInputs& given, Index place = -1, const BlockSizes& blocks = {}) const;
  BoundAxes bind(const NamedInputs& given, Index place, const BlockSizes& blocks,
                 const GivenLengths& lengths) const;
  // Null for an unknown name.
  const InputSpec* input(std::string_view name) const;
};

// "[B,M|1]" for "B M|1", and "[...,n]" for "*slices n".
std::string describe_axes(std::string_view axes);
// The names alone: "B" and "M" for "B M|1". A derived axis keeps its whole word.
std::vector<std::string_view> axis_names(std::string_view axes);

// The sets of types that inputs commonly take.
namespace types {
inline std::vector<DType> wide() { return {DType::f64, DType::f32, DType::f16, DType::bf16}; }
inline std::vector<DType> fp8() {
  return {DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz};
}
// The inputs of a model's layers.
inline std::vector<DType> activations() { return {DType::f32, DType::f16, DType::bf16}; }
std::vector<DType> floats();
inline std::vector<DType> counts() { return {DType::i32, DType::i64}; }
}  // namespace types

}  // namespace lastbit
