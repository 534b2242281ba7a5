// How tensors are described to a kernel. Host and device code both include this.
#pragma once

#include <cstdint>

#if defined(__CUDACC__) || defined(__HIP__)
#define LASTBIT_ON_GPU
#define LASTBIT_DEVICE __attribute__((device, always_inline)) inline
#define LASTBIT_ANYWHERE __attribute__((host, device)) inline
#else
#define LASTBIT_DEVICE inline
#define LASTBIT_ANYWHERE inline
#endif

namespace lastbit::device {

using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

// clang-format off
enum class Format : uint8_t {
  f64, f32, f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m1, e8m0,
  i8, u8, i16, u16, i32, u32, i64, u64, boolean
};
// clang-format on

LASTBIT_ANYWHERE bool is_half(Format format) {
  return format == Format::f16 || format == Format::bf16;
}

LASTBIT_ANYWHERE bool is_fp8(Format format) {
  return format >= Format::e4m3 && format <= Format::e5m2fnuz;
}

LASTBIT_ANYWHERE bool is_fnuz(Format format) {
  return format == Format::e4m3fnuz || format == Format::e5m2fnuz;
}

LASTBIT_ANYWHERE bool is_e5m2_pair(Format format) {
  return format == Format::e5m2 || format == Format::e5m2fnuz;
}

// For f64, f32, f16 and bf16.
LASTBIT_ANYWHERE int bit_width(Format format) {
  return format == Format::f64 ? 64 : format == Format::f32 ? 32 : 16;
}

template <class T>
LASTBIT_ANYWHERE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
LASTBIT_ANYWHERE T larger(T a, T b) {
  return a < b ? b : a;
}

LASTBIT_ANYWHERE int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }

constexpr int chunk_bytes = 16;  // the widest load

struct Buffer {
  void* data;  // null for an absent tensor
  Format format;
};

template <int rank>
struct View : Buffer {
  int64_t strides[rank];

  template <class... Index>
  LASTBIT_DEVICE int64_t at(Index... index) const {
    static_assert(sizeof...(index) == rank);
    int axis = 0;
    int64_t offset = 0;
    ((offset += strides[axis++] * index), ...);
    return offset;
  }
};

// One shape of any rank, walked in row-major order through several tensors at once.
template <int tensors>
struct Walk {
  static constexpr int max_rank = 16;  // after merging the axes that can be merged
  struct Offsets {
    int64_t of[tensors];
  };

  int64_t count;
  int rank;
  int64_t shape[max_rank];
  Offsets strides[max_rank];

  LASTBIT_DEVICE Offsets at(int64_t index) const {
    Offsets offsets{};
    for (int axis = rank - 1; axis >= 0; --axis) {
      const int64_t outer = axis == 0 ? 0 : index / shape[axis];
      const int64_t inner = index - outer * shape[axis];
      for (int t = 0; t < tensors; ++t) offsets.of[t] += inner * strides[axis].of[t];
      index = outer;
    }
    return offsets;
  }
};

}  // namespace lastbit::device
