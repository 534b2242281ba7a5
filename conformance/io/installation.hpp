#pragma once

#include "conformance/io/files.hpp"

namespace lastbit {

// The folder that holds lastbit-worker and backends/. It is LASTBIT_HOME if that is set, and is
// otherwise found from the file that this code was loaded from. Throws InputError if there is none.
Path installation_folder();

// How to start one of lastbit's programs from the current folder, as a shell word.
std::string program_word(const std::string& name);

}  // namespace lastbit
