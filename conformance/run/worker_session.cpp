#include "conformance/run/worker_session.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <mutex>
#include <system_error>
#include <thread>

#include "conformance/io/case_file.hpp"
#include "conformance/io/installation.hpp"
#include "conformance/model/params.hpp"

namespace lastbit {
namespace {

// A driver may compile a module's kernels when it first opens it.
constexpr double open_seconds = 60;
constexpr double base_seconds = 20;
constexpr double spread_seconds = 900;
constexpr double seconds_per_element = 5e-5;

Channel::Clock::time_point after(double seconds) {
  return Channel::Clock::now() + std::chrono::duration_cast<Channel::Clock::duration>(
                                     std::chrono::duration<double>(std::min(seconds, 1e7)));
}

Execution failure(Kind kind, std::string message) {
  return {.status = Status::fail, .seen = {.findings = {{kind, std::move(message)}}}};
}

}  // namespace

WorkerSession::~WorkerSession() {
  if (process_ >= 0) reap();
}

// posix_spawn, not fork: the caller has threads, and may have started CUDA.
void WorkerSession::spawn() {
  std::string worker = (installation_folder() / "lastbit-worker").string();
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a socket for a worker");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], worker_descriptor);
  // What a kernel prints must not end up inside JSON on standard output.
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // In a session of its own, it is not hit by the Ctrl-C that would look like a crash.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  std::string module = module_.string();
  std::array<char*, 3> arguments = {worker.data(), module.data(), nullptr};
  pid_t process = -1;
  const int error =
      posix_spawn(&process, worker.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    throw std::system_error(error, std::generic_category(), "cannot start " + worker);
  }
  process_ = process;
  socket_ = ends[0];
}

std::string WorkerSession::reap() {
  close(std::exchange(socket_, -1));
  const pid_t process = std::exchange(process_, -1);
  // A sound worker closes its module and leaves as soon as the socket does.
  const auto deadline = after(1);
  int status = 0;
  while (waitpid(process, &status, WNOHANG) == 0) {
    if (Channel::Clock::now() > deadline) kill(-process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (WIFSIGNALED(status))
    return fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

BackendInfo WorkerSession::describe() {
  spawn();
  try {
    return Channel(socket_, after(open_seconds)).receive_info();
  } catch (const TimedOut&) {
    reap();
    return {.unavailable = fmt::format("it hung for {} s while it was loaded", open_seconds),
            .broken = true};
  } catch (const PeerGone&) {
    return {.unavailable = fmt::format("its process {} while it was loaded", reap()),
            .broken = true};
  }
}

Execution WorkerSession::converse(double seconds, const std::function<void(const Channel&)>& ask) {
  if (process_ < 0)
    if (const BackendInfo info = describe(); !info.unavailable.empty()) {
      if (process_ >= 0) reap();
      return {Status::incomplete, "the back end did not start again: " + info.unavailable};
    }
  try {
    const Channel channel(socket_, after(seconds));
    ask(channel);
    Execution execution = channel.receive_execution();
    // A GPU error is sticky, and a stray write may have hit more than a guard.
    if (!execution.seen.findings.empty()) reap();
    return execution;
  } catch (const TimedOut&) {
    kill(-process_, SIGKILL);
    reap();
    return failure(Kind::timeout,
                   fmt::format("the kernel did not finish within {:.3g} s", seconds));
  } catch (const PeerGone&) {
    return failure(Kind::crash, "the kernel's process " + reap());
  } catch (const InputError& error) {
    reap();
    return failure(Kind::crash,
                   fmt::format("the kernel's process gave a corrupt answer: {}", error.what()));
  }
}

Execution WorkerSession::run(const Launch& launch) {
  double elements = 0;
  for (const auto& [name, tensor] : launch.problem.inputs)
    elements += static_cast<double>(tensor.size());
  Metadata request = metadata_of(launch.problem);
  request["params"] = to_json(launch.params());
  request["kernel"] = std::to_string(launch.kernel);
  request["timed_runs"] = std::to_string(launch.timed_runs);
  request["seed"] = std::to_string(launch.seed);
  if (launch.captured_on != nullptr) request["captured"] = "on the next message";
  // Such cases take gigabytes each, so they take turns.
  static std::mutex spreading;
  const bool is_spread = launch.problem.layout == Layout::spread;
  const auto turn = is_spread ? std::unique_lock(spreading) : std::unique_lock<std::mutex>();
  return converse(launch.timeout_seconds.value_or(
                      is_spread ? spread_seconds : base_seconds + seconds_per_element * elements),
                  [&](const Channel& channel) {
                    channel.send(request, launch.problem.inputs);
                    if (launch.captured_on != nullptr) channel.send({}, launch.captured_on->inputs);
                  });
}

std::vector<Finding> WorkerSession::close_backend(std::optional<double> timeout_seconds) {
  if (process_ < 0) return {};
  Execution execution =
      converse(timeout_seconds.value_or(base_seconds),
               [](const Channel& channel) { channel.send(Metadata{{"close", "the module"}}); });
  if (process_ >= 0) reap();
  for (Finding& finding : execution.seen.findings)
    if (finding.kind != Kind::runtime) finding.message += ", in the module's close";
  return std::move(execution.seen.findings);
}

Execution WorkerSession::check_runtime(std::string_view name) {
  return converse(base_seconds, [&](const Channel& channel) {
    channel.send(Metadata{{"check", std::string(name)}});
  });
}

}  // namespace lastbit
