#pragma once

#include "conformance/io/files.hpp"
#include "conformance/model/case.hpp"

// Where lastbit chooses a file's name, it deletes or replaces only what it can show that it wrote.
// Each kind of file shows that by how it begins.

namespace lastbit {

// The first few hundred bytes. Empty for anything but a regular file that can be read.
std::string opening_of(const Path& file);

bool is_own_case(const Path& file);

// Throws InputError if something is there that is neither an empty file nor ours.
void require_ours(const Path& file, const std::function<bool(const Path&)>& is_ours);

// As write_case(), but in place of no other kind of file.
void write_own_case(const Path& file, const Case& problem);

}  // namespace lastbit
