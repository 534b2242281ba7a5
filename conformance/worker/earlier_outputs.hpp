#pragma once

#include "conformance/trial/session.hpp"
#include "conformance/worker/device.hpp"

namespace lastbit {

// Keeps the outputs of one call on the device until the next is over. They belong to the caller by
// then, so a kernel that remembers where they are and writes there again is at fault.
class EarlierOutputs {
 public:
  // `image` is what the buffer holds. A large buffer is released at once.
  void keep(const std::string& name, std::unique_ptr<Handle> buffer,
            const std::vector<std::byte>& image);
  // Adds a finding for each that has changed, and releases them all.
  void look_again(const lastbit_runtime& runtime, Execution& execution);

 private:
  struct Kept {
    std::string name;
    std::unique_ptr<Handle> buffer;
    std::vector<std::byte> image;
  };

  std::vector<Kept> kept_;
};

}  // namespace lastbit
