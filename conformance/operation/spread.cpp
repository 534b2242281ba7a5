#include "conformance/operation/spread.hpp"

#include "conformance/operation/axes.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// A fifth of the rows lie past both 2^power elements and 2^32 bytes.
Index step_for(DType dtype, Index elements, int power) {
  const Index reach = std::max(Index{1} << power, (Index{1} << 35) / traits_of(dtype).bits);
  return divide_up(reach + reach / 4, elements) | 1;
}

}  // namespace

Spread::Spread(const Case& problem) : axis(operation_named(problem.op).spread_axis) {
  const BoundAxes bound = bound_axes(problem);
  const int position = axis.empty() ? static_cast<int>(bound.axes.size()) : bound.find(axis);
  Index least_step = INT64_MAX;
  bool fits = true;
  const auto look_at = [&](const std::string& name, DType dtype, const Shape& shape) {
    const std::vector<int>& own = bound.tensors.at(name);
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (own[i] != position && (own[i] < 0 || bound.axes[own[i]].of != position || shape[i] == 1))
        continue;
      fits = fits && i == 0 && bound.axes[own[i]].block == 1 && element_count(shape) > 0;
      if (fits)
        least_step = std::min(
            least_step,
            step_for(dtype, element_count(shape),
                     bound.axes[position].spec->role == AxisRole::indexed && shape[0] % 2 == 1
                         ? 32
                         : 31));
      tensors.insert(name);
    }
  };
  for (const auto& [name, tensor] : problem.inputs) look_at(name, tensor.dtype(), tensor.shape());
  const std::size_t inputs = tensors.size();
  for (const OutputSpec& spec : outputs_of(problem)) look_at(spec.name, spec.dtype, spec.shape);
  has_output = tensors.size() > inputs;
  if (fits && !tensors.empty()) {
    step = least_step;
    length = bound.axes[position].extent * step;
  }
  if (length == 0 || length > INT32_MAX) refusal = "this case has no rows that can be moved apart";
}

Tensors Spread::renumbered(const Case& problem) const {
  Tensors inputs = problem.inputs;
  for (auto& [name, tensor] : inputs) {
    const InputSpec& spec = *signature_of(problem).input(name);
    for (Index i = 0; (spec.counts == axis || spec.indexes == axis) && i < tensor.size(); ++i)
      if (const Index own = tensor.index_at(i); spec.counts == axis)
        tensor.set(i, static_cast<double>(own * step));
      else if (own >= 0 && own < length / step)
        tensor.set(i, static_cast<double>(own * step + step - 1));
  }
  return inputs;
}

}  // namespace lastbit
