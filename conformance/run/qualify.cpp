#include "conformance/run/qualify.hpp"

#include <mutex>
#include <set>

#include "conformance/io/case_file.hpp"
#include "conformance/release/journal.hpp"
#include "conformance/release/merge.hpp"
#include "conformance/release/replay.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/shrink/shrink.hpp"
#include "conformance/trial/jobs.hpp"

namespace lastbit {
namespace {

// Each job holds a context on the GPU.
constexpr int most_default_jobs = 8;
// A kernel that always hangs would otherwise cost a timeout for every case.
constexpr int hangs_before_giving_up = 3;

enum class Mode : std::uint8_t { kernel, graph_replay, empty_tensors, runtime_check };

struct Task {
  Mode mode;
  std::string id;
  Recipe recipe;
  Index order = 0;  // among the tasks of all shards
};

std::string_view row_name(const Task& task) {
  return task.mode == Mode::graph_replay    ? "graph_replay"
         : task.mode == Mode::empty_tensors ? "empty_tensors"
                                            : std::string_view(task.id);
}

// The runtime's rows need each kernel once, not each of its parameters.
bool serves_runtime_checks(const Recipe& recipe) {
  return recipe.traits.tier == Tier::smoke &&
         std::ranges::all_of(operation_named(recipe.op).params, [&](const ParamSpec& spec) {
           return spec.type == ParamType::flag ||
                  recipe.params.find(spec.name)->second == spec.initial;
         });
}

std::vector<Task> tasks_of(const Qualification& plan) {
  Selection selection = plan.selection;
  const bool runtime = selection.ops.empty() || std::erase(selection.ops, runtime_op) > 0;
  std::vector<Task> tasks;
  if (plan.selection.ops.empty() || !selection.ops.empty())
    for (Recipe& recipe : select_recipes(selection))
      if (!plan.keeps || plan.keeps(recipe))
        tasks.push_back({Mode::kernel, recipe.id, std::move(recipe)});
  if (runtime && std::ranges::any_of(plan.backends, [](const Backend& backend) {
        return backend.info.has_runtime;
      })) {
    for (const std::string_view name : runtime_check_names)
      tasks.push_back({Mode::runtime_check, std::string(name)});
    for (const Recipe& recipe : select_recipes({.dtypes = selection.dtypes}))
      if ((recipe.traits.repeated || recipe.traits.empty) && serves_runtime_checks(recipe))
        tasks.push_back(
            {recipe.traits.empty ? Mode::empty_tensors : Mode::graph_replay, recipe.id, recipe});
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) tasks[i].order = static_cast<Index>(i);
  std::erase_if(tasks, [&](const Task& task) { return !plan.shard.holds(stable_hash(task.id)); });
  return tasks;
}

std::vector<std::string> sorted(const std::vector<std::string>& names) {
  const std::set<std::string> distinct(names.begin(), names.end());
  return {distinct.begin(), distinct.end()};
}

Part part_for(const Qualification& plan, const Backend& backend) {
  std::vector<std::string> dtypes;
  dtypes.reserve(plan.selection.dtypes.size());
  for (const DType dtype : plan.selection.dtypes) dtypes.emplace_back(name_of(dtype));
  Part part = {
      .configuration = configuration_of(backend.info),
      .request = {std::string(tier_names[static_cast<std::size_t>(plan.selection.tier)]),
                  plan.trial.seed, sorted(plan.selection.ops), sorted(dtypes), sorted(plan.kernels),
                  to_json(plan.selection.params),
                  plan.contract ? fmt::format("{:016x}", stable_hash(plan.contract->source)) : "",
                  harness_name(), plan.selection.shapes},
      .shard = plan.shard,
      .replay_arguments = backend.replay_arguments,
      .required = plan.backends_required};
  if (plan.module_hashes.contains(backend.info.name))
    part.module = plan.module_hashes.at(backend.info.name);
  if (!plan.contract_argument.empty())
    part.replay_arguments += " --contract " + shell_word(plan.contract_argument);
  if (plan.trial.seed != Trial::Options().seed)
    part.replay_arguments += fmt::format(" --seed {}", plan.trial.seed);
  if (plan.trial.timeout_seconds)
    part.replay_arguments += fmt::format(" --timeout {}", *plan.trial.timeout_seconds);
  // No command line can name a Python lambda, or a contract that was given as text.
  if (backend.replay_arguments.empty() || (plan.contract && plan.contract_argument.empty()))
    part.replay_arguments.clear();
  return part;
}

// A kernel that is at fault dies of its own signal. These two come from an operator, a scheduler
// or the system's memory limit.
bool was_killed_from_outside(const std::vector<Finding>& findings) {
  return std::ranges::any_of(findings, [](const Finding& finding) {
    return finding.kind == Kind::crash && (finding.message.find("signal 9 ") != std::string::npos ||
                                           finding.message.find("signal 15 ") != std::string::npos);
  });
}

// The disk refused a write in the middle of a run.
struct StorageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Action>
void storing(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    throw StorageError(error.what());
  }
}

class Run {
 public:
  explicit Run(const Qualification& plan)
      : plan_(plan), tasks_(tasks_of(plan)), results_(tasks_.size()) {
    std::set<std::string> backend_names;
    std::set<std::string> kernel_names;
    for (const Backend& backend : plan.backends) {
      if (!backend_names.insert(backend.info.name).second)
        reject("two back ends have the name '{}'", backend.info.name);
      for (const KernelInfo& kernel : backend.info.kernels) kernel_names.insert(kernel.name);
      for (Candidate& candidate : candidates_of(backend, plan.kernels, plan.contract))
        candidates_.push_back(std::move(candidate));
    }
    for (const std::string& name : plan.kernels)
      position_of("kernel", name, Names(kernel_names.begin(), kernel_names.end()));
  }

