#include "device/runtime/call.hpp"

#include <algorithm>
#include <limits>

namespace lastbit::device {

const lastbit_tensor& tensor(const lastbit_call& call, const char* name) {
  const lastbit_tensor* found = lastbit_find_tensor(&call, name);
  if (found == nullptr) fail(std::string("the call has no tensor ") + name);
  return *found;
}

const lastbit_param& param(const lastbit_call& call, const char* name) {
  const lastbit_param* found = lastbit_find_param(&call, name);
  if (found == nullptr) fail(std::string("the call has no parameter ") + name);
  return *found;
}

double number(const lastbit_call& call, const char* name) {
  const lastbit_param& found = param(call, name);
  if (found.count != 1) fail(std::string(name) + " must be one number");
  return found.numbers[0];
}

int choice(const lastbit_call& call, const char* name,
           std::initializer_list<std::string_view> choices) {
  const char* text = param(call, name).text;
  if (text == nullptr) fail(std::string(name) + " must be a string");
  const auto* found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) decline(std::string("unknown ") + name + " " + text);
  return static_cast<int>(found - choices.begin());
}

int64_t block_length(const lastbit_param& block, int axis, int64_t length) {
  if (block.count != 2) fail(std::string(block.name) + " must be [rows, columns]");
  const double given = block.numbers[axis];
  return given >= 1 && given < static_cast<double>(length) ? static_cast<int64_t>(given)
                                                           : std::max<int64_t>(length, 1);
}

Format format_of(const lastbit_tensor& tensor) {
  struct Known {
    uint8_t code, bits;
    Format format;
  };
  static constexpr Known known[] = {{LASTBIT_CODE_FLOAT, 64, Format::f64},
                                    {LASTBIT_CODE_FLOAT, 32, Format::f32},
                                    {LASTBIT_CODE_FLOAT, 16, Format::f16},
                                    {LASTBIT_CODE_BFLOAT, 16, Format::bf16},
                                    {LASTBIT_CODE_E4M3, 8, Format::e4m3},
                                    {LASTBIT_CODE_E5M2, 8, Format::e5m2},
                                    {LASTBIT_CODE_E4M3FNUZ, 8, Format::e4m3fnuz},
                                    {LASTBIT_CODE_E5M2FNUZ, 8, Format::e5m2fnuz},
                                    {LASTBIT_CODE_E2M1, 4, Format::e2m1},
                                    {LASTBIT_CODE_E8M0, 8, Format::e8m0},
                                    {LASTBIT_CODE_INT, 8, Format::i8},
                                    {LASTBIT_CODE_UINT, 8, Format::u8},
                                    {LASTBIT_CODE_INT, 16, Format::i16},
                                    {LASTBIT_CODE_UINT, 16, Format::u16},
                                    {LASTBIT_CODE_INT, 32, Format::i32},
                                    {LASTBIT_CODE_UINT, 32, Format::u32},
                                    {LASTBIT_CODE_INT, 64, Format::i64},
                                    {LASTBIT_CODE_UINT, 64, Format::u64},
                                    {LASTBIT_CODE_BOOL, 8, Format::boolean}};
  for (const Known& type : known)
    if (type.code == tensor.dtype.code && type.bits == tensor.dtype.bits) return type.format;
  decline("no kernel reads type code " + std::to_string(tensor.dtype.code) + " with " +
          std::to_string(tensor.dtype.bits) + " bits");
}

void require_wide_float(const lastbit_call& call, const char* name) {
  if (format_of(tensor(call, name)) > Format::bf16)
    decline(std::string(name) + " must be f64, f32, f16 or bf16");
}

bool lies_in_chunks(const lastbit_call& call, const char* name) {
  const lastbit_tensor& rows = tensor(call, name);
  const int per_chunk = 8 * chunk_bytes / rows.dtype.bits;
  const int last = rows.ndim - 1;
  for (int axis = 0; axis < last; ++axis)
    if (rows.shape[axis] > 1 && rows.strides[axis] % per_chunk != 0) return false;
  return rows.strides[last] == 1 && rows.shape[last] % per_chunk == 0 &&
         reinterpret_cast<std::uintptr_t>(rows.data) % chunk_bytes == 0;
}

void require_fp8(const lastbit_call& call, const char* name) {
  if (!is_fp8(format_of(tensor(call, name))))
    decline(std::string(name) + " must have an FP8 format");
}

View<1> row_view(const lastbit_call& call, const char* name) {
  const lastbit_tensor* found = lastbit_find_tensor(&call, name);
  if (found == nullptr) return {};
  if (found->ndim == 0) fail(std::string(name) + " has no axis");
  return {buffer_of(*found), {found->strides[found->ndim - 1]}};
}

Sequences packed_by(const lastbit_call& call, const char* name, int64_t length) {
  const int64_t count = extent(tensor(call, name), -1) - 1;
  if (count < (length > 0 ? 1 : 0)) fail(std::string(name) + " is too short");
  return {count, length, true, view<1>(call, name)};
}

void Workspace::require() const {
  if (used_ > call_.workspace_bytes || (used_ > 0 && call_.workspace == nullptr))
    fail("the kernel needs a workspace of " + std::to_string(used_) + " bytes");
}

void* Workspace::take_bytes(uint64_t count, uint64_t size) {
  constexpr uint64_t alignment = 256;
  constexpr uint64_t most = std::numeric_limits<uint64_t>::max() / alignment * alignment;
  const uint64_t start = used_;
  const bool fits = count <= (most - start) / size;
  used_ = fits ? (start + count * size + alignment - 1) / alignment * alignment : most;
  if (count == 0 || call_.workspace == nullptr || used_ > call_.workspace_bytes) return nullptr;
  return static_cast<std::byte*>(call_.workspace) + start;
}

}  // namespace lastbit::device
