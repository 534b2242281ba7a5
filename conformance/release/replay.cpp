#include "conformance/release/replay.hpp"

#include <set>

#include "conformance/generate/fit.hpp"
#include "conformance/generate/selection.hpp"
#include "conformance/io/case_file.hpp"
#include "conformance/io/installation.hpp"
#include "conformance/io/ownership.hpp"
#include "conformance/judge/bias.hpp"
#include "conformance/model/excess.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/trial/closing.hpp"

namespace lastbit {
namespace {

// The runtime's rows run generated cases too, and name them "<id>@<kernel>".
std::string task_of(const Result& result) {
  return result.case_id.substr(0, result.case_id.find('@'));
}

std::string op_of(const std::string& id) { return id.substr(0, id.find('-')); }

std::string command_for(const Part& part, const Result& result, const std::string& case_word) {
  const std::string task = task_of(result);
  if (task == closing_case)
    return fmt::format("{} qualify {}", program_word("lastbit"), part.replay_arguments);
  if (std::ranges::count(runtime_check_names, task) > 0)
    return fmt::format("{} qualify --op {} {}", program_word("lastbit"), runtime_op,
                       part.replay_arguments);
  std::string command = fmt::format("{} {} {}", program_word("lastbit-repro-" + op_of(task)),
                                    shell_word(case_word), part.replay_arguments);
  const bool runtime = result.subject.op == runtime_op;
  const std::string kernel =
      runtime ? result.case_id.substr(std::min(task.size() + 1, result.case_id.size()))
              : result.subject.kernel;
  if (case_word == task && !part.request.shapes.empty()) {
    for (const std::string& shape : part.request.shapes) command += " --shape " + shell_word(shape);
    for (const auto& [name, value] : params_from_json(part.request.params))
      command += " --param " + shell_word(name + "=" + to_json(value));
  }
  command += part.request.limits;
  if (!kernel.empty()) command += " --kernel " + shell_word(kernel);
  return runtime && result.subject.kernel == "graph_replay" ? command + " --graph" : command;
}

// The id of a case of the user's sizes has them after its format.
bool has_a_shape_of(const Request& request, const Result& result) {
  return std::ranges::any_of(request.shapes, [&](std::string shape) {
    std::ranges::replace(shape, ',', 'x');
    return result.case_id.find("-" + lower_case(shape) + "_") != std::string::npos;
  });
}

}  // namespace

bool is_in(const Shard& shard, const Result& result) {
  return shard.count <= 1 || shard.holds(stable_hash(unfitted_id(task_of(result))));
}

const Part* part_of(const Report& report, const Result& result) {
  const Subject& subject = result.subject;
  const Part* found = nullptr;
  for (const Part& part : report.parts) {
    const Request& request = part.request;
    if (part.configuration != configuration_of(subject) || !is_in(part.shard, result) ||
        !passes_filter(request.ops, subject.op) ||
        (subject.op != runtime_op && !(passes_filter(request.dtypes, subject.dtype) &&
                                       passes_filter(request.kernels, subject.kernel))))
      continue;
    if (has_a_shape_of(request, result)) return &part;
    if (found == nullptr || (!found->request.shapes.empty() && request.shapes.empty()))
      found = &part;
  }
  return found;
}

std::optional<Case> generated_case(const std::string& id, std::uint64_t seed,
                                   const std::vector<std::string>& shapes, const Params& params) {
  if (std::ranges::count(operations(), op_of(id), &Operation::name) == 0) return std::nullopt;
  Selection selection = {.ops = {op_of(id)}, .tier = Tier::exhaustive};
  for (std::size_t i = 0; i < std::max<std::size_t>(shapes.size(), 1); ++i) {
    if (!shapes.empty()) selection = {selection.ops, {}, selection.tier, params, {shapes[i]}};
    try {
      if (const std::optional<Recipe> recipe = recipe_with_id(selection, id))
        return recipe->build(seed);
    } catch (const InputError&) {
      // A model has shapes for some operations only.
      if (shapes.size() <= 1) throw;
    }
  }
  return std::nullopt;
}

void save_failure(const Path& folder, const Case& problem, Result& result) {
  result.input_elements = 0;
  for (const auto& [name, tensor] : problem.inputs) result.input_elements += tensor.size();
  if (folder.empty()) return;
  const std::string file = fmt::format("{}/{}{}", case_folders[0], problem.id, case_extension);
  make_folder((folder / file).parent_path());
  write_own_case(folder / file, problem);
  result.case_file = file;
}

void decide_bias_of(Report& report, const Path& folder) {
  decide_bias(report.results);
  for (Result& result : report.results) {
    if (!result.has(Kind::bias) || !result.case_file.empty()) continue;
    // Another build of lastbit may make other inputs for the same id.
    const Part* part = part_of(report, result);
    if (part == nullptr || part->request.harness != harness_name()) continue;
    if (const auto problem =
            generated_case(result.case_id, part->request.seed, part->request.shapes,
                           params_from_json(part->request.params)))
      save_failure(folder, *problem, result);
  }
}

void point_replays(Report& report, const Path& folder) {
  std::set<const Result*> worst;
  for (const SummaryRow& row : summarise(report).rows) worst.insert(row.worst);
  for (Result& result : report.results) {
    const Part* part = part_of(report, result);
    if (part == nullptr || part->replay_arguments.empty()) continue;
    result.replay.clear();
    if (is_flagged(result) || worst.contains(&result))
      result.replay = command_for(
          *part, result,
          result.case_file.empty() ? task_of(result) : (folder / result.case_file).string());
    if (result.reproducer)
      result.reproducer->replay =
          command_for(*part, result, (folder / result.reproducer->case_file).string());
  }
}

}  // namespace lastbit
