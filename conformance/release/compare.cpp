#include "conformance/release/compare.hpp"

#include <cmath>
#include <set>

#include "conformance/generate/fit.hpp"
#include "conformance/io/embedded.hpp"
#include "conformance/release/replay.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

// Inputs are the same in both runs, so any change is real. Smaller ones than this come with every
// new order of summation, and would bury the rest.
bool is_clearly_above(double ulp, double other) { return ulp > other + 0.25 && ulp > 1.25 * other; }

bool shows_something(const Result* result) {
  return result != nullptr && (result->status == Status::pass || result->failed());
}

std::set<Configuration> configurations_in(const Report& report) {
  std::set<Configuration> configurations;
  for (const Result& result : report.results)
    configurations.insert(configuration_of(result.subject));
  return configurations;
}

// A configuration that is gone is followed to a new one that differs only in its toolkit, or to
// the only one there is.
std::map<Configuration, Configuration> successors(const Report& before, const Report& after) {
  const std::set<Configuration> old_ones = configurations_in(before);
  std::set<Configuration> fresh = configurations_in(after);
  const bool one_each = old_ones.size() == 1 && fresh.size() == 1;
  std::map<Configuration, Configuration> next;
  for (const Configuration& old : old_ones)
    if (fresh.erase(old) > 0) next[old] = old;
  for (const Configuration& old : old_ones) {
    const auto heir = std::ranges::find_if(fresh, [&](const Configuration& other) {
      return one_each || (other.backend == old.backend && other.architecture == old.architecture);
    });
    if (next.try_emplace(old, heir == fresh.end() ? old : *heir).second && heir != fresh.end())
      fresh.erase(heir);
  }
  return next;
}

// The cases that lastbit itself has dropped since an earlier build are no loss of the kernel's.
class RetiredCases {
 public:
  RetiredCases(const Report& before, const Report& after) : before_(before) {
    if (before.run.commit == after.run.commit || after.run.commit != built_commit()) return;
    for (const Recipe& recipe : select_recipes({.tier = Tier::exhaustive, .features = {"all"}}))
      current_.insert(recipe.id);
    for (const Result& result : after.results) still_run_.insert(label_of(result.subject));
  }

  bool has(const Result& old) const {
    if (!still_run_.contains(label_of(old.subject))) return false;
    const Part* part = part_of(before_, old);
    const std::string id(unfitted_id(old.case_id.substr(0, old.case_id.find('@'))));
    return part != nullptr && part->request.shapes.empty() && !current_.contains(id);
  }

 private:
  const Report& before_;
  std::set<std::string> current_;
  std::set<std::string> still_run_;
};

class Changes {
 public:
  explicit Changes(bool same_inputs) : same_inputs_(same_inputs) {}

  // Either may be null.
  void compare(const Result* old, const Result* now) {
    const bool was_shown = shows_something(old);
    if (!shows_something(now)) {
      if (was_shown)
        add(Trend::lost_coverage, *old,
            now == nullptr ? "not run" : fmt::format("{}: {}", name_of(now->status), now->reason));
      return;
    }
    const bool lost_hardware =
        was_shown && old->subject.execution == "hardware" && now->subject.execution != "hardware";
    if (lost_hardware)
      add(Trend::lost_coverage, *old, "was on hardware, and is " + now->subject.execution);
    const bool had_failed = was_shown && old->failed();
    if (now->failed()) {
      const Finding& finding = now->leading_finding();
      const std::string what = fmt::format("{}: {}", name_of(finding.kind), finding.message);
      if (now->status == Status::waived && (!was_shown || old->status != Status::waived))
        add(Trend::newly_waived, *now, now->reason);
      if (now->status == Status::fail &&
          (!had_failed || !old->has(finding.kind) || old->status == Status::waived))
        add(Trend::new_failure, *now, what);
    } else if (!was_shown) {
      add(Trend::new_coverage, *now, "passes");
    } else if (had_failed) {
      if (!lost_hardware)
        add(Trend::fixed, *now, fmt::format("was {}", name_of(old->leading_finding().kind)));
    } else if (same_inputs_) {
      compare_accuracy(old->statistics, *now);
    }
  }

