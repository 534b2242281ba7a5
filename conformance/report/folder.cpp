#include "conformance/report/folder.hpp"

#include <unistd.h>

#include <set>

#include "conformance/io/ownership.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;

// Of files that are still being written.
constexpr std::string_view temporary_prefix = ".lastbit-";

struct Page {
  std::string_view name;
  std::string (*text)(const Report&);
  std::string_view mark;  // near its start, in every release
};

// report.json comes last, since other programs take it for the sign of a whole report.
const std::array<Page, 5> pages = {
    {{"report.html", to_html, "\n<title>lastbit: "},
     {"junit.xml", to_junit, "?>\n<testsuites name=\"lastbit\">"},
     {"summary.md", to_markdown, "## lastbit: "},
     {"results.csv", to_csv, "backend,architecture,toolkit,execution,op,kernel,dtype,contract,"},
     {"report.json", to_json, "{\n  \"bound_used\": "}}};

std::optional<Report> report_in(const Path& file) {
  try {
    return read_report(file);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool is_own_page(const Path& file) {
  const Page& page = *std::ranges::find(pages, file.filename().string(), &Page::name);
  const std::size_t place = opening_of(file).find(page.mark);
  // A summary that follows someone's own words is theirs, and a report may have been reformatted.
  return place == 0 || (place != std::string::npos && opening_of(file).starts_with('<')) ||
         (&page == &pages.back() && report_in(file));
}

std::set<Path> case_files_of(const Report& report) {
  std::set<Path> files;
  for (const Result& result : report.results) {
    if (!result.case_file.empty()) files.insert(result.case_file);
    if (result.reproducer) files.insert(result.reproducer->case_file);
  }
  return files;
}

// Files that wait beside their final places until all of them are written.
class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code absent;
    for (const Path& target : targets_) fs::remove(waiting(target), absent);
  }

  Path add(const Path& target) {
    make_folder(target.parent_path());
    std::error_code absent;
    fs::remove(waiting(target), absent);
    return waiting(targets_.emplace_back(target));
  }

  void commit() const {
    for (const Path& target : targets_) {
      std::error_code error;
      fs::rename(waiting(target), target, error);
      if (error) reject("{}: cannot write: {}", target.string(), error.message());
    }
  }

 private:
  static Path waiting(const Path& target) {
    return target.parent_path() /
           fmt::format("{}{}.new", temporary_prefix, target.filename().string());
  }

  std::vector<Path> targets_;
};

void remove_own_files_in(const Path& folder, const std::function<bool(const Path&)>& is_ours) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent))
    if (entry.path().filename().string().starts_with(temporary_prefix) || is_ours(entry.path()))
      fs::remove(entry.path(), absent);
}

}  // namespace

void require_room_for_report(const Path& folder) {
  for (const Page& page : pages) require_ours(folder / page.name, is_own_page);
}

bool has_names_of_a_report(const Path& folder) {
  const auto exists = [&](std::string_view name) {
    std::error_code absent;
    return fs::exists(folder / name, absent);
  };
  return std::ranges::any_of(pages, exists, &Page::name) ||
         std::ranges::any_of(case_folders, exists);
}

void remove_report(const Path& folder) {
  for (const std::string_view name : case_folders) {
    remove_own_files_in(folder / name, is_own_case);
    rmdir((folder / name).c_str());
  }
  remove_own_files_in(folder, [](const Path& file) {
    return std::ranges::count(pages, file.filename().string(), &Page::name) > 0 &&
           is_own_page(file);
  });
}

void write_report(const Path& folder, const Report& report, const Path& cases_from) {
  require_room_for_report(folder);
  const std::set<Path> cases = case_files_of(report);
  const std::set<Path> earlier =
      case_files_of(report_in(folder / pages.back().name).value_or(Report()));
  Staging staging;
  if (!cases_from.empty())
    for (const Path& file : cases) {
      require_ours(folder / file, is_own_case);
      link_or_copy(cases_from / file, staging.add(folder / file));
    }
  for (const Page& page : pages) write_text(staging.add(folder / page.name), page.text(report));
  staging.commit();
  std::error_code absent;
  for (const Path& file : earlier)
    if (!cases.contains(file) && is_own_case(folder / file)) fs::remove(folder / file, absent);
}

}  // namespace lastbit
