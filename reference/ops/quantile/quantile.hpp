#pragma once

#include "reference/core/signature.hpp"
#include "reference/core/slices.hpp"
#include "reference/core/true_tensor.hpp"

namespace lastbit {

// The first six are continuous.
enum class QuantileMethod : std::uint8_t {
  // clang-format off
  linear, interpolated_inverted_cdf, hazen, weibull, median_unbiased, normal_unbiased,
  lower, higher, nearest, midpoint, inverted_cdf, averaged_inverted_cdf, closest_observation
  // clang-format on
};
inline constexpr std::array<std::string_view, 13> quantile_method_names = {
    "linear",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "nearest",
    "midpoint",
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation"};

constexpr bool is_continuous(QuantileMethod method) { return method < QuantileMethod::lower; }

// Refers to its tensors, which must outlive it.
struct QuantileProblem {
  const Tensor& x;
  const Tensor& q;
  QuantileMethod method = QuantileMethod::linear;
  NanPolicy nan_policy = NanPolicy::propagate;
  Index axis = -1;
};

const Signature& quantile_signature();
// The shape of y. Throws InputError if the problem is not valid.
Shape validate(const QuantileProblem& problem);

TrueTensor quantile(const QuantileProblem& problem);
// The same from the plain definition, which is slow. It is the oracle for the function above.
TrueTensor quantile_by_definition(const QuantileProblem& problem);

}  // namespace lastbit