  std::vector<Change> list() const {
    std::vector<Change> changes;
    changes.reserve(entries_.size());
    for (const auto& [key, entry] : entries_) changes.push_back(entry.first);
    return changes;
  }

 private:
  void compare_accuracy(const Statistics& old, const Result& result) {
    const Statistics& now = result.statistics;
    const bool worse = is_clearly_above(now.max_ulp, old.max_ulp);
    if (worse || is_clearly_above(old.max_ulp, now.max_ulp))
      add(worse ? Trend::less_accurate : Trend::more_accurate, result,
          fmt::format("from {:.3g} to {:.3g} ulp, and from {:.2g} to {:.2g} of the bound",
                      old.max_ulp, now.max_ulp, old.bound_used, now.bound_used),
          std::abs(std::log((1 + now.max_ulp) / (1 + old.max_ulp))));
  }

  void add(Trend trend, const Result& result, const std::string& detail, double weight = 0) {
    auto& [change, heaviest] =
        entries_.try_emplace({trend, result.subject}, Change{trend, result.subject}, -1)
            .first->second;
    change.cases.push_back(result.case_id);
    if (!(weight > heaviest)) return;
    heaviest = weight;
    change.detail = result.case_id + ": " + detail;
  }

  bool same_inputs_;
  std::map<std::pair<Trend, Subject>, std::pair<Change, double>> entries_;
};

}  // namespace

Comparison compare(const Report& before, const Report& after) {
  std::set<std::string> notes;
  const bool same_inputs = before.run.seed == after.run.seed;
  if (!same_inputs) notes.insert("the seeds differ, so accuracy is not compared");
  if (before.run.version != after.run.version)
    notes.insert(fmt::format("lastbit went from {} to {}, and its cases may have changed",
                             before.run.version, after.run.version));
  const std::map<Configuration, Configuration> next = successors(before, after);
  for (const auto& [old, now] : next)
    if (old != now)
      notes.insert(fmt::format("{} is compared with {}", label_of(old), label_of(now)));

  using Key = std::tuple<Configuration, std::string, std::string, std::string>;
  std::map<Key, std::pair<const Result*, const Result*>> pairs;
  for (const Result& old : before.results)
    if (is_in(after.run.shard, old))
      pairs[{next.at(configuration_of(old.subject)), old.subject.op, old.subject.kernel,
             old.case_id}]
          .first = &old;
  for (const Result& now : after.results)
    pairs[{configuration_of(now.subject), now.subject.op, now.subject.kernel, now.case_id}].second =
        &now;

  Changes changes(same_inputs);
  const RetiredCases retired(before, after);
  Index retired_count = 0;
  for (const auto& [key, pair] : pairs) {
    const auto [old, now] = pair;
    if (now == nullptr && retired.has(*old)) {
      ++retired_count;
      continue;
    }
    if (old != nullptr && now != nullptr && old->subject.contract != now->subject.contract)
      notes.insert(fmt::format("the contract of {} went from {} to {}", now->subject.op,
                               old->subject.contract, now->subject.contract));
    // A shard has not been tested for bias.
    const bool untested = after.run.shard.count > 1 && old != nullptr && old->has(Kind::bias) &&
                          now != nullptr && now->status == Status::pass;
    if (!untested) changes.compare(old, now);
  }
  if (retired_count > 0)
    notes.insert(fmt::format("{} of the old cases are no longer generated", retired_count));
  return {before.run.started, changes.list(), {notes.begin(), notes.end()}};
}

Status verdict_of(const Comparison& comparison) {
  const auto has = [&](Trend trend) {
    return std::ranges::count(comparison.changes, trend, &Change::trend) > 0;
  };
  return has(Trend::new_failure)     ? Status::fail
         : has(Trend::lost_coverage) ? Status::incomplete
                                     : Status::pass;
}

}  // namespace lastbit
