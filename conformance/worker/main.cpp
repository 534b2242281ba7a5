// lastbit-worker MODULE: runs a module's kernels for the runner, which survives what they do.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>

#include "conformance/io/case_file.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/run/protocol.hpp"
#include "conformance/worker/launch.hpp"

namespace lastbit {
namespace {

Execution perform(const Module& module, const Channel& channel, TensorFile request,
                  EarlierOutputs& earlier) {
  Metadata metadata = request.metadata;
  if (metadata.contains("check")) {
    check_runtime(module.runtime(), metadata["check"]);
    return {};
  }
  for (const char* key : {"kernel", "seed", "captured", "timed_runs"}) request.metadata.erase(key);
  Case problem = case_from(std::move(request));
  // An infinity travels as text.
  problem.params = checked_params(problem.params, operation_named(problem.op).params);
  Case captured;
  if (metadata.contains("captured")) captured.inputs = channel.receive().tensors;
  return execute(module,
                 {std::stoul(metadata["kernel"]), problem, std::stoull(metadata["seed"]),
                  metadata.contains("captured") ? &captured : nullptr, std::nullopt,
                  std::stoi(metadata["timed_runs"])},
                 earlier);
}

Execution failure_of(const DeviceError& error) {
  return {.status = Status::fail, .seen = {.findings = {{Kind::runtime, error.what()}}}};
}

Execution close(Module& module) {
  try {
    module.close();
    return {};
  } catch (const DeviceError& error) {
    return failure_of(error);
  }
}

Execution answer(Module& module, const Channel& channel, EarlierOutputs& earlier) {
  TensorFile request = channel.receive();
  if (request.metadata.contains("close")) return close(module);
  const bool is_check = request.metadata.contains("check");
  try {
    return perform(module, channel, std::move(request), earlier);
  } catch (const DeviceError& error) {
    if (error.status() == LASTBIT_UNSUPPORTED || error.status() == LASTBIT_UNAVAILABLE)
      return {.status = Status::skip,
              .reason = error.what(),
              .unavailable = error.status() == LASTBIT_UNAVAILABLE};
    // A case too large for this device says nothing about the kernel.
    if (error.status() == LASTBIT_OUT_OF_MEMORY && !is_check)
      return {Status::incomplete, error.what()};
    return failure_of(error);
  } catch (const std::bad_alloc&) {
    return {Status::incomplete, "the worker ran out of host memory"};
  }
}

int serve(const Path& file) {
  const Channel channel(worker_descriptor);
  Module module(file);
  try {
    EarlierOutputs earlier;
    channel.send(module.info());
    while (module.info().unavailable.empty()) channel.send(answer(module, channel, earlier));
  } catch (const PeerGone&) {
    module.close();
  }
  return 0;
}

}  // namespace
}  // namespace lastbit

int main(int argc, char** argv) {
  if (argc != 2 || fcntl(lastbit::worker_descriptor, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs("lastbit-worker is started by lastbit, not by hand\n", stderr);
    return 2;
  }
  // A hung kernel must not outlive a killed runner, nor a crashing one fill the disk with cores.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  try {
    return lastbit::serve(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lastbit-worker: %s\n", error.what());
    return 1;
  }
}
