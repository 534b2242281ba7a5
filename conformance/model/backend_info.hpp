#pragma once

#include <string>
#include <vector>

#include "reference/core/dtype.hpp"

namespace lastbit {

// Selects the checks of a back end's runtime, as an op does its cases.
inline constexpr std::string_view runtime_op = "runtime";

// In the order in which they run.
inline constexpr std::array<std::string_view, 5> runtime_check_names = {
    "zero_bytes", "out_of_memory", "alignment", "events", "failed_launch"};

struct KernelInfo {
  std::string op;
  std::string name;
  std::string description;
  std::string contract;        // as declared: nothing, a shipped name or TOML text
  std::vector<DType> formats;  // empty if it offers all
  bool capturable = false;
  std::string limits;  // as declared: see Limits::parse()
  std::string source;  // a hash of its source, where it has no module file
};

struct BackendInfo {
  std::string name;
  std::string execution;
  std::string unavailable;  // why it cannot run here; empty if it can
  bool malformed = false;   // the reason is that its file is no plug-in that this release can load
  std::string device;
  std::string architecture;
  std::string driver;
  std::string toolkit;
  std::string compiler;
  std::string nan_detector;  // empty if intermediate NaNs are not observed
  std::string notes;
  bool has_runtime = false;
  std::vector<KernelInfo> kernels;
  bool broken = false;  // the reason is an error, a crash or a hang, and no missing device
  std::vector<std::string> libraries;  // that Python kernels use, such as "triton 3.5.0"
};

}  // namespace lastbit
