#include "conformance/release/compare.hpp"

#include <cmath>
#include <set>

#include "conformance/generate/fit.hpp"
#include "conformance/io/embedded.hpp"
#include "conformance/model/excess.hpp"
#include "conformance/release/replay.hpp"
#include "conformance/report/summary.hpp"
#include "conformance/trial/closing.hpp"

namespace lastbit {
namespace {

// Inputs are the same in both runs, so any change is real. Smaller ones than this come with every
// new order of summation, and would bury the rest.
bool is_clearly_above(double ulp, double other) { return ulp > other + 0.25 && ulp > 1.25 * other; }

double wrong_in(const Statistics& statistics) {
  Index wrong = 0;
  for (const auto& [kind, count] : statistics.wrong) wrong += count;
  return static_cast<double>(wrong);
}

bool shows_something(const Result* result) {
  return result != nullptr && (result->status == Status::pass || is_flagged(*result));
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

bool is_regression(const Change& change) {
  return change.trend == Trend::new_failure || change.trend == Trend::new_excess_error;
}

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
    const bool was_flagged = was_shown && is_flagged(*old);
    if (is_flagged(*now)) {
      compare_findings(was_flagged ? old : nullptr, *now);
      // Neither a waiver nor an old failure may hide an error that grows.
      if (was_shown && (was_flagged || now->status == Status::waived)) compare_accuracy(*old, *now);
    } else if (!was_shown) {
      add(Trend::new_coverage, *now, "passes");
    } else if (was_flagged) {
      if (!lost_hardware)
        add(Trend::fixed, *now, fmt::format("was {}", name_of(old->leading_finding().kind)));
    } else {
      compare_accuracy(*old, *now);
    }
  }

  std::vector<Change> list() const {
    std::vector<Change> changes;
    changes.reserve(entries_.size());
    for (const auto& [key, entry] : entries_) changes.push_back(entry.first);
    std::ranges::stable_partition(changes, is_regression);
    return changes;
  }

 private:
  // `old` is null unless it was flagged too.
  void compare_findings(const Result* old, const Result& now) {
    const Finding& finding = now.leading_finding();
    const bool is_known =
        old != nullptr && (old->has(finding.kind) || (!finding.fails && old->has(Kind::accuracy)));
    const bool was_waived = old != nullptr && old->status == Status::waived;
    if (now.status == Status::waived) {
      if (!is_known || !was_waived) add(Trend::newly_waived, now, now.reason);
    } else if (!is_known || was_waived) {
      add(finding.fails ? Trend::new_failure : Trend::new_excess_error, now,
          fmt::format("{}: {}", name_of(finding.kind), finding.message));
    }
  }

  void compare_accuracy(const Result& before, const Result& after) {
    const Statistics& old = before.statistics;
    const Statistics& now = after.statistics;
    if (!same_inputs_ || old.elements == 0 || now.elements == 0) return;
    const bool worse = is_clearly_above(now.max_ulp, old.max_ulp);
    // A NaN has no error in ULP, so wrong elements are counted too.
    if (!worse && is_clearly_above(wrong_in(now), wrong_in(old)))
      add(Trend::less_accurate, after,
          fmt::format("from {} to {} wrong elements", wrong_in(old), wrong_in(now)));
    else if (worse || is_clearly_above(old.max_ulp, now.max_ulp))
      add(worse ? Trend::less_accurate : Trend::more_accurate, after,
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

  // An earlier release let two kernels share a name. Their results are paired in order.
  using Key = std::tuple<Configuration, std::string, std::string, std::string, int>;
  std::map<Key, std::pair<const Result*, const Result*>> pairs;
  const auto enter = [&](const Configuration& configuration, const Result& result, auto side) {
    Key key = {configuration, result.subject.op, result.subject.kernel, result.case_id, 0};
    while (pairs[key].*side != nullptr) ++std::get<int>(key);
    pairs[key].*side = &result;
  };
  using Pair = decltype(pairs)::mapped_type;
  std::set<Subject> still_flagged;
  for (const Result& old : before.results)
    enter(next.at(configuration_of(old.subject)), old, &Pair::first);
  for (const Result& now : after.results) {
    enter(configuration_of(now.subject), now, &Pair::second);
    if (is_flagged(now)) still_flagged.insert(now.subject);
  }

  Changes changes(same_inputs);
  const RetiredCases retired(before, after);
  const std::set<Configuration> present = configurations_in(after);
  Index retired_count = 0;
  for (const auto& [key, pair] : pairs) {
    const auto [old, now] = pair;
    // A back end that closes well has no result for that.
    if (now == nullptr && old->subject.op == runtime_op && old->case_id == closing_case &&
        present.contains(std::get<Configuration>(key))) {
      const Result closed = {.subject = old->subject, .case_id = old->case_id};
      changes.compare(old, &closed);
      continue;
    }
    if (now == nullptr && !is_in(after.run.shard, *old)) continue;
    if (now == nullptr && retired.has(*old)) {
      ++retired_count;
      continue;
    }
    if (old != nullptr && now != nullptr && old->subject.contract != now->subject.contract)
      notes.insert(fmt::format("the contract of {} went from {} to {}", now->subject.op,
                               old->subject.contract, now->subject.contract));
    // Bias is filed under one passing case of the kernel, and a shard is not tested for it.
    const bool untested = old != nullptr && old->has(Kind::bias) && now != nullptr &&
                          now->status == Status::pass &&
                          (after.run.shard.count > 1 || still_flagged.contains(now->subject));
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
  return std::ranges::any_of(comparison.changes, is_regression) ? Status::fail
         : has(Trend::lost_coverage)                            ? Status::incomplete
                                                                : Status::pass;
}

}  // namespace lastbit