  Report finish() {
    Report report = outline();
    // Find out now, not after the run, if the folder cannot be written.
    if (!plan_.folder.empty()) make_folder(plan_.folder);
    if (plan_.journal) open_journal(report);
    const JobLimit limit(plan_.jobs);
    jobs_ = plan_.jobs > 0 ? plan_.jobs : std::min(limit.jobs(), most_default_jobs);

    std::string obstacle = unless_the_disk_refuses([&] {
      in_parallel(tasks_.size(),
                  [&](std::size_t task, Sessions& sessions) { perform(task, sessions); });
    });
    for (std::optional<std::vector<Result>>& results : results_)
      if (results) std::ranges::move(*results, std::back_inserter(report.results));
    if (obstacle.empty())
      obstacle = unless_the_disk_refuses([&] {
        if (plan_.shard.count == 1) storing([&] { decide_bias_of(report, plan_.folder); });
        shrink_failures(report);
      });

    const bool finished = obstacle.empty() && done_ == tasks_.size() && !shrinking_cut_short_;
    if (!finished)
      report.gaps.push_back(fmt::format("the run was interrupted after {} of {} cases{}", done_,
                                        tasks_.size(), obstacle));
    for (Part& part : report.parts) part.finished = finished;
    note_idle_backends(report, finished);
    point_replays(report, plan_.folder);
    return report;
  }

 private:
  using Sessions = std::map<const Backend*, std::unique_ptr<Session>>;

  // All that is known before any case runs.
  Report outline() const {
    Report report = new_report("qualify");
    report.run.tier = tier_names[static_cast<std::size_t>(plan_.selection.tier)];
    report.run.seed = plan_.trial.seed;
    report.run.shard = plan_.shard;
    if (plan_.shard.count > 1) report.notes.emplace_back(shard_note);
    if (plan_.shrinking == Shrinking::all) report.notes.emplace_back(all_shrunk_note);
    for (const Candidate& candidate : candidates_)
      if (std::ranges::any_of(tasks_, [&](const Task& task) {
            return task.mode == Mode::kernel && candidate.offers(task.recipe.op, task.recipe.dtype);
          }))
        report.record(candidate.contract);
    for (const Backend& backend : plan_.backends) {
      const BackendInfo& info = report.backends.emplace_back(backend.info);
      if (info.unavailable.empty())
        report.parts.push_back(part_for(plan_, backend));
      else if (plan_.backends_required)
        report.gaps.push_back(
            fmt::format("back end {} cannot run here: {}", info.name, info.unavailable));
    }
    return report;
  }

  void open_journal(Report& report) {
    journal_.emplace(plan_.folder);
    std::optional<JournalContents> earlier =
        plan_.resume ? read_journal(plan_.folder) : std::nullopt;
    if (!earlier) {
      journal_->cut_to(0);
      return journal_->append(to_json_line(report));
    }
    if (const std::string_view other = difference(earlier->report.parts, report.parts);
        !other.empty())
      reject("cannot resume the run in {}: it had {}; leave out --resume to start again",
             plan_.folder.string(), other);
    journal_->cut_to(earlier->whole_bytes);
    report.run.started = earlier->report.run.started;
    for (Result& result : earlier->report.results) {
      const auto task = std::ranges::lower_bound(tasks_, result.order, {}, &Task::order);
      if (task == tasks_.end() || task->order != result.order ||
          !result.case_id.starts_with(task->id))
        reject("cannot resume the run in {}: it had other cases", plan_.folder.string());
      std::optional<std::vector<Result>>& results = results_[task - tasks_.begin()];
      if (!results) ++done_;
      if (!std::filesystem::exists(plan_.folder / result.case_file)) result.case_file.clear();
      if (const Candidate* candidate = candidate_of(result); result.has(Kind::timeout))
        ++hangs_[candidate];
      (results ? *results : results.emplace()).push_back(std::move(result));
    }
  }

