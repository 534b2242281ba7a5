#include "conformance/io/ownership.hpp"

#include "conformance/io/case_file.hpp"

namespace lastbit {

namespace fs = std::filesystem;

std::string opening_of(const Path& file) {
  constexpr std::uint64_t length = 512;
  std::string text;
  try {
    read_file(file, [&](const Source& source, std::uint64_t size) {
      text.resize(std::min(size, length));
      source(std::as_writable_bytes(std::span(text)));
    });
  } catch (const InputError&) {
    return "";
  }
  return text;
}

bool is_own_case(const Path& file) {
  return opening_of(file).find(R"({"__metadata__":{"lastbit_format":"1","layout":")") ==
         sizeof(std::uint64_t);
}

void require_ours(const Path& file, const std::function<bool(const Path&)>& is_ours) {
  std::error_code absent;
  if (fs::is_directory(file, absent)) reject("{}: is a folder, not a file", file.string());
  if (!fs::is_regular_file(file, absent) || fs::is_empty(file, absent) || is_ours(file)) return;
  reject(
      "{}: lastbit did not write this file, and will not replace it; move it, or choose another "
      "place for the output",
      file.string());
}

void write_own_case(const Path& file, const Case& problem) {
  require_ours(file, is_own_case);
  write_case(file, problem);
}

}  // namespace lastbit
