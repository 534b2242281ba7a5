#include "conformance/worker/module.hpp"

#include <dlfcn.h>

#include <set>
#include <sstream>

#include "conformance/io/installation.hpp"
#include "conformance/operation/limits.hpp"

namespace lastbit {
namespace {

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

struct Loaded {
  const lastbit_plugin& plugin;
  Module::DeclareLimits limits;  // may be null
};

Loaded load(const Path& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) reject("it cannot be loaded: {}", dlerror());
  auto* entry =
      reinterpret_cast<decltype(&lastbit_plugin_entry)>(dlsym(library, "lastbit_plugin_entry"));
  if (entry == nullptr) reject("it does not export the C function lastbit_plugin_entry");
  const lastbit_plugin* plugin = entry();
  if (plugin == nullptr) reject("its lastbit_plugin_entry returned NULL");
  if (plugin->abi_version != LASTBIT_ABI_VERSION)
    reject("it has plug-in ABI version {}, and this release loads version {}", plugin->abi_version,
           LASTBIT_ABI_VERSION);
  return {*plugin,
          reinterpret_cast<Module::DeclareLimits>(dlsym(library, "lastbit_kernel_limits"))};
}

KernelInfo describe_kernel(const lastbit_kernel& kernel, Module::DeclareLimits limits) {
  KernelInfo info = {.op = text_of(kernel.op),
                     .name = text_of(kernel.name),
                     .description = text_of(kernel.description),
                     .contract = text_of(kernel.contract),
                     .capturable = (kernel.flags & LASTBIT_KERNEL_CAPTURABLE) != 0};
  operation_named(info.op);
  if (kernel.run == nullptr) reject("its `run` is NULL");
  std::istringstream words(text_of(kernel.formats));
  for (std::string word; words >> word;) info.formats.push_back(format_named(word));
  declared_contract(info.contract, "its contract");
  if (limits != nullptr) info.limits = text_of(limits(&kernel));
  naming("its limits", [&] { Limits::parse(info.limits, operation_named(info.op)); });
  return info;
}

void require_memory_and_streams(const lastbit_runtime& runtime) {
  if (runtime.allocate == nullptr || runtime.release == nullptr || runtime.upload == nullptr ||
      runtime.download == nullptr || runtime.create_stream == nullptr ||
      runtime.synchronize == nullptr || runtime.destroy_stream == nullptr)
    reject("its runtime lacks one of the memory or stream functions");
}

}  // namespace

Module::Module(const Path& file) {
  try {
    const Loaded loaded = load(file);
    plugin_ = &loaded.plugin;
    describe(loaded.limits);
    const int type = device().device_type;
    if (plugin_->runtime != nullptr) {
      require_memory_and_streams(*(runtime_ = plugin_->runtime));
    } else if (type != LASTBIT_DEVICE_CPU) {
      const char* lender = type == LASTBIT_DEVICE_CUDA ? "cuda" : "hip";
      const Path lender_file =
          installation_folder() / "backends" / fmt::format("lastbit-{}.so", lender);
      if (!std::filesystem::exists(lender_file))
        throw DeviceError(
            LASTBIT_UNAVAILABLE,
            fmt::format("it needs lastbit's {} back end, which was not built", lender));
      const lastbit_plugin& shipped = load(lender_file).plugin;
      open(shipped);
      runtime_ = shipped.runtime;
    }
    open(*plugin_);
  } catch (const InputError& error) {
    info_.unavailable = error.what();
    info_.malformed = true;
  } catch (const DeviceError& error) {
    info_.unavailable = error.what();
    info_.broken = error.status() != LASTBIT_UNAVAILABLE && error.status() != LASTBIT_UNSUPPORTED;
  }
}

void Module::describe(DeclareLimits limits) {
  info_ = {.name = text_of(plugin_->name),
           .execution = plugin_->execution != nullptr ? plugin_->execution : "hardware",
           .compiler = text_of(plugin_->compiler),
           .nan_detector = text_of(plugin_->nan_detector),
           .notes = text_of(plugin_->notes),
           .has_runtime = plugin_->runtime != nullptr};
  position_of("execution", info_.execution, Names{"hardware", "emulated"});
  const int type = device().device_type;
  if (type != LASTBIT_DEVICE_CPU && type != LASTBIT_DEVICE_CUDA && type != LASTBIT_DEVICE_ROCM &&
      plugin_->runtime == nullptr)
    reject("its device_type {} needs a runtime of its own", type);
  if (type == LASTBIT_DEVICE_CPU) info_.device = "CPU";
  if (plugin_->kernel_count <= 0 || plugin_->kernels == nullptr) reject("it lists no kernels");
  std::set<std::pair<std::string, std::string>> names;
  for (int i = 0; i < plugin_->kernel_count; ++i) {
    const KernelInfo& added = info_.kernels.emplace_back(
        naming(fmt::format("kernel {}", i), [&] { return describe_kernel(kernel(i), limits); }));
    // Kernels that share a name and differ in format still get a row each.
    const bool disjoint = !added.formats.empty();
    if (!names.emplace(added.op, added.name).second && !disjoint)
      reject("two of its {} kernels have the name '{}'", added.op, added.name);
  }
}

void Module::open(const lastbit_plugin& plugin) {
  lastbit_environment environment = {};
  if (plugin.open != nullptr) checked("open", plugin.open, &environment);
  opened_.push_back(&plugin);
  const auto take = [](std::string& field, const char* value) {
    if (value != nullptr) field = value;
  };
  take(info_.device, environment.device);
  take(info_.architecture, environment.architecture);
  take(info_.driver, environment.driver);
  take(info_.toolkit, environment.toolkit);
}

void Module::close() {
  while (!opened_.empty()) {
    const lastbit_plugin& plugin = *opened_.back();
    opened_.pop_back();
    if (plugin.close != nullptr) checked("close", plugin.close);
  }
}

lastbit_device Module::device() const {
  return {plugin_->device_type == 0 ? LASTBIT_DEVICE_CPU : plugin_->device_type, 0};
}

}  // namespace lastbit
