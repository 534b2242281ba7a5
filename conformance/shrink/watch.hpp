#pragma once

#include "conformance/contract/contract.hpp"
#include "conformance/model/case.hpp"
#include "conformance/model/result.hpp"

namespace lastbit {

// The element that the exported programs test, and the values that the contract accepts for it.
struct Watch {
  std::string output;
  Index flat = -1;  // -1 if the finding is at no element
  double expected = 0;
  double low = 0;  // both are NaN if only a NaN will do
  double high = 0;
  // The kernel's other outputs, if the range holds only beside them, as a code's beside its scale.
  Tensors given;
};

// `got` is what the kernel gave. It is needed only for an operation with Operation::given.
Watch watch_of(const Case& problem, const Truth& truth, const Contract& contract,
               const Result& result, const Tensors& got);

}  // namespace lastbit
