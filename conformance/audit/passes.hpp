#pragma once

#include "conformance/audit/audit.hpp"

namespace lastbit {

// The limits of a production kernel, under which the catalogue runs again.
struct LimitedPass {
  std::vector<std::string> ops;
  std::vector<std::string> sizes;
  std::vector<std::string> without;
  // The faulty kernels that are right on every case within the limits.
  std::set<std::string> unreachable;

  std::string label() const;
};

// From data/audit.toml.
std::vector<LimitedPass> limited_passes();

}  // namespace lastbit
