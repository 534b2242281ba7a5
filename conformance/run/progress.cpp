#include "conformance/run/progress.hpp"

#include "conformance/run/storage.hpp"

namespace lastbit {
namespace {

std::string_view difference(const std::vector<Part>& before, const std::vector<Part>& now) {
  if (!std::ranges::equal(before, now, {}, &Part::configuration, &Part::configuration))
    return "other back ends";
  for (std::size_t i = 0; i < now.size(); ++i) {
    if (before[i].request.harness != now[i].request.harness) return "another build of lastbit";
    if (before[i].module != now[i].module)
      return "another build of the back end, or other source or libraries";
    if (before[i].declarations != now[i].declarations) return "kernels that declare other limits";
    if (before[i].shard != now[i].shard) return "another shard";
    if (before[i].request != now[i].request) return "another tier, seed, contract or selection";
  }
  return "";
}

}  // namespace

Progress::Progress(const Qualification& plan, const Agenda& agenda, Report& outline,
                   std::mutex& reporting)
    : plan_(plan), agenda_(agenda), reporting_(reporting), results_(agenda.tasks().size()) {
  if (!plan.journal) return;
  journal_.emplace(plan.folder);
  if (std::optional<JournalContents> earlier =
          plan.resume ? read_journal(plan.folder) : std::nullopt;
      earlier && !(earlier->report.parts.empty() && earlier->report.results.empty())) {
    resume(std::move(*earlier), outline);
  } else {
    journal_->cut_to(0);
    journal_->append(to_json_line(outline));
  }
}

void Progress::resume(JournalContents earlier, Report& outline) {
  if (const std::string_view other = difference(earlier.report.parts, outline.parts);
      !other.empty())
    reject("cannot resume the run in {}: it had {}; leave out --resume to start again",
           plan_.folder.string(), other);
  journal_->cut_to(earlier.whole_bytes);
  outline.run.started = earlier.report.run.started;
  for (Result& result : earlier.report.results) {
    const Task* task = agenda_.task_of(result);
    if (task == nullptr)
      reject("cannot resume the run in {}: it had other cases", plan_.folder.string());
    std::optional<std::vector<Result>>& results = results_[task - agenda_.tasks().data()];
    if (!results) ++done_;
    if (!std::filesystem::exists(plan_.folder / result.case_file)) result.case_file.clear();
    (results ? *results : results.emplace()).push_back(std::move(result));
  }
}

void Progress::record(std::size_t task, std::vector<Result> results) {
  const std::string line = journal_ && !results.empty() ? to_json_line(results) : "";
  const std::scoped_lock lock(reporting_);
  if (!line.empty()) storing([&] { journal_->append(line); });
  for (const Result& result : results)
    if (plan_.on_result) plan_.on_result(result);
  results_[task] = std::move(results);
  ++done_;
  if (plan_.on_progress) plan_.on_progress(done_, results_.size());
}

void Progress::for_each(const std::function<void(Result&)>& visit) {
  for (std::optional<std::vector<Result>>& results : results_)
    if (results) std::ranges::for_each(*results, visit);
}

}  // namespace lastbit
