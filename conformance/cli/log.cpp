#include "conformance/cli/log.hpp"

#include <unistd.h>

#include <cstdlib>

#include "conformance/cli/options.hpp"
#include "conformance/report/columns.hpp"

namespace lastbit {
namespace {

constexpr std::array<std::string_view, 4> level_names = {"error", "warning", "info", "debug"};

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

void Log::declare(Arguments& arguments, std::string& level) {
  arguments.add("--log-level", level, "LEVEL",
                "error, warning, info or debug (default: $LASTBIT_LOG, or info)");
}

Log::Log(const std::string& level)
    : terminal_(isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb"),
      lines_(progress_printer()) {
  const std::string name = lower_case(level.empty() ? environment("LASTBIT_LOG") : level);
  if (!name.empty())
    level_ = enum_named<LogLevel>(level.empty() ? "LASTBIT_LOG level" : "log level",
                                  name == "warn" ? "warning" : name, level_names);
}

void Log::write(LogLevel level, std::string_view message) {
  if (level > level_) return;
  erase_bar();
  // Not fmt::print, which throws if this goes to the disk that has just filled.
  std::fputs(fmt::format("lastbit: {}\n", one_line(message)).c_str(), stderr);
}

void Log::progress(std::size_t done, std::size_t total) {
  constexpr std::size_t width = 24;
  if (level_ < LogLevel::info) return;
  if (!terminal_) return lines_(done, total);
  const double now = steady_seconds();
  if (bar_shown_ && done < total && now - drawn_seconds_ < 0.1) return;
  fmt::print(stderr, "\r[{:<{}}] {}\033[K", std::string(width * done / total, '#'), width,
             pace_.describe(done, total, now));
  bar_shown_ = true;
  drawn_seconds_ = now;
}

void Log::erase_bar() {
  if (bar_shown_) std::fputs("\r\033[K", stderr);
  bar_shown_ = false;
}

}  // namespace lastbit
