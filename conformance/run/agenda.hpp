#pragma once

#include "conformance/generate/selection.hpp"
#include "conformance/run/qualify.hpp"

namespace lastbit {

enum class TaskMode : std::uint8_t { kernel, graph_replay, empty_tensors, runtime_check };

// One case for every kernel that offers it, or one check of every runtime.
struct Task {
  TaskMode mode;
  std::string id;
  Recipe recipe;
  Index order = 0;                   // among the tasks of all shards
  const Candidate* owner = nullptr;  // of a case that comes from one kernel's own reference
};

// What a qualification is to do. The plan must outlive it.
class Agenda {
 public:
  // Throws InputError for a bad selection, or for names that clash or are unknown.
  explicit Agenda(const Qualification& plan);

  // Those of this shard.
  const std::vector<Task>& tasks() const { return tasks_; }
  // Of all shards.
  Index task_count() const { return task_count_; }
  const std::vector<Candidate>& candidates() const { return candidates_; }
  bool is_for(const Task& task, const Candidate& candidate) const;
  // Null for a row of the runtime.
  const Candidate* candidate_of(const Result& result) const;
  // The task that gave a result, or null.
  const Task* task_of(const Result& result) const;
  // Adds the configuration of the subject's back end.
  void configure(Subject& subject) const;

  // The report, with all that is known before any case runs.
  Report outline() const;

 private:
  void choose_candidates();
  void choose_tasks(const std::vector<Designs>& selected);
  void add_own_tasks(const Candidate& candidate, const Selection& selection);
  void add_runtime_tasks();

  const Qualification& plan_;
  std::vector<Candidate> candidates_;
  std::vector<Task> tasks_;
  Index task_count_ = 0;
  std::vector<DesignCoverage> coverage_;
};

}  // namespace lastbit
