#include "conformance/io/installation.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

namespace lastbit {
namespace {

namespace fs = std::filesystem;

// The program, or the shared library if this code is in one.
Path own_folder() {
  Dl_info symbol;
  void* map = nullptr;
  const bool known =
      dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, &map, RTLD_DL_LINKMAP) != 0;
  const std::string library = known ? static_cast<link_map*>(map)->l_name : "";
  // A build or an upgrade may have replaced the file since it was loaded.
  return fs::weakly_canonical(library.empty() ? fs::read_symlink("/proc/self/exe") : Path(library))
      .parent_path();
}

}  // namespace

Path installation_folder() {
  if (const char* home = std::getenv("LASTBIT_HOME"); home != nullptr && *home != 0) {
    if (!fs::exists(Path(home) / "lastbit-worker"))
      reject("LASTBIT_HOME is {}, which has no lastbit-worker", home);
    return fs::absolute(home);
  }
  const Path own = own_folder();
  for (const char* relative : {".", "../libexec/lastbit", "../../libexec/lastbit", "..", "../.."})
    if (fs::exists(own / relative / "lastbit-worker")) return fs::canonical(own / relative);
  reject("cannot find lastbit-worker near {}; set LASTBIT_HOME to its folder", own.string());
}

std::string program_word(const std::string& name) {
  const Path own = own_folder();
  for (const Path& folder : {own, own.parent_path() / "bin", own.parent_path()}) {
    if (!fs::exists(folder / name)) continue;
    const Path relative = fs::proximate(folder / name);
    return shell_word(*relative.begin() == ".." ? (folder / name).string()
                                                : "./" + relative.string());
  }
  return name;
}

}  // namespace lastbit
