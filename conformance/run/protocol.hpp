#pragma once

#include <chrono>

#include "conformance/io/safetensors.hpp"
#include "conformance/trial/session.hpp"

// What the runner and its worker process say to each other. Both come from one build.

namespace lastbit {

// The worker's end of the socket.
inline constexpr int worker_descriptor = 3;

struct PeerGone : std::exception {};
struct TimedOut : std::exception {};

// Sends tensor files over a socket. Throws PeerGone or TimedOut.
class Channel {
 public:
  using Clock = std::chrono::steady_clock;
  explicit Channel(int descriptor, Clock::time_point deadline = Clock::time_point::max())
      : descriptor_(descriptor), deadline_(deadline) {}

  void send(const Metadata& metadata, const Tensors& tensors = {}) const;
  TensorFile receive() const;

  void send(const BackendInfo& info) const;
  BackendInfo receive_info() const;
  void send(const Execution& execution) const;
  Execution receive_execution() const;

 private:
  void wait_for(short event) const;

  int descriptor_;
  Clock::time_point deadline_;
};

}  // namespace lastbit
