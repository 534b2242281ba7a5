// Runs the probe's dot products through a back end's GEMM kernel.
#pragma once

#include <stdexcept>

#include "conformance/probe/infer.hpp"
#include "conformance/trial/session.hpp"

namespace lastbit::probe {

// The kernel crashed, hung or broke a rule of the harness.
struct KernelFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Uses the widest output format that the kernel takes. `session` must outlive the target. This and
// the target throw KernelFailed, or std::runtime_error if the kernel declines a case.
// `op` is the kernel's operation: by default, the first plain product that takes `input`.
Target gemm_target(Session& session, std::size_t kernel, DType input, std::string_view op = {});

}  // namespace lastbit::probe
