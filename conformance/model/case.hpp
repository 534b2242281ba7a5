#pragma once

#include <map>
#include <string>
#include <variant>

#include "reference/core/true_tensor.hpp"

namespace lastbit {

using Null = std::monostate;
using ParamValue = std::variant<Null, bool, Index, double, std::string, std::vector<Index>>;
using Params = std::map<std::string, ParamValue, std::less<>>;
using Tensors = std::map<std::string, Tensor, std::less<>>;
using Truth = std::map<std::string, TrueTensor, std::less<>>;

// How the runner places tensors in memory, for kernels that take strides.
enum class Layout : std::uint8_t {
  contiguous,
  padded,       // gaps after each row and each higher axis
  transposed,   // the first axis varies fastest
  unaligned,    // contiguous, but aligned only to one element
  pitched,      // a gap after each row, which keeps rows aligned to 16 elements
  interleaved,  // the two axes before the last change places, as [B,S,H,D] does for [B,H,S,D]
  mixed,        // of a case: each tensor has its own
  spread        // of a case: its rows lie far apart in huge tensors; see operation/spread.hpp
};
inline constexpr std::array<std::string_view, 8> layout_names = {
    "contiguous", "padded", "transposed", "unaligned", "pitched", "interleaved", "mixed", "spread"};

struct Case {
  std::string id;
  std::string op;
  Params params;
  Tensors inputs;
  Layout layout = Layout::contiguous;
  std::map<std::string, Layout, std::less<>>
      layouts;  // of inputs and outputs, if `layout` is mixed
  // The runner first calls the kernel with other data of the same shapes.
  bool second_call = false;

  // These hold once complete() has accepted the case.
  const Tensor& input(std::string_view name) const { return inputs.find(name)->second; }
  const Tensor* optional_input(std::string_view name) const {
    const auto found = inputs.find(name);
    return found == inputs.end() ? nullptr : &found->second;
  }
  template <class T>
  const T& param(std::string_view name) const {
    return std::get<T>(params.find(name)->second);
  }
  // Null where the parameter is, or is left out.
  template <class T>
  const T* optional_param(std::string_view name) const {
    const auto found = params.find(name);
    return found == params.end() ? nullptr : std::get_if<T>(&found->second);
  }
};

}  // namespace lastbit
