#include "conformance/audit/passes.hpp"

#include <fmt/format.h>

#include "conformance/io/embedded.hpp"
#include "conformance/io/toml_table.hpp"

namespace lastbit {
namespace {

struct AuditFile {
  std::vector<LimitedPass> passes;
  std::vector<CheckedSetting> settings;
};

LimitedPass read_pass(TomlTable& table) {
  LimitedPass pass;
  table.read("op", pass.ops);
  table.read("size", pass.sizes);
  table.read("without", pass.without);
  std::vector<std::string> faults;
  table.read("unreachable", faults);
  for (const std::string& fault : faults) pass.unreachable.insert("faulty/" + fault);
  return pass;
}

CheckedSetting read_setting(TomlTable& table) {
  CheckedSetting setting;
  table.read("op", setting.op);
  table.choose("dtype", setting.dtype, Names(dtype_names.begin(), dtype_names.end()));
  table.read("shape", setting.shape);
  table.read("kernel", setting.kernel);
  table.read("axis", setting.axis);
  std::vector<double> counts;
  table.read("dropped", counts);
  for (const double count : counts) setting.dropped.push_back(static_cast<Index>(count));
  table.read("may_pass", setting.may_pass);
  return setting;
}

AuditFile read_audit_file() {
  const std::string path = "data/audit.toml";
  AuditFile file;
  TomlTable::parse(embedded_files().at(path), path, [&](TomlTable& top) {
    top.format(1);
    top.tables("pass", [&](TomlTable& table) { file.passes.push_back(read_pass(table)); });
    top.tables("checked", [&](TomlTable& table) { file.settings.push_back(read_setting(table)); });
  });
  return file;
}

}  // namespace

std::string LimitedPass::label() const { return fmt::format("{}", fmt::join(sizes, " ")); }

std::vector<LimitedPass> limited_passes() { return read_audit_file().passes; }

std::vector<CheckedSetting> checked_settings() { return read_audit_file().settings; }

}  // namespace lastbit
