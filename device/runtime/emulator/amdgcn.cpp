#include "device/runtime/emulator/amdgcn.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "device/runtime/emulator/matrix_instructions.hpp"
#include "device/runtime/emulator/thread.hpp"

namespace lastbit::device::emulator {

int approximation_nudge = 0;

namespace {

// The bits of `mask`, which starts at lane `first`, that belong to lanes below this one.
int lanes_below(uint32_t mask, int first) {
  const uint64_t below = (uint64_t{1} << running.thread % 64) - 1;
  return std::popcount(mask & static_cast<uint32_t>(below >> first));
}

// Bits 0 and 1 are signalling and quiet NaN; 2 to 9 run from -inf through the zeros to +inf.
template <class Bits, class T>
bool in_classes(T x, int classes) {
  int index = 0;
  if (std::isnan(x)) {
    index = std::bit_cast<Bits>(x) >> (std::numeric_limits<T>::digits - 2) & 1;
  } else {
    const int size = std::isinf(x) ? 3 : std::isnormal(x) ? 2 : x != 0 ? 1 : 0;
    index = std::signbit(x) ? 5 - size : 6 + size;
  }
  return (classes >> index & 1) != 0;
}

// v_exp_f32, v_log_f32 and v_rcp_f32 take no subnormal and give none.
float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

float approximate(double value) {
  const auto nearest = static_cast<float>(value);
  if (approximation_nudge == 0 || nearest == value || !std::isnormal(nearest))
    return flushed(nearest);
  return flushed(std::nextafter(nearest, static_cast<float>(approximation_nudge) * HUGE_VALF));
}

// It has f32's precision, and the library refines it.
double estimate(double value) {
  if (!std::isnormal(value)) return value;
  int power = 0;
  const double fraction = std::frexp(value, &power);
  return std::ldexp(double{approximate(fraction)}, power);
}

template <class Operand>
FourFloats multiply(Operand a, Operand b, FourFloats c, Format a_format, Format b_format) {
  const auto a_words = std::bit_cast<std::array<uint32_t, 2>>(a);
  const auto b_words = std::bit_cast<std::array<uint32_t, 2>>(b);
  auto d = std::bit_cast<std::array<float, 4>>(c);
  mfma({d.data(), a_words.data(), b_words.data(), a_format, b_format});
  return std::bit_cast<FourFloats>(d);
}

}  // namespace

int lastbit_amdgcn_workitem_id_x() { return running.thread; }
int lastbit_amdgcn_workgroup_id_x() { return static_cast<int>(running.block); }
void lastbit_amdgcn_s_barrier() { barrier({"s_barrier", 0}); }

uint32_t lastbit_amdgcn_ds_bpermute(int address, uint32_t value) {
  return shuffle(value, address / 4, {"ds_bpermute", 0});
}

int lastbit_amdgcn_mbcnt_lo(uint32_t mask, int base) { return base + lanes_below(mask, 0); }
int lastbit_amdgcn_mbcnt_hi(uint32_t mask, int base) { return base + lanes_below(mask, 32); }

float lastbit_amdgcn_ldexp_f32(float x, int power) { return std::ldexp(x, power); }
double lastbit_amdgcn_ldexp_f64(double x, int power) { return std::ldexp(x, power); }

double lastbit_amdgcn_frexp_mant_f64(double x) {
  int power = 0;
  return std::frexp(x, &power);
}

int lastbit_amdgcn_frexp_exp_i32_f64(double x) {
  int power = 0;
  if (std::isfinite(x)) std::frexp(x, &power);
  return power;
}

bool lastbit_amdgcn_class_f32(float x, int classes) { return in_classes<uint32_t>(x, classes); }
bool lastbit_amdgcn_class_f64(double x, int classes) { return in_classes<uint64_t>(x, classes); }

float lastbit_amdgcn_exp2_f32(float x) { return approximate(std::exp2(double{flushed(x)})); }
float lastbit_amdgcn_log2_f32(float x) { return approximate(std::log2(double{flushed(x)})); }
float lastbit_amdgcn_rcp_f32(float x) { return approximate(1 / double{flushed(x)}); }

double lastbit_amdgcn_rcp_f64(double x) { return estimate(1 / x); }
double lastbit_amdgcn_rsq_f64(double x) { return estimate(1 / std::sqrt(x)); }

FourFloats lastbit_amdgcn_mfma_f32_16x16x16f16(FourHalves a, FourHalves b, FourFloats c) {
  return multiply(a, b, c, Format::f16, Format::f16);
}
FourFloats lastbit_amdgcn_mfma_f32_16x16x16bf16_1k(FourHalves a, FourHalves b, FourFloats c) {
  return multiply(a, b, c, Format::bf16, Format::bf16);
}
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_fp8_fp8(uint64_t a, uint64_t b, FourFloats c) {
  return multiply(a, b, c, Format::e4m3fnuz, Format::e4m3fnuz);
}
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_fp8_bf8(uint64_t a, uint64_t b, FourFloats c) {
  return multiply(a, b, c, Format::e4m3fnuz, Format::e5m2fnuz);
}
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_bf8_fp8(uint64_t a, uint64_t b, FourFloats c) {
  return multiply(a, b, c, Format::e5m2fnuz, Format::e4m3fnuz);
}
FourFloats lastbit_amdgcn_mfma_f32_16x16x32_bf8_bf8(uint64_t a, uint64_t b, FourFloats c) {
  return multiply(a, b, c, Format::e5m2fnuz, Format::e5m2fnuz);
}

}  // namespace lastbit::device::emulator
