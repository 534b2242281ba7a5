#include "conformance/worker/earlier_outputs.hpp"

#include <cstring>

namespace lastbit {

void EarlierOutputs::keep(const std::string& name, std::unique_ptr<Handle> buffer,
                          const std::vector<std::byte>& image) {
  // The next case may need the device's memory.
  constexpr std::size_t most_bytes = std::size_t{1} << 24;
  if (image.size() > most_bytes) return buffer->close();
  kept_.push_back({name, std::move(buffer), image});
}

void EarlierOutputs::look_again(const lastbit_runtime& runtime, Execution& execution) {
  for (const Kept& kept : std::exchange(kept_, {})) {
    std::vector<std::byte> now(kept.image.size());
    checked("download", runtime.download, now.data(), kept.buffer->get(), now.size());
    kept.buffer->close();
    if (std::memcmp(now.data(), kept.image.data(), now.size()) == 0) continue;
    execution.changed_earlier_outputs = true;
    execution.seen.findings.push_back(
        {Kind::out_of_bounds, "the kernel changed the " + kept.name + " of its previous call"});
  }
}

}  // namespace lastbit
