#include "conformance/run/check.hpp"

#include "conformance/judge/bias.hpp"
#include "conformance/judge/panel.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/trial/jobs.hpp"

namespace lastbit {
namespace {

namespace fs = std::filesystem;
constexpr const char* external = "external";

using FilesByStem = std::map<Path, Path>;

// Only a result can be a lone .npy file: those among the cases are parts of something else.
FilesByStem tensor_files_in(const Path& folder, bool with_npy) {
  std::error_code error;
  FilesByStem files;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const Path& file = entry.path();
    const bool holds_tensors = file.extension() == case_extension || file.extension() == ".npz" ||
                               (with_npy && file.extension() == ".npy");
    // Names that start with a dot are what macOS and editors leave beside a file.
    if (!holds_tensors || file.filename().string().starts_with('.')) continue;
    if (!files.emplace(file.stem(), file).second)
      reject("{} and {} are two files for one case", files[file.stem()].string(), file.string());
  }
  if (error) reject("{}: cannot read: {}", folder.string(), error.message());
  return files;
}

Result judge_file(const Case& problem, const Path& result_file, const Contract& contract) {
  const Tensors outputs = read_tensors(result_file, first_output(problem.op)).tensors;
  return naming(result_file.string(), [&] { return judge_external(problem, contract, outputs); });
}

Result missing_result(const Case& problem, const Contract& contract) {
  return {{external, problem.op, "", std::string(name_of(first_format(problem))), contract.name,
           external},
          problem.id,
          Status::incomplete,
          "its result file is missing"};
}

Report report_on(std::vector<Result> results, const Contract& contract) {
  Report report = new_report("check");
  report.record(contract);
  report.results = std::move(results);
  decide_bias(report.results);
  return report;
}

}  // namespace

Result judge_external(const Case& problem, const Contract& contract, const Tensors& outputs) {
  const std::vector<OutputSpec> specs = outputs_of(problem);
  Pieces pieces(problem);
  const std::array submitted = {Submission{contract, outputs}};
  Result result = judge_all(pieces, submitted).front();
  suggest_contracts(pieces, submitted, {&result, 1});
  result.subject.backend = result.subject.execution = external;
  for (const auto& [name, tensor] : outputs)
    if (!problem.inputs.contains(name) &&
        std::ranges::find(specs, name, &OutputSpec::name) == specs.end())
      result.notes.push_back(
          fmt::format("tensor '{}' is no output of {}, and is not judged", name, problem.op));
  return result;
}

Report check(const Case& problem, const Contract& contract, const Tensors& outputs) {
  return report_on({judge_external(problem, contract, outputs)}, contract);
}

Report check_files(const Path& cases, const Path& results, const CaseOverrides& overrides,
                   const Contract& contract, int jobs) {
  const JobLimit limit(jobs);
  std::error_code unreadable;
  if (!fs::is_directory(cases, unreadable))
    return report_on({judge_file(read_case(cases, overrides), results, contract)}, contract);
  if (fs::exists(results, unreadable) && !fs::is_directory(results, unreadable))
    reject("{} is a folder, so {} must be one too", cases.string(), results.string());

  const FilesByStem case_files = tensor_files_in(cases, false);
  const FilesByStem result_files = tensor_files_in(results, true);
  std::vector<Path> names;
  for (const auto& [name, file] : case_files) names.push_back(name);
  std::vector<Result> judged(names.size());
  run_tasks(names.size(), limit.jobs(), [&] {
    return [&](std::size_t i) {
      const Case problem = read_case(case_files.at(names[i]), overrides);
      judged[i] = result_files.contains(names[i])
                      ? judge_file(problem, result_files.at(names[i]), contract)
                      : missing_result(problem, contract);
    };
  });
  const std::size_t unreached =
      std::erase_if(judged, [](const Result& result) { return result.case_id.empty(); });
  Report report = report_on(std::move(judged), contract);
  if (unreached > 0)
    report.gaps.push_back(fmt::format("the run was interrupted with {} cases left", unreached));
  if (const auto extra = std::ranges::count_if(
          result_files, [&](const auto& file) { return !case_files.contains(file.first); }))
    report.notes.push_back(
        fmt::format("{} result files have no case of the same name, and are not judged", extra));
  return report;
}

}  // namespace lastbit
