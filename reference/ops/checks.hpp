#pragma once

#include <string_view>

#include "reference/core/error.hpp"
#include "reference/core/tensor.hpp"

namespace lastbit {

// For checks of your own. The operations here check their inputs through a Signature.
//
// Each throws an InputError that names the tensor and the cause.
void require_float(std::string_view name, const Tensor& tensor);
void require_dtype(std::string_view name, const Tensor& tensor, DType dtype);
// `layout` names the axes, as "[M,K]" does.
void require_rank(std::string_view name, const Tensor& tensor, int rank, std::string_view layout);
void require_shape(std::string_view name, const Tensor& tensor, const Shape& shape);
// An i32 or i64 tensor of `length` values in [0, limit].
void require_counts(std::string_view name, const Tensor& tensor, Index length, Index limit);

}  // namespace lastbit
