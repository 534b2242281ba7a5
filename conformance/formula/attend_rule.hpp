#pragma once

#include <memory>

#include "conformance/formula/rules.hpp"
#include "conformance/operation/expected_error.hpp"

namespace lastbit {

// A contract may give attention a compute format of its own.
inline Working own_compute(const Formula& formula, const Contract& contract) {
  return formula.has<primitive::Attend>() ? contract.attention.compute : Working::automatic;
}

// The expected error of an Attend. It keeps `owner`, which holds what the site refers to.
ExpectedError expect_attend(const Site& site, std::shared_ptr<const void> owner);

}  // namespace lastbit
