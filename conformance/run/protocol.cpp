#include "conformance/run/protocol.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "conformance/io/json_fields.hpp"

namespace lastbit {

constexpr std::span<const std::string_view> names_of(Layout) { return layout_names; }

void fields(auto& io, Execution& execution) {
  io("status", execution.status);
  io("reason", execution.reason);
  io("layout", execution.layout);
  io("poisoned", execution.seen.outputs_were_poisoned);
  io("nan_places", execution.seen.nan_places);
  io("findings", execution.seen.findings);
  io("milliseconds", execution.milliseconds);
  io("unavailable", execution.unavailable);
  io("changed_earlier_outputs", execution.changed_earlier_outputs);
}

namespace {

// How far a call to send or recv got.
std::size_t progress(ssize_t count) {
  if (count > 0) return count;
  if (count < 0 && (errno == EINTR || errno == EAGAIN)) return 0;
  throw PeerGone();
}

}  // namespace

void Channel::wait_for(short event) const {
  pollfd request = {descriptor_, event, 0};
  while (poll(&request, 1, 100) <= 0)
    if (Clock::now() > deadline_) throw TimedOut();
}

void Channel::send(const Metadata& metadata, const Tensors& tensors) const {
  const auto transmit = [&](std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      wait_for(POLLOUT);
      bytes = bytes.subspan(
          progress(::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT)));
    }
  };
  // One buffer, so that a small message wakes the peer once. Its first word is the size.
  std::vector<std::byte> message(sizeof(std::uint64_t));
  write_safetensors(
      [&](std::span<const std::byte> bytes) {
        message.insert(message.end(), bytes.begin(), bytes.end());
      },
      metadata, tensors);
  const std::uint64_t size = message.size() - sizeof size;
  std::memcpy(message.data(), &size, sizeof size);
  transmit(message);
}

TensorFile Channel::receive() const {
  const Source source = [&](std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const std::size_t count =
          progress(recv(descriptor_, bytes.data(), bytes.size(), MSG_DONTWAIT));
      if (count == 0) wait_for(POLLIN);
      bytes = bytes.subspan(count);
    }
  };
  std::uint64_t size = 0;
  source(std::as_writable_bytes(std::span(&size, 1)));
  return read_safetensors(source, size);
}

void Channel::send(const BackendInfo& info) const {
  send(Metadata{{"body", dump(JsonWriter::write(info))}});
}

BackendInfo Channel::receive_info() const {
  return from_json_text<BackendInfo>(receive().metadata["body"], "the worker's greeting");
}

void Channel::send(const Execution& execution) const {
  send({{"body", dump(JsonWriter::write(execution))}}, execution.outputs);
}

Execution Channel::receive_execution() const {
  TensorFile message = receive();
  auto execution = from_json_text<Execution>(message.metadata["body"], "the worker's answer");
  execution.outputs = std::move(message.tensors);
  return execution;
}

}  // namespace lastbit
