// The AMD intrinsics that our kernels' IR calls, for the host. Each has LLVM's name, with
// lastbit_ for llvm. and underscores for dots.
#pragma once

#include <cstdint>

namespace lastbit::device::emulator {

// -1, 0 or 1: moves each inexact result of the models below by the error that the GPU may have.
extern int approximation_nudge;

using FourFloats = float __attribute__((vector_size(16)));
using FourHalves = std::uint16_t __attribute__((vector_size(8)));

extern "C" {
// Exact.
int lastbit_amdgcn_workitem_id_x();
int lastbit_amdgcn_workgroup_id_x();
void lastbit_amdgcn_s_barrier();
std::uint32_t lastbit_amdgcn_ds_bpermute(int address, std::uint32_t value);
int lastbit_amdgcn_mbcnt_lo(std::uint32_t mask, int base);
int lastbit_amdgcn_mbcnt_hi(std::uint32_t mask, int base);
float lastbit_amdgcn_ldexp_f32(float x, int power);
double lastbit_amdgcn_ldexp_f64(double x, int power);
double lastbit_amdgcn_frexp_mant_f64(double x);
int lastbit_amdgcn_frexp_exp_i32_f64(double x);
bool lastbit_amdgcn_class_f32(float x, int classes);
bool lastbit_amdgcn_class_f64(double x, int classes);

// Models of approximate instructions.
float lastbit_amdgcn_exp2_f32(float x);
float lastbit_amdgcn_log2_f32(float x);
float lastbit_amdgcn_rcp_f32(float x);
double lastbit_amdgcn_rcp_f64(double x);
double lastbit_amdgcn_rsq_f64(double x);

// Models of MI300's matrix unit. Our kernels leave the three modifiers that follow `c` at zero.
FourFloats lastbit_amdgcn_mfma_f32_16x16x16f16(FourHalves a, FourHalves b, FourFloats c);
FourFloats lastbit_amdgcn_mfma_f32_16x16x16bf16_1k(FourHalves a, FourHalves b, FourFloats c);
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_fp8_fp8(std::uint64_t a, std::uint64_t b, FourFloats c);
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_fp8_bf8(std::uint64_t a, std::uint64_t b, FourFloats c);
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_bf8_fp8(std::uint64_t a, std::uint64_t b, FourFloats c);
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_bf8_bf8(std::uint64_t a, std::uint64_t b, FourFloats c);
}

}  // namespace lastbit::device::emulator
