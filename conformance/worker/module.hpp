#pragma once

#include "conformance/io/files.hpp"
#include "conformance/model/backend_info.hpp"
#include "conformance/worker/device.hpp"

namespace lastbit {

// A loaded and opened plug-in. It stays loaded until the process ends.
class Module {
 public:
  using DeclareLimits = decltype(&lastbit_kernel_limits);

  // Does not throw for a bad or unusable module: info().unavailable says why.
  explicit Module(const Path& file);
  void close();

  const BackendInfo& info() const { return info_; }
  const lastbit_kernel& kernel(std::size_t position) const { return plugin_->kernels[position]; }
  const lastbit_runtime& runtime() const { return *runtime_; }
  lastbit_device device() const;

 private:
  void describe(DeclareLimits limits);
  void open(const lastbit_plugin& plugin);

  BackendInfo info_;
  const lastbit_plugin* plugin_ = nullptr;
  const lastbit_runtime* runtime_ = &host_runtime();
  std::vector<const lastbit_plugin*> opened_;
};

}  // namespace lastbit
