#pragma once

#include "conformance/model/case.hpp"

// A packed type has two elements in each byte in files and on devices, and one in a Tensor.

namespace lastbit {

// The shape of its bytes: the last axis, which must be even, is halved.
Shape packed_shape(Shape shape);
// Its bytes, as u8.
Tensor packed(const Tensor& tensor);
Tensor unpacked(const Tensor& bytes, DType dtype);

// In elements, for any type. A packed one is laid out as its bytes are, and is never transposed.
Shape strides_for(DType dtype, const Shape& shape, Layout layout);

}  // namespace lastbit