  static std::string_view difference(const std::vector<Part>& before,
                                     const std::vector<Part>& now) {
    if (!std::ranges::equal(before, now, {}, &Part::configuration, &Part::configuration))
      return "other back ends";
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (before[i].request.harness != now[i].request.harness) return "another build of lastbit";
      if (before[i].module != now[i].module) return "another build of the back end";
      if (before[i].shard != now[i].shard) return "another shard";
      if (before[i].request != now[i].request) return "another tier, seed, contract or selection";
    }
    return "";
  }

  static std::string unless_the_disk_refuses(const std::function<void()>& action) {
    try {
      action();
      return "";
    } catch (const StorageError& error) {
      return fmt::format(": {}", error.what());
    }
  }

  void in_parallel(std::size_t count,
                   const std::function<void(std::size_t, Sessions&)>& work) const {
    run_tasks(count, jobs_, [&] {
      return
          [&work, sessions = std::make_shared<Sessions>()](std::size_t i) { work(i, *sessions); };
    });
  }

  // Null for a row of the runtime.
  const Candidate* candidate_of(const Result& result) const {
    const Subject& subject = result.subject;
    const std::optional<DType> dtype = dtype_named(subject.dtype);
    for (const Candidate& candidate : candidates_)
      if (dtype && candidate.backend.info.name == subject.backend &&
          candidate.kernel().name == subject.kernel && candidate.offers(subject.op, *dtype))
        return &candidate;
    return nullptr;
  }

  void shrink_failures(Report& report) {
    if (plan_.shrinking == Shrinking::none || plan_.folder.empty()) return;
    std::vector<Result*> chosen;
    for (const Cause& cause : causes_of(report))
      for (const Result* result : cause.results)
        if ((plan_.shrinking == Shrinking::all || result == cause.example) &&
            candidate_of(*result) != nullptr && can_shrink(*result))
          chosen.push_back(&report.results[result - report.results.data()]);
    in_parallel(chosen.size(), [&](std::size_t i, Sessions& sessions) {
      Result& result = *chosen[i];
      const Candidate& candidate = *candidate_of(result);
      Case problem = std::ranges::lower_bound(tasks_, result.order, {}, &Task::order)
                         ->recipe.build(plan_.trial.seed);
      // Kernels that fail one case each shrink it in their own way.
      const std::string owner =
          label_of(configuration_of(result.subject)) + label_of(result.subject);
      problem.id += fmt::format("-{:08x}", stable_hash(owner) >> 32);
      const std::optional<Shrunk> small =
          shrink(std::move(problem), result, candidate, session_of(candidate.backend, sessions),
                 plan_.trial);
      if (!small) return;
      result.reproducer = describe(*small);
      result.reproducer->case_file =
          fmt::format("{}/{}{}", case_folders[1], small->problem.id, case_extension);
      storing([&] {
        make_folder(plan_.folder / case_folders[1]);
        write_case(plan_.folder / result.reproducer->case_file, small->problem);
      });
    });
    shrinking_cut_short_ = !chosen.empty() && interrupted();
  }

  static Session& session_of(const Backend& backend, Sessions& sessions) {
    std::unique_ptr<Session>& session = sessions[&backend];
    if (!session) session = backend.connect();
    return *session;
  }

  void perform(std::size_t position, Sessions& sessions) {
    if (results_[position]) return;
    const Task& task = tasks_[position];
    std::vector<Result> results = task.mode == Mode::runtime_check ? check_runtimes(task, sessions)
                                                                   : run_case(task, sessions);
    // What stopped this run may have killed the kernel's process too.
    if (interrupted() && std::ranges::any_of(results, was_killed_from_outside, &Result::findings))
      return;
    for (Result& result : results) file_under(task, result);
    const std::string line = journal_ && !results.empty() ? to_json_line(results) : "";
    const std::scoped_lock lock(mutex_);
    if (!line.empty()) storing([&] { journal_->append(line); });
    for (const Result& result : results)
      if (plan_.on_result) plan_.on_result(result);
    results_[position] = std::move(results);
    ++done_;
    if (plan_.on_progress) plan_.on_progress(done_, tasks_.size());
  }

