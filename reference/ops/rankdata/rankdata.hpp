#pragma once

#include "reference/core/signature.hpp"
#include "reference/core/slices.hpp"
#include "reference/core/true_tensor.hpp"

namespace lastbit {

enum class RankMethod : std::uint8_t { average, min, max, dense, ordinal };
inline constexpr std::array<std::string_view, 5> rank_method_names = {"average", "min", "max",
                                                                      "dense", "ordinal"};

// Refers to its tensor, which must outlive it.
struct RankdataProblem {
  const Tensor& x;
  RankMethod method = RankMethod::average;
  NanPolicy nan_policy = NanPolicy::propagate;
  Index axis = -1;
};

const Signature& rankdata_signature();
// The shape of y. Throws InputError if the problem is not valid.
Shape validate(const RankdataProblem& problem);

// Ranks in f64, which holds them exactly.
TrueTensor rankdata(const RankdataProblem& problem);
// The same from the plain definition, which is slow. It is the oracle for the function above.
TrueTensor rankdata_by_definition(const RankdataProblem& problem);

}  // namespace lastbit
