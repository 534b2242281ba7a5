#pragma once

#include <set>

#include "conformance/run/agenda.hpp"
#include "conformance/run/survey.hpp"

namespace lastbit {

// One thread's connections, each made when it is first needed.
class Sessions {
 public:
  Session& of(const Backend& backend);
  const auto& all() const { return sessions_; }

 private:
  std::map<const Backend*, std::unique_ptr<Session>> sessions_;
};

// Runs and judges tasks, on any number of threads. Its arguments must outlive it.
class Performer {
 public:
  // `reporting` is held while the plan's callbacks run.
  Performer(const Qualification& plan, const Agenda& agenda, std::mutex& reporting)
      : plan_(plan), agenda_(agenda), reporting_(reporting) {}

  // Throws StorageError if a failing case cannot be saved.
  std::vector<Result> perform(const Task& task, Sessions& sessions);
  // A failure for each question about its limits on which a kernel broke.
  std::vector<Result> failed_questions();
  // Closes a thread's back ends. failed_closes() then has a failure for each that broke in that.
  void close(Sessions& sessions);
  std::vector<Result> failed_closes() const;
  // Corrects the report by what the kernels were seen to run on.
  void name_devices(Report& report) const;
  // A kernel that has hung too often is not run again.
  int count_hangs(const Candidate& candidate, int more);

 private:
  class Round;
  struct Seen {
    std::set<std::string> devices;
    bool interpreted = false;
    std::optional<Result> failed_close;
  };

  std::vector<Result> check_runtimes(const Task& task, Sessions& sessions) const;
  Execution execute(TaskMode mode, const Trial& trial, const Candidate& candidate,
                    Sessions& sessions);
  Survey& survey_of(const Candidate& candidate, const Recipe& recipe);
  void file_under(const Task& task, Result& result) const;

  const Qualification& plan_;
  const Agenda& agenda_;
  std::mutex& reporting_;
  std::mutex mutex_;
  std::map<const Candidate*, int> hangs_;
  std::map<std::pair<const Candidate*, DType>, Survey> surveys_;
  std::map<const Backend*, Seen> seen_;
};

// A kernel that is at fault dies of its own signal. Others come from an operator, a scheduler or
// the system's memory limit.
bool was_killed_from_outside(const std::vector<Finding>& findings);

}  // namespace lastbit
