#pragma once

#include <functional>
#include <memory>

#include "conformance/judge/judge.hpp"
#include "conformance/model/backend_info.hpp"

namespace lastbit {

struct Launch {
  std::size_t kernel = 0;  // its position in BackendInfo::kernels
  const Case& problem;
  std::uint64_t seed = 0;
  // If set, the kernel is captured in a graph on this case of the same shapes and run once. Then
  // the inputs are replaced in place by `problem`'s, and the graph is replayed.
  const Case* captured_on = nullptr;
  std::optional<double> timeout_seconds;  // by default it grows with the case
  int timed_runs = 0;  // further launches, each between two of the runtime's events
  Params defaults;     // of the newer parameters that the kernel has asked for

  // What the kernel is given.
  Params params() const {
    Params all = problem.params;
    all.insert(defaults.begin(), defaults.end());
    return all;
  }
};

struct Execution {
  // pass: it ran to its end. fail: it did not, and `seen` says why. Otherwise `reason` does.
  Status status = Status::pass;
  std::string reason;
  Tensors outputs;
  Observations seen;
  Layout layout = Layout::contiguous;  // the one really used
  std::vector<double> milliseconds;    // of each timed run
  bool unavailable = false;  // a skip that comes from the device, and says nothing of the case
  bool changed_earlier_outputs = false;  // which only a second call can show again
  // What the kernel was seen to run on, where its back end could not say beforehand.
  std::string device;
  bool interpreted = false;
  std::string unrepeated;  // why a repeat that the contract calls for could not be run

  bool declined() const { return status == Status::skip && !unavailable; }
};

// One thread's connection to a back end. It outlives a kernel that crashes or hangs.
class Session {
 public:
  virtual ~Session() = default;
  virtual Execution run(const Launch& launch) = 0;
  // Whether it can run a case whose layout is `spread`.
  virtual bool can_spread() const { return false; }
  // Called only where BackendInfo::has_runtime is set.
  virtual Execution check_runtime(std::string_view) {
    return {Status::skip, "it has no device runtime"};
  }
  // Closes the back end, and gives what went wrong in that. A later launch opens it again.
  virtual std::vector<Finding> close_backend(std::optional<double> /*timeout_seconds*/) {
    return {};
  }
};

struct Recipe;
struct Selection;

// The reference that a kernel's own author wrote, from which the kernel's cases come.
class OwnReference {
 public:
  virtual ~OwnReference() = default;
  // The sizes and arguments that its author has restricted, for the report.
  virtual std::string limits() const = 0;
  // With an id, just that case or none.
  virtual std::vector<Recipe> recipes(const Selection& selection, const std::string& id) = 0;
  // Gives a case whose inputs were cut the formula for their shapes. Throws InputError if it has
  // none.
  virtual void restate(Case& problem) = 0;
  // What it gives when its own library runs it, or nothing if that fails.
  virtual std::optional<Tensors> evaluate(const Case& problem) = 0;
};

struct Backend {
  BackendInfo info;
  std::function<std::unique_ptr<Session>()> connect;
  // What selects it on a reproducer's command line, as shell words.
  std::string replay_arguments;
  // By the position of each kernel that has one.
  std::map<std::size_t, std::shared_ptr<OwnReference>> references;
};

}  // namespace lastbit
