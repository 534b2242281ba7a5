#pragma once

#include "conformance/cli/command.hpp"
#include "conformance/generate/suite.hpp"
#include "conformance/io/case_file.hpp"
#include "conformance/trial/trial.hpp"

// Groups of options that several commands share.

namespace lastbit {

void declare_jobs(Arguments& arguments, int& jobs);

// What the kernel takes.
struct LimitOptions {
  std::vector<std::string> sizes;
  std::vector<std::string> without;
  std::vector<std::string> features;

  void declare(Arguments& arguments);
  // Narrows the limits of a kernel by those that its operation has.
  void apply_to(Candidate& candidate) const;
};

struct SelectionOptions {
  std::vector<std::string> ops;
  std::vector<std::string> dtypes;
  std::vector<std::string> params;
  std::vector<std::string> shapes;
  std::string tier = "smoke";
  std::uint64_t seed = 1;
  LimitOptions limits;

  void declare(Arguments& arguments, bool op_required);
  Selection selection() const;
};

struct BackendOptions {
  std::vector<std::string> names;
  std::vector<std::string> plugins;
  std::vector<std::string> kernels;

  void declare(Arguments& arguments);
  bool chosen() const { return !names.empty() || !plugins.empty(); }
  // The chosen ones, or else the defaults. Throws InputError if all are malformed plug-ins.
  std::vector<Backend> load() const;
};

struct OverrideOptions {
  std::string op;
  std::vector<std::string> params;

  void declare(Arguments& arguments);
  CaseOverrides overrides() const;
};

// Writes a line to standard error for each further tenth or minute of a run that lasts a while.
std::function<void(std::size_t, std::size_t)> progress_printer();

}  // namespace lastbit
