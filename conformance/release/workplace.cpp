#include "conformance/release/workplace.hpp"

#include <unistd.h>

#include "conformance/io/ownership.hpp"
#include "conformance/release/journal.hpp"
#include "conformance/report/folder.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;

bool is_own_journal(const Path& file) {
  constexpr std::string_view mark = R"({"backends":[)";
  const std::string opening = opening_of(file);
  // A full disk may have cut the first line anywhere.
  return opening.starts_with(mark) || (!opening.empty() && mark.starts_with(opening));
}

bool is_finished(const Report& report) {
  return std::ranges::all_of(report.parts, &Part::finished);
}

// Through a back end that is missing or broken today, which says nothing of the kernels.
bool falls_short_of(const Report& report, const Report& earlier) {
  if (summarise(report).total.judged() == 0) return summarise(earlier).total.judged() > 0;
  return !report.gaps.empty() && std::ranges::any_of(report.backends, [&](const BackendInfo& now) {
    return !now.unavailable.empty() &&
           std::ranges::none_of(earlier.backends, [&](const BackendInfo& then) {
             return then.name == now.name && !then.unavailable.empty();
           });
  });
}

}  // namespace

Workplace::Workplace(Path out) : out_(std::move(out)), folder_(out_ / unfinished_folder) {
  require_room_for_report(out_);
  require_ours(folder_ / journal_name, is_own_journal);
  std::error_code absent;
  is_borrowed_ = fs::exists(folder_, absent) && !has_journal();
  if (is_borrowed_ && has_names_of_a_report(folder_))
    reject(
        "{}: lastbit works in a folder of this name, and this one has files that it would replace; "
        "move it, or choose another --out",
        folder_.string());
}

bool Workplace::has_journal() const {
  std::error_code absent;
  return fs::exists(folder_ / journal_name, absent);
}

Path Workplace::place_for(const Report& report) const {
  const bool whole = is_finished(report) && summarise(report).total.judged() > 0;
  if (std::error_code absent;
      (whole && report.gaps.empty()) || !fs::exists(out_ / "report.json", absent))
    return out_;
  try {
    const Report earlier = read_report(out_);
    return is_finished(earlier) && (!is_finished(report) || falls_short_of(report, earlier))
               ? folder_
               : out_;
  } catch (const InputError&) {
    // It may be a later release's.
    return whole ? out_ : folder_;
  }
}

bool Workplace::publish(const Report& report, const Path& place) const {
  write_report(place, report, place == folder_ ? Path() : folder_);
  if (place == folder_ || !is_finished(report)) return false;
  remove_report(folder_);
  // The journal goes last, since it shows that the rest is ours.
  std::error_code absent;
  fs::remove(folder_ / journal_name, absent);
  if (!is_borrowed_) rmdir(folder_.c_str());
  return true;
}

}  // namespace lastbit
