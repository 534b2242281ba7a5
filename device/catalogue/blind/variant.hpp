// Turns a family's table of variants into kernels.
#pragma once

#include <lastbit/plugin.h>

#include <cstdint>
#include <cstdio>
#include <new>
#include <vector>

#include "device/catalogue/blind/kernels.hpp"

namespace lastbit::blind {

inline constexpr const char* wide_formats = "f64 f32 f16 bf16";

template <class Fault>
struct Variant {
  const char* op;
  const char* name;
  const char* formats;
  Fault fault;
  const char* description;
  const char* contract = "default";
  Terms terms = {};
};

// The kernels point into `variants`, so it must outlive them.
template <auto compute, class Variants>
void add_variants(std::vector<lastbit_kernel>& kernels, const Variants& variants,
                  uint32_t flags = 0) {
  const auto run = [](const lastbit_call* call, lastbit_message* message) -> lastbit_status {
    // A quantiser may owe a scale when its `y` is empty, so every output counts.
    int64_t elements = 0;
    for (int32_t i = 0; i < call->output_count; ++i)
      elements += lastbit_element_count(&call->outputs[i].tensor);
    if (elements == 0) return LASTBIT_OK;
    try {
      compute(*call, static_cast<decltype(&variants[0])>(call->kernel_data)->fault);
      return LASTBIT_OK;
    } catch (const std::bad_alloc&) {
      std::snprintf(message->text, sizeof message->text, "no memory for the decoded copies");
      return LASTBIT_OUT_OF_MEMORY;
    }
  };
  for (const auto& variant : variants) {
    set_terms(&variant, variant.terms);
    kernels.push_back({.op = variant.op,
                       .run = run,
                       .name = variant.name,
                       .contract = variant.contract,
                       .formats = variant.formats,
                       .flags = flags | LASTBIT_KERNEL_STRIDED,
                       .data = &variant,
                       .description = variant.description});
  }
}

void add_attention(std::vector<lastbit_kernel>& kernels);
void add_gemm(std::vector<lastbit_kernel>& kernels);
void add_sorting(std::vector<lastbit_kernel>& kernels);
void add_beta(std::vector<lastbit_kernel>& kernels);
void add_scaled_gemm(std::vector<lastbit_kernel>& kernels);
void add_quantize(std::vector<lastbit_kernel>& kernels);
void add_softmax(std::vector<lastbit_kernel>& kernels);
void add_norms(std::vector<lastbit_kernel>& kernels);
void add_activations(std::vector<lastbit_kernel>& kernels);
void add_rope(std::vector<lastbit_kernel>& kernels);
void add_cumsum(std::vector<lastbit_kernel>& kernels);
void add_served_attention(std::vector<lastbit_kernel>& kernels);
void add_attention_merge(std::vector<lastbit_kernel>& kernels);
void add_attention_backward(std::vector<lastbit_kernel>& kernels);
void add_embeddings(std::vector<lastbit_kernel>& kernels);
void add_jagged(std::vector<lastbit_kernel>& kernels);

}  // namespace lastbit::blind
