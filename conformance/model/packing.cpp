#include "conformance/model/packing.hpp"

#include "conformance/model/layout.hpp"

namespace lastbit {

Shape packed_shape(Shape shape) {
  shape.back() /= 2;
  return shape;
}

Tensor packed(const Tensor& tensor) {
  Tensor bytes(DType::u8, packed_shape(tensor.shape()));
  const std::byte* from = tensor.bytes().data();
  for (std::byte& pair : bytes.bytes()) {
    pair = from[0] | from[1] << 4;
    from += 2;
  }
  return bytes;
}

Tensor unpacked(const Tensor& bytes, DType dtype) {
  Shape shape = bytes.shape();
  shape.back() *= 2;
  Tensor tensor(dtype, shape);
  std::byte* to = tensor.bytes().data();
  for (const std::byte pair : bytes.bytes()) {
    *to++ = pair & std::byte{0xF};
    *to++ = pair >> 4;
  }
  return tensor;
}

Shape strides_for(DType dtype, const Shape& shape, Layout layout) {
  if (!is_packed(dtype)) return strides_for(shape, layout);
  Shape strides =
      strides_for(packed_shape(shape), layout == Layout::transposed ? Layout::contiguous : layout);
  for (Index& stride : strides) stride *= 2;
  strides.back() = 1;
  return strides;
}

}  // namespace lastbit
