#include <fmt/format.h>

#include <set>

#include "conformance/report/html.hpp"

namespace lastbit::html {
namespace {

struct Column {
  std::string title;
  std::string subtitle;
  std::optional<Configuration> ran;
  const BackendInfo* compiled = nullptr;
};

using Kernel = std::pair<std::string, std::string>;  // op and name

std::vector<Column> columns_of(const Report& report, const Summary& summary) {
  std::vector<Column> columns;
  for (const SummaryRow& row : summary.rows)
    if (const Configuration own = configuration_of(row.subject);
        columns.empty() || columns.back().ran != own)
      columns.push_back({label_of(own), row.subject.execution, own});
  std::set<std::string> named;
  for (const BackendInfo& backend : report.backends) {
    std::vector<std::string> targets;
    for (const CompiledTarget& target : report.compiled)
      if (target.backend == backend.name && !report.has_run(target))
        targets.push_back(target.architecture);
    if (!targets.empty() && named.insert(backend.name).second)
      columns.push_back({backend.name, fmt::format("{}", fmt::join(targets, " ")), {}, &backend});
    else if (!backend.unavailable.empty() && named.insert(backend.name).second)
      columns.push_back({backend.name, backend.broken ? "failed to start" : "cannot run here"});
  }
  for (const Requirement& requirement : report.plan)
    if (!requirement.shortfall.empty() && std::ranges::none_of(columns, [&](const Column& column) {
          return column.ran && matches(requirement.scope, *column.ran);
        })) {
      const Scope& scope = requirement.scope;
      const auto first = [](const std::vector<std::string>& names) {
        return names.empty() ? "" : names[0];
      };
      columns.push_back({label_of(Configuration{first(scope.backends), first(scope.architectures),
                                                first(scope.toolkits)}),
                         "in the plan"});
    }
  return columns;
}

// Formats that end alike share a line.
std::string cell(const Summary& summary, const Column& column, const Kernel& kernel,
                 const std::vector<std::string>& formats) {
  if (column.compiled != nullptr &&
      std::ranges::any_of(column.compiled->kernels, [&](const KernelInfo& info) {
        return Kernel(info.op, info.name) == kernel;
      }))
    return badge("compiled-only");
  if (!column.ran) return badge("not run");
  std::map<std::string_view, std::string> states;
  for (const std::string& format : formats) {
    bool found = false;
    for (std::size_t i = 0; i < summary.rows.size(); ++i) {
      const Subject& subject = summary.rows[i].subject;
      if (subject.dtype != format || Kernel(subject.op, subject.kernel) != kernel ||
          configuration_of(subject) != column.ran)
        continue;
      found = true;
      states[name_of(summary.rows[i].verdict)] +=
          fmt::format(R"( <a href="#{}">{}</a>)", anchor(i),
                      escape_markup(format.empty() ? "details" : format));
    }
    if (!found) states["not run"] += " " + escape_markup(format);
  }
  std::string markup;
  for (const auto& [state, links] : states) markup += "<div>" + badge(state) + links + "</div>";
  return markup;
}

}  // namespace

std::string matrix(const Report& report, const Summary& summary) {
  std::vector<Kernel> kernels;
  std::map<Kernel, std::vector<std::string>> formats;
  for (const SummaryRow& row : summary.rows) {
    const Kernel kernel = {row.subject.op, row.subject.kernel};
    if (!formats.contains(kernel)) kernels.push_back(kernel);
    if (std::ranges::count(formats[kernel], row.subject.dtype) == 0)
      formats[kernel].push_back(row.subject.dtype);
  }
  if (kernels.empty()) return "";
  const std::vector<Column> columns = columns_of(report, summary);
  std::string markup = element("h2", "Matrix") +
                       R"(<div class="scroll"><table id="matrix"><thead><tr><th>kernel</th>)";
  for (const Column& column : columns)
    markup += "<th>" + escape_markup(column.title) + element("small", column.subtitle) + "</th>";
  markup += "</tr></thead>\n";
  for (const Kernel& kernel : kernels) {
    markup += R"(<tr><th scope="row">)" + escape_markup(kernel.first) +
              element("small", kernel.second) + "</th>";
    for (const Column& column : columns)
      markup += "<td>" + cell(summary, column, kernel, formats[kernel]) + "</td>";
    markup += "</tr>\n";
  }
  markup += "</table></div>\n<p class=\"legend\">";
  for (const auto& [state, meaning] : std::map<std::string_view, std::string_view>{
           {"compiled-only", "built, and never run"},
           {"incomplete", "neither a pass nor a proved failure"},
           {"skip", "declined by the kernel"},
           {"waived", "fails, under a waiver"}})
    markup += fmt::format("<span>{} {}</span> ", badge(state), meaning);
  return markup + "</p>\n";
}

}  // namespace lastbit::html
