#include "device/catalogue/blind/kernels.hpp"

#include <map>

#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

std::map<const void*, Terms>& all_terms() {
  static std::map<const void*, Terms> terms;
  return terms;
}

}  // namespace

void set_terms(const void* kernel_data, const Terms& terms) { all_terms()[kernel_data] = terms; }

Terms terms_of(const void* kernel_data) {
  const auto found = all_terms().find(kernel_data);
  return found == all_terms().end() ? Terms{} : found->second;
}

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
  add_served_attention(kernels);
  add_attention_merge(kernels);
  add_attention_backward(kernels);
  add_embeddings(kernels);
  add_jagged(kernels);
}

}  // namespace lastbit::blind
