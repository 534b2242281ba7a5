#include "conformance/trial/namesakes.hpp"

#include "conformance/model/names.hpp"

namespace lastbit {

void name_apart(std::vector<KernelInfo>& kernels) {
  const std::vector<KernelInfo> given = kernels;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const KernelInfo& kernel = given[i];
    int place = 1;
    bool clashes = false;
    for (const KernelInfo& other : std::span(given).first(i)) {
      if (other.op != kernel.op || other.name != kernel.name) continue;
      ++place;
      clashes = clashes || kernel.formats.empty() ||
                std::ranges::any_of(kernel.formats, [&](DType dtype) {
                  return passes_filter(other.formats, dtype);
                });
    }
    if (clashes) kernels[i].name += "#" + std::to_string(place);
  }
}

std::string given_name(const std::string& name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  return mark != std::string::npos && mark + 1 < name.size() && name[mark] == '#'
             ? name.substr(0, mark)
             : name;
}

}  // namespace lastbit
