#include "conformance/trial/jobs.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>
#include <vector>

namespace lastbit {
namespace {

std::atomic<bool> interrupt_seen = false;

}  // namespace

JobLimit::JobLimit(int jobs)
    : jobs_(jobs > 0 ? jobs : tbb::info::default_concurrency()),
      control_(std::make_shared<tbb::global_control>(tbb::global_control::max_allowed_parallelism,
                                                     jobs_)) {}

// Plain threads, because a task mostly waits for its child process, which would stall oneTBB's.
void run_tasks(std::size_t count, int jobs, const std::function<TaskWorker()>& make_worker) {
  std::atomic<std::size_t> next = 0;
  std::exception_ptr failure;
  std::once_flag first_failure;
  const auto work = [&] {
    try {
      const TaskWorker worker = make_worker();
      for (std::size_t task = next++; task < count && !interrupted(); task = next++) worker(task);
    } catch (...) {
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
      next = count;
    }
  };
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 1; i < std::min<std::size_t>(jobs, count); ++i) threads.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

void catch_interrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupt_seen = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  // A limit on file sizes is then an error of the write, as a full disk is.
  std::signal(SIGXFSZ, SIG_IGN);
}

bool interrupted() { return interrupt_seen; }

}  // namespace lastbit
