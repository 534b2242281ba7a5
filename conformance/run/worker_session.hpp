#pragma once

#include <sys/types.h>

#include "conformance/run/protocol.hpp"

namespace lastbit {

// Keeps one module loaded in a lastbit-worker process, and starts another after a fault.
class WorkerSession : public Session {
 public:
  explicit WorkerSession(Path module) : module_(std::move(module)) {}
  WorkerSession(const WorkerSession&) = delete;
  WorkerSession& operator=(const WorkerSession&) = delete;
  ~WorkerSession() override;

  BackendInfo describe();
  Execution run(const Launch& launch) override;
  bool can_spread() const override { return true; }
  Execution check_runtime(std::string_view name) override;
  std::vector<Finding> close_backend(std::optional<double> timeout_seconds) override;

 private:
  Execution converse(double seconds, const std::function<void(const Channel&)>& ask);
  void spawn();
  // Ends the process, and says how it had ended.
  std::string reap();

  Path module_;
  pid_t process_ = -1;
  int socket_ = -1;
};

}  // namespace lastbit
