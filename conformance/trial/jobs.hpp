#pragma once

#include <functional>
#include <memory>

namespace lastbit {

// Holds the references' own threads to `jobs` while it lives. Zero jobs means one for each core.
class JobLimit {
 public:
  explicit JobLimit(int jobs);
  int jobs() const { return jobs_; }

 private:
  int jobs_;
  std::shared_ptr<void> control_;
};

// Gives each of `count` tasks to one of `jobs` threads, the caller's among them, until the run is
// interrupted. Each thread calls `make_worker` once. The first exception stops all, and is
// rethrown.
using TaskWorker = std::function<void(std::size_t)>;
void run_tasks(std::size_t count, int jobs, const std::function<TaskWorker()>& make_worker);

// After this, the first SIGINT or SIGTERM only sets interrupted(), and a second ends the process.
void catch_interrupts();
bool interrupted();

}  // namespace lastbit
