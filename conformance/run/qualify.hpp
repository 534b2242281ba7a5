#pragma once

#include "conformance/generate/suite.hpp"
#include "conformance/report/report.hpp"
#include "conformance/trial/trial.hpp"

namespace lastbit {

// Which failures are shrunk to small cases: none, one for each cause, or all.
enum class Shrinking : std::uint8_t { none, causes, all };
inline constexpr std::array<std::string_view, 3> shrinking_names = {"none", "causes", "all"};

struct Qualification {
  std::vector<Backend> backends;
  // Whether a back end that runs nothing leaves the run incomplete.
  bool backends_required = true;
  Selection selection;
  // Narrows the selection further. May be empty.
  std::function<bool(const Recipe&)> keeps;
  std::vector<std::string> kernels;  // all if empty
  std::optional<Contract> contract;  // in place of the kernels' own
  std::string contract_argument;     // what names it on a command line
  Trial::Options trial;
  Shard shard;
  int jobs = 0;
  // Each failing case is saved in its subfolder `failures`. Empty: none is saved.
  Path folder;

  // Both may be empty, and are called from several threads, one at a time.
  std::function<void(std::size_t done, std::size_t total)> on_progress;
  std::function<void(const Recipe&, const Truth&, const Tensors& outputs, const Result&)>
      on_outputs;
  std::function<void(const Result&)> on_result;

  // These need a folder. Shrunk cases are saved in its subfolder `reproducers`.
  Shrinking shrinking = Shrinking::none;
  bool journal = false;  // write each result there as it comes
  bool resume = false;   // and start from those of a run that was cut short
  // Tells the builds of a back end apart, by its name.
  std::map<std::string, std::string> module_hashes;

  // If set, just this case runs, in the form that its id names. It is not refitted.
  std::string case_id;
  // The selection's operations are the back ends' own, so one that runs nothing is no gap.
  bool ops_implied = false;
};

// Runs every selected kernel on every selected case, fitted to what the kernel takes. The results
// do not depend on `jobs`. A shard leaves the bias test and its coverage to the merge.
Report qualify(const Qualification& plan);

}  // namespace lastbit
