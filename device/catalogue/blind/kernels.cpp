#include "device/catalogue/blind/kernels.hpp"

#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {

void add_kernels(std::vector<lastbit_kernel>& kernels) {
  add_attention(kernels);
  add_gemm(kernels);
  add_sorting(kernels);
  add_beta(kernels);
  add_scaled_gemm(kernels);
  add_quantize(kernels);
  add_softmax(kernels);
  add_norms(kernels);
  add_activations(kernels);
  add_rope(kernels);
  add_cumsum(kernels);
}

}  // namespace lastbit::blind
