// The audit's catalogue: kernels that are wrong on purpose, and sound ones written in many ways.
#include "device/catalogue/blind/kernels.hpp"
#include "device/catalogue/variant.hpp"

namespace lastbit::catalogue {
namespace {

Kernels all_kernels() {
  Kernels kernels;
  add_quantile_kernels(kernels);
  add_rankdata_kernels(kernels);
  add_beta_kernels(kernels);
  add_gemm_kernels(kernels);
  add_attention_kernels(kernels);
  blind::add_kernels(kernels);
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
