// Inner loops over rows that are padded with zeros. A fixed number of lanes lets the compiler
// vectorise them without reordering a sum.
#pragma once

#include <bit>
#include <cstdint>

namespace lastbit::blind {

inline constexpr int64_t lanes = 8;

constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }

constexpr int64_t padded(int64_t count) { return ceil_div(count, lanes) * lanes; }

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  T sums[lanes] = {};
  for (int64_t i = 0; i < count; i += lanes) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < lanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

template <class T>
void add_scaled(T* __restrict sums, T weight, const T* __restrict row, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes) {
    // Every load precedes the stores, so the vector form needs no check for overlap.
    T next[lanes];
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < lanes; ++lane)
      next[lane] = sums[i + lane] + weight * row[i + lane];
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < lanes; ++lane) sums[i + lane] = next[lane];
  }
}

// Cuts the fraction to that many bits, as a matrix unit does.
inline float truncated(float value, int fraction_bits) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & (~0U << (23 - fraction_bits)));
}

}  // namespace lastbit::blind
