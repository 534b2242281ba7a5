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

// A sound kernel at a real size, whose result is spoilt for `check`.
struct CheckedSetting {
  std::string op;
  DType dtype = DType::f32;
  std::string shape;
  std::string kernel;
  std::string axis;  // that is summed over
  std::vector<Index> dropped;
  std::vector<std::string> may_pass;
};

// No kernel of the catalogue hangs, and a model of a matrix unit is slow on a large case.
inline constexpr double most_kernel_seconds = 600;

// From data/audit.toml.
std::vector<LimitedPass> limited_passes();
std::vector<CheckedSetting> checked_settings();

}  // namespace lastbit
