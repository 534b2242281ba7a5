#include "conformance/formula/variety.hpp"

namespace lastbit {

Options preferring(Options options, const Params& chosen) {
  for (const auto& [name, value] : chosen) {
    std::vector<ParamValue>& values = options[name];
    std::erase(values, value);
    values.insert(values.begin(), value);
  }
  return options;
}

Params drawn_from(const Options& options, std::string_view key) {
  Random random(0, key);
  Params chosen;
  for (const auto& [name, values] : options) {
    const bool usual = values.size() > 1 && values[0] == no_input && random.chance(0.5);
    chosen[name] = usual ? values[1] : random.pick(values);
  }
  return chosen;
}

std::string joined(std::string_view first, std::string_view second) {
  return std::string(first) + (first.empty() || second.empty() ? "" : "_") + std::string(second);
}

}  // namespace lastbit
