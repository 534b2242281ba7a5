#pragma once

#include "conformance/trial/session.hpp"
#include "conformance/worker/earlier_outputs.hpp"
#include "conformance/worker/module.hpp"

namespace lastbit {

// Runs a kernel on guarded buffers with poisoned outputs. Throws DeviceError.
Execution execute(const Module& module, const Launch& launch, EarlierOutputs& earlier);

// Runs one of `runtime_check_names`. Throws DeviceError if it fails or cannot be run.
void check_runtime(const lastbit_runtime& runtime, std::string_view name);

}  // namespace lastbit
