#pragma once

#include "conformance/io/files.hpp"
#include "conformance/trial/session.hpp"

namespace lastbit {

// A module behind the plug-in ABI, which runs in a child process. If it cannot be loaded or
// opened, its BackendInfo::unavailable says why. Throws InputError if there is no such file.
Backend load_plugin(const Path& file);

// Back ends that a program which embeds the commands adds to them, as the Python package does.
struct SuppliedBackends {
  std::vector<std::string> names;
  // Asked first about every name, listed or not. Gives nothing for one that is not its own.
  std::function<std::optional<Backend>(const std::string& name)> load;
};
// Replaces those supplied before. No command may be running.
void supply_backends(SuppliedBackends backends);

// The back ends of this build, those supplied, and `cuda` and `hip` even where they were not built.
std::vector<std::string> shipped_backend_names();
// Throws InputError for an unknown name.
Backend load_backend(const std::string& name);

// `cuda` and `hip`, whether they can run or not, and `emulated` if neither can.
std::vector<Backend> default_backends();

}  // namespace lastbit
