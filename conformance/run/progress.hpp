#pragma once

#include <mutex>

#include "conformance/release/journal.hpp"
#include "conformance/run/agenda.hpp"

namespace lastbit {

// The results of a run so far, and their journal. Its arguments must outlive it.
class Progress {
 public:
  // Opens the journal if the plan has one, and takes up an earlier run's results if it resumes.
  // Throws InputError if that was another run.
  Progress(const Qualification& plan, const Agenda& agenda, Report& outline, std::mutex& reporting);

  bool is_done(std::size_t task) const { return results_[task].has_value(); }
  std::size_t done() const { return done_; }
  // Any thread may call it. Throws StorageError if the journal cannot be written.
  void record(std::size_t task, std::vector<Result> results);
  void for_each(const std::function<void(Result&)>& visit);

 private:
  void resume(JournalContents earlier, Report& outline);

  const Qualification& plan_;
  const Agenda& agenda_;
  std::mutex& reporting_;
  std::vector<std::optional<std::vector<Result>>> results_;  // of each task that is done
  std::optional<Journal> journal_;
  std::size_t done_ = 0;
};

}  // namespace lastbit
