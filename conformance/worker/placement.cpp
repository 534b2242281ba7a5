#include "conformance/worker/placement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "conformance/model/layout.hpp"
#include "conformance/model/packing.hpp"

namespace lastbit {
namespace {

lastbit_dtype dlpack_type(DType dtype) {
  return {traits_of(dtype).dlpack_code, static_cast<std::uint8_t>(traits_of(dtype).bits), 1};
}

}  // namespace

Placement::Placement(DType dtype, Shape shape, Layout layout, Index step)
    : dtype_(dtype),
      shape_(std::move(shape)),
      strides_(strides_for(dtype, shape_, layout)),
      stored_shape_(is_packed(dtype) ? packed_shape(shape_) : shape_),
      stored_strides_(strides_),
      contiguous_(strides_ == strides_for(dtype, shape_, Layout::contiguous)),
      filler_(is_float(dtype) && format_of(dtype).specials == Specials::single_nan
                  ? std::byte{0x80}
                  : std::byte{0xFF}),
      step_(step) {
  for (std::size_t axis = 0; is_packed(dtype) && axis + 1 < shape_.size(); ++axis)
    stored_strides_[axis] /= 2;
  Index span = 1;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis)
    span += (stored_shape_[axis] - 1) * stored_strides_[axis];
  const std::size_t data = element_count(shape_) == 0 ? 0 : span * size_of(dtype);
  // Larger tensors have longer rows, so an overrun of one row lands further out.
  const std::size_t guard = 4096 + std::min<std::size_t>(data, 1 << 16) / 256 * 256;
  first_ = guard + misalignment_for(layout) * size_of(dtype);
  end_ = first_ + data;
  bytes_ = end_ + guard;
  if (step > 1) shape_[0] *= step;
}

std::vector<Placement::Transfer> Placement::transfers() const {
  if (step_ == 1) return {{0, 0, bytes_}};
  std::vector<Transfer> all = {{0, 0, first_},
                               {end_, buffer_bytes() - (bytes_ - end_), bytes_ - end_}};
  const std::size_t row = (end_ - first_) / stored_shape_[0];
  for (Index i = 0; i < stored_shape_[0]; ++i)
    all.push_back({first_ + i * row, first_ + (i * step_ + step_ - 1) * row, row});
  return all;
}

lastbit_tensor Placement::describe(void* buffer, lastbit_device device) const {
  return {buffer == nullptr ? nullptr : static_cast<std::byte*>(buffer) + first_,
          device,
          static_cast<std::int32_t>(shape_.size()),
          dlpack_type(dtype_),
          shape_.data(),
          strides_.data(),
          0};
}

template <class Visit>
void Placement::for_each_run(Visit visit) const {
  if (first_ == end_) return;
  if (contiguous_) return visit(0, first_, end_ - first_);
  const Index size = size_of(dtype_);
  Shape at(shape_.size());
  for (Index flat = 0, offset = 0, count = element_count(stored_shape_); flat < count; ++flat) {
    visit(flat * size, first_ + offset * size, size);
    for (std::size_t axis = shape_.size(); axis-- > 0;) {
      offset += stored_strides_[axis];
      if (++at[axis] < stored_shape_[axis]) break;
      offset -= std::exchange(at[axis], 0) * stored_strides_[axis];
    }
  }
}

Placement::Image Placement::image_of(const Tensor& tensor) const {
  const Tensor pairs = is_packed(dtype_) ? packed(tensor) : Tensor();
  const std::span bytes = (is_packed(dtype_) ? pairs : tensor).bytes();
  Image image(bytes_, filler_);
  for_each_run([&](std::size_t own, std::size_t placed, std::size_t length) {
    std::memcpy(&image[placed], &bytes[own], length);
  });
  return image;
}

Tensor Placement::tensor_in(const Image& image) const {
  Tensor tensor(is_packed(dtype_) ? DType::u8 : dtype_, stored_shape_);
  for_each_run([&](std::size_t own, std::size_t placed, std::size_t length) {
    std::memcpy(&tensor.bytes()[own], &image[placed], length);
  });
  if (is_packed(dtype_)) return unpacked(tensor, dtype_);
  return tensor;
}

std::optional<std::string> Placement::stray_write(Image image) const {
  for_each_run([&](std::size_t, std::size_t placed, std::size_t length) {
    std::fill_n(&image[placed], length, filler_);
  });
  if (image[0] == filler_ && std::memcmp(image.data(), image.data() + 1, bytes_ - 1) == 0)
    return std::nullopt;
  const std::size_t at =
      std::ranges::find_if(image, [&](std::byte byte) { return byte != filler_; }) - image.begin();
  if (at < first_) return fmt::format("{} bytes before the start", first_ - at);
  if (at >= end_) return fmt::format("{} bytes past the end", at - end_);
  return fmt::format("in the padding at byte {}", at - first_);
}

}  // namespace lastbit
