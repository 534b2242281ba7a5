#include "conformance/audit/passes.hpp"

#include <fmt/format.h>

#include "conformance/io/embedded.hpp"
#include "conformance/io/toml_table.hpp"

namespace lastbit {

std::string LimitedPass::label() const { return fmt::format("{}", fmt::join(sizes, " ")); }

std::vector<LimitedPass> limited_passes() {
  const std::string path = "data/audit.toml";
  std::vector<LimitedPass> passes;
  TomlTable::parse(embedded_files().at(path), path, [&](TomlTable& top) {
    top.format(1);
    top.tables("pass", [&](TomlTable& table) {
      LimitedPass& pass = passes.emplace_back();
      table.read("op", pass.ops);
      table.read("size", pass.sizes);
      table.read("without", pass.without);
      std::vector<std::string> faults;
      table.read("unreachable", faults);
      for (const std::string& fault : faults) pass.unreachable.insert("faulty/" + fault);
    });
  });
  return passes;
}

}  // namespace lastbit