  void file_under(const Task& task, Result& result) const {
    Subject& subject = result.subject;
    if (task.mode != Mode::kernel) {
      if (!subject.kernel.empty()) result.case_id += "@" + subject.kernel;
      subject = {.backend = subject.backend,
                 .op = std::string(runtime_op),
                 .kernel = std::string(row_name(task)),
                 .execution = subject.execution};
      result.statistics = {};
      result.bias = {};
      result.error_map.clear();
      result.worst.reset();
    }
    result.order = task.order;
    for (const Backend& backend : plan_.backends)
      if (backend.info.name == subject.backend) {
        subject.architecture = backend.info.architecture;
        subject.toolkit = backend.info.toolkit;
      }
  }

  std::vector<Result> check_runtimes(const Task& task, Sessions& sessions) const {
    std::vector<Result> results;
    for (const Backend& backend : plan_.backends) {
      if (!backend.info.has_runtime || !backend.info.unavailable.empty()) continue;
      Result& result =
          results.emplace_back(result_of(session_of(backend, sessions).check_runtime(task.id)));
      result.case_id = task.id;
      result.subject = {.backend = backend.info.name, .execution = backend.info.execution};
    }
    return results;
  }

  std::vector<Result> run_case(const Task& task, Sessions& sessions) {
    const Recipe& recipe = task.recipe;
    Trial::Options options = plan_.trial;
    options.repeat = options.repeat && recipe.traits.repeated;
    std::optional<Trial> trial;
    std::vector<Attempt> attempts;
    for (const Candidate& candidate : candidates_) {
      if (!candidate.offers(recipe.op, recipe.dtype) ||
          (task.mode != Mode::kernel && !candidate.backend.info.has_runtime))
        continue;
      if (!trial) trial.emplace(recipe.build(plan_.trial.seed), options);
      attempts.push_back({candidate, execute(task.mode, *trial, candidate, sessions)});
    }
    if (!trial) return {};
    std::vector<Result> results =
        task.mode == Mode::graph_replay ? trial->as_they_ended(attempts) : trial->judge(attempts);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].status == Status::fail)
        storing([&] { save_failure(plan_.folder, trial->problem(), results[i]); });
      // Only outputs that were judged have a layout.
      if (plan_.on_outputs && !results[i].layout.empty()) {
        const std::scoped_lock lock(mutex_);
        plan_.on_outputs(recipe, trial->truth(), attempts[i].execution.outputs, results[i]);
      }
    }
    return results;
  }

  Execution execute(Mode mode, const Trial& trial, const Candidate& candidate, Sessions& sessions) {
    if (count_hangs(candidate, 0) >= hangs_before_giving_up)
      return {Status::incomplete, fmt::format("not run, since the kernel hung on {} other cases",
                                              hangs_before_giving_up)};
    Session& session = session_of(candidate.backend, sessions);
    const auto once = [&] {
      return mode == Mode::graph_replay ? trial.execute_graph(candidate, session)
                                        : trial.execute(candidate, session);
    };
    Execution execution = once();
    if (was_killed_from_outside(execution.seen.findings)) execution = once();
    count_hangs(candidate, result_of(execution).has(Kind::timeout) ? 1 : 0);
    return execution;
  }

  int count_hangs(const Candidate& candidate, int more) {
    const std::scoped_lock lock(mutex_);
    return hangs_[&candidate] += more;
  }

  void note_idle_backends(Report& report, bool finished) const {
    if (!finished || !plan_.backends_required || plan_.shard.count > 1) return;
    for (const Part& part : report.parts)
      if (std::ranges::none_of(report.results, [&](const Result& result) {
            return result.subject.backend == part.configuration.backend &&
                   result.status != Status::skip;
          }))
        report.gaps.push_back(fmt::format("back end {} supports none of the selected cases",
                                          part.configuration.backend));
  }

  const Qualification& plan_;
  const std::vector<Task> tasks_;
  std::vector<Candidate> candidates_;
  std::vector<std::optional<std::vector<Result>>> results_;  // of each task that is done
  std::optional<Journal> journal_;
  int jobs_ = 1;
  bool shrinking_cut_short_ = false;
  std::mutex mutex_;
  std::size_t done_ = 0;
  std::map<const Candidate*, int> hangs_;
};

}  // namespace

Report qualify(const Qualification& plan) { return Run(plan).finish(); }

}  // namespace lastbit
