// The audit's catalogue: kernels that are wrong on purpose, and sound ones written in many ways.
#include <cstdio>
#include <span>
#include <string>
#include <string_view>

#include "device/catalogue/blind/kernels.hpp"
#include "device/catalogue/variant.hpp"

namespace lastbit::catalogue {
namespace {

// Kernels read only the rows that they need of these tensors, so their size costs nothing.
bool is_gathered(const lastbit_call& call, std::string_view name) {
  if (std::string_view(call.op) == "embedding_bag") return name.starts_with("table");
  return (name == "k" || name == "v") && lastbit_find_tensor(&call, "block_table") != nullptr;
}

// The reason to decline a call, which is empty if there is none.
std::string refusal(const lastbit_call& call) {
  for (const auto arguments :
       {std::span(call.inputs, call.input_count), std::span(call.outputs, call.output_count)}) {
    for (const auto& [name, tensor] : arguments) {
      if (lastbit_element_count(&tensor) > Index{1} << 30 && !is_gathered(call, name))
        return std::string(name) + " has over 2^30 elements, too many to go through on a host";
    }
  }
  const blind::Terms terms = blind::terms_of(call.kernel_data);
  if (terms.needed_input != nullptr && lastbit_find_tensor(&call, terms.needed_input) == nullptr)
    return std::string("it needs ") + terms.needed_input;
  if (terms.needed_order != nullptr) {
    const lastbit_param* order = lastbit_find_param(&call, "order");
    if (order == nullptr || std::string_view(order->text) != terms.needed_order)
      return std::string("order must be ") + terms.needed_order;
  }
  return {};
}

lastbit_status supports(const lastbit_call* call, lastbit_message* message) {
  const std::string reason = refusal(*call);
  if (reason.empty()) return LASTBIT_OK;
  std::snprintf(message->text, sizeof message->text, "%s", reason.c_str());
  return LASTBIT_UNSUPPORTED;
}

Kernels all_kernels() {
  Kernels kernels;
  add_quantile_kernels(kernels);
  add_rankdata_kernels(kernels);
  add_beta_kernels(kernels);
  add_gemm_kernels(kernels);
  add_attention_kernels(kernels);
  blind::add_kernels(kernels);
  for (lastbit_kernel& kernel : kernels) kernel.supports = supports;
  return kernels;
}

}  // namespace
}  // namespace lastbit::catalogue

const lastbit_plugin* lastbit_plugin_entry() {
  static const lastbit::catalogue::Kernels kernels = lastbit::catalogue::all_kernels();
  static const lastbit_plugin plugin = {
      .abi_version = LASTBIT_ABI_VERSION,
      .name = "catalogue",
      .kernels = kernels.data(),
      .kernel_count = static_cast<std::int32_t>(kernels.size()),
      .execution = "emulated",
      .compiler = __VERSION__,
      .nan_detector = "explicit tests of chosen intermediates; it sees no other arithmetic",
      .notes = "Host code that imitates GPU kernels. Those named faulty/ are wrong on purpose."};
  return &plugin;
}

const char* lastbit_kernel_limits(const lastbit_kernel* kernel) {
  return lastbit::blind::terms_of(kernel->data).limits;
}
