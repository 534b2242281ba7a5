// The Markdown summary and the CSV table.
#include <fmt/format.h>

#include <set>

#include "conformance/model/excess.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/coverage.hpp"

namespace lastbit {
namespace {

// A comment on a pull request should fit a screen.
constexpr std::size_t most_items = 12;

// In a code span nothing is markup, not even a bare address or an @mention.
std::string code(std::string_view text) {
  std::string plain = printable(valid_utf8(text));
  std::ranges::replace(plain, '\n', ' ');
  std::string fence = "`";
  while (plain.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0} {1} {0}", fence, plain);
}

std::string section(std::string_view title, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  std::string text = fmt::format("\n### {}\n\n", title);
  for (std::size_t i = 0; i < std::min(items.size(), most_items); ++i)
    text += "- " + code(items[i]) + "\n";
  if (items.size() > most_items)
    text += fmt::format("- and {} more in report.html\n", items.size() - most_items);
  return text;
}

// A spreadsheet would run a cell that starts as a formula does, and an apostrophe stops it.
std::string csv_text(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  const bool formula =
      first != std::string_view::npos && std::string_view("=+-@").find(text[first]) != text.npos;
  std::string cell = formula ? "\"'" : "\"";
  for (const char letter : printable(valid_utf8(text))) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace

std::string to_markdown(const Report& report) {
  const Summary summary = summarise(report);
  const SummaryRow& total = summary.total;
  std::string text = fmt::format(
      "## lastbit: {}\n\n{} cases judged: {} passed, {} failed, {} waived{}. {} skipped.\n",
      name_of(summary.verdict), total.judged(), total.count(Status::pass),
      total.count(Status::fail), total.count(Status::waived),
      total.in_excess > 0 ? fmt::format(", {} with excess_error", total.in_excess) : "",
      total.count(Status::skip));
  text += section("Why", summary.reasons);

  std::map<std::string, Index> judged;
  for (const SummaryRow& row : summary.rows)
    judged[label_of(configuration_of(row.subject)) + ": " + row.subject.execution] += row.judged();
  std::vector<std::string> items;
  items.reserve(judged.size());
  for (const auto& [name, cases] : judged)
    items.push_back(fmt::format("{}, {} cases", name, cases));
  for (const BackendInfo& backend : report.backends)
    if (!backend.unavailable.empty())
      items.push_back(fmt::format("{}: not run, {}", backend.name, backend.unavailable));
  const std::vector<std::string> compiled = report.compiled_only();
  if (!compiled.empty())
    items.push_back(fmt::format("compiled-only: {}", fmt::join(compiled, ", ")));
  text += section("Configurations", items);

  std::set<std::string> sources;
  for (const SummaryRow& row : summary.rows)
    if (const std::string source = source_of(report, row.subject); !source.empty())
      sources.insert(fmt::format("{} {}: {}", row.subject.op, row.subject.kernel, source));
  text += section("Hashes of the kernels' sources", {sources.begin(), sources.end()});

  items.clear();
  for (const auto& [label, coverage] : coverage_groups(report, summary)) {
    if (coverage.not_applicable.empty() && coverage.untested.empty() &&
        describe_limits(coverage).empty())
      continue;
    std::vector<std::string> lines = describe(coverage);
    if (!describe_limits(coverage).empty()) lines.push_back("limits: " + describe_limits(coverage));
    items.push_back(fmt::format("{}: {}", label, fmt::join(lines, ". ")));
  }
  if (items.empty() && !report.coverage.empty()) items.emplace_back("every design was tested");
  text += section("Coverage", items);

  items.clear();
  for (const Cause& cause : causes_of(report))
    if (const Result& result = *cause.example; is_open(result))
      items.push_back(result.reproducer       ? result.reproducer->replay
                      : result.replay.empty() ? result.case_id
                                              : result.replay);
  text += section("To reproduce", items);

  items.clear();
  for (const Waiver& waiver : report.waivers)
    if (waiver.state == WaiverState::applied) items.push_back(describe(waiver));
  text += section("Waived", items);

  if (!report.baseline) return text;
  items.clear();
  for (const Change& change : report.baseline->changes) items.push_back(describe(change));
  if (items.empty()) items.emplace_back("no change");
  return text + section("Since the baseline", items);
}

std::string to_csv(const Report& report) {
  std::string text =
      "backend,architecture,toolkit,execution,op,kernel,dtype,contract,case,status,kind,detail,"
      "elements,max_ulp,bound_used,false_nans,missed_nans\r\n";
  for (const Result& result : report.results) {
    const Subject& subject = result.subject;
    const Finding* finding = is_flagged(result) ? &result.leading_finding() : nullptr;
    for (const std::string& cell :
         Cells{subject.backend, subject.architecture, subject.toolkit, subject.execution,
               subject.op, subject.kernel, subject.dtype, subject.contract, result.case_id,
               std::string(name_of(result.status)),
               std::string(finding != nullptr ? name_of(finding->kind) : ""),
               finding != nullptr ? finding->message : result.reason})
      text += csv_text(cell) + ",";
    Statistics counts = result.statistics;
    // A case that measured nothing has no error, not an error of zero.
    text +=
        counts.elements == 0
            ? "0,,,,\r\n"
            : fmt::format("{},{},{},{},{}\r\n", counts.elements, counts.max_ulp, counts.bound_used,
                          counts.wrong[Kind::false_nan], counts.wrong[Kind::missed_nan]);
  }
  return text;
}

}  // namespace lastbit
